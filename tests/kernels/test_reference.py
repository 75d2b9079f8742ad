"""The references against torch, whose autograd vouches for the backward ones."""

import numpy as np
import pytest
from tiledsl.kernels import reference

torch = pytest.importorskip("torch")
functional = torch.nn.functional


def drawn(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in shapes]


def with_gradients(function, dy, *arrays):
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    y = function(*tensors)
    return [y.detach(), *torch.autograd.grad(y, tensors, torch.tensor(dy))]


def assert_close(ours, theirs):
    for our, their in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(our, their.numpy(), rtol=1e-9, atol=1e-12)


def test_softmax():
    dy, x = drawn((2, 3, 7), (2, 3, 7))
    y = reference.softmax(x)
    theirs = with_gradients(lambda x: x.softmax(-1), dy, x)
    assert_close([y, reference.softmax_backward(dy, y)], theirs)


def test_cross_entropy_ignores_negative_labels():
    (dloss, logits), labels = drawn(3, (3, 7)), np.array([6, -100, 0])
    loss, lse = reference.cross_entropy(logits, labels)
    theirs = with_gradients(
        lambda x: functional.cross_entropy(x, torch.tensor(labels), reduction="none"), dloss, logits
    )
    assert_close([loss, reference.cross_entropy_backward(dloss, logits, labels, lse)], theirs)


def test_layer_norm():
    dy, x, weight, bias = drawn((2, 3, 7), (2, 3, 7), 7, 7)
    y, mean, rstd = reference.layer_norm(x, weight, bias)
    theirs = with_gradients(
        lambda x, *rest: functional.layer_norm(x, (7,), *rest), dy, x, weight, bias
    )
    assert_close([y, *reference.layer_norm_backward(dy, x, weight, mean, rstd)], theirs)


def test_rms_norm():
    dy, x, weight = drawn((2, 3, 7), (2, 3, 7), 7)
    y, rstd = reference.rms_norm(x, weight)
    theirs = with_gradients(lambda x, w: functional.rms_norm(x, (7,), w, 1e-6), dy, x, weight)
    assert_close([y, *reference.rms_norm_backward(dy, x, weight, rstd)], theirs)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_grouped_heads(causal):
    do, q, k, v = drawn((2, 4, 3, 8), (2, 4, 3, 8), (2, 2, 5, 8), (2, 2, 5, 8))
    mask = torch.ones(3, 5, dtype=torch.bool).tril(2 if causal else 5)
    o, lse = reference.attention(q, k, v, causal=causal)
    theirs = with_gradients(
        lambda *qkv: functional.scaled_dot_product_attention(*qkv, mask, enable_gqa=True),
        do,
        q,
        k,
        v,
    )
    assert_close([o, *reference.attention_backward(do, q, k, v, o, lse, causal=causal)], theirs)


def test_conv2d():
    x, w = drawn((2, 6, 7, 3), (3, 2, 3, 4))
    channels_first = torch.tensor(x).permute(0, 3, 1, 2), torch.tensor(w).permute(3, 2, 0, 1)
    theirs = functional.conv2d(*channels_first, stride=2, padding=1).permute(0, 2, 3, 1)
    assert_close([reference.conv2d(x, w, stride=2, padding=1)], [theirs])


def test_gelu():
    (x,) = drawn(50)
    assert_close([reference.gelu(x)], [functional.gelu(torch.tensor(x), approximate="tanh")])


def test_adamw():
    param, *grads = drawn(5, 5, 5, 5)
    theirs, mean, variance = torch.tensor(param), np.zeros(5), np.zeros(5)
    optimizer = torch.optim.AdamW([theirs])
    for step, grad in enumerate(grads, 1):
        reference.adamw(param, grad, mean, variance, step)
        theirs.grad = torch.tensor(grad)
        optimizer.step()
    assert_close([param], [theirs])


@pytest.mark.parametrize(
    ("filters", "kept"),
    [({}, [4, 1, 3, 2]), ({"top_k": 2}, [4, 0, 3, 0]), ({"top_p": 0.75}, [4, 0, 3, 2])],
)
def test_samples_follow_the_filtered_distribution(filters, kept):
    logits = np.log(np.tile([0.4, 0.1, 0.3, 0.2], (4000, 1)))
    shares = np.bincount(reference.sample(logits, seed=1, **filters), minlength=4) / 4000
    np.testing.assert_allclose(shares, np.divide(kept, sum(kept)), rtol=0.12)
