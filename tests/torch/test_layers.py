import re
import runpy
from pathlib import Path

import pytest

from tiledsl import ArgumentError, kernels

torch = pytest.importorskip("torch")

from torch.nn import functional  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import tiledsl.torch as layers  # noqa: E402

LABELS = torch.tensor([[3, -100, 36], [0, 17, 5]])


def their_attention(q, k, v):
    seen = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device)
    mask = seen.tril(k.shape[2] - q.shape[2])
    return functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)


CASES = {
    "attention": (
        lambda q, k, v: layers.attention(q, k, v, causal=True),
        their_attention,
        [(2, 4, 9, 32), (2, 2, 21, 32), (2, 2, 21, 32)],
    ),
    "layer_norm": (
        lambda x, w, b: layers.layer_norm(x, w, b, 0.1),
        lambda x, w, b: functional.layer_norm(x, (37,), w, b, 0.1),
        [(2, 3, 37), (37,), (37,)],
    ),
    "rms_norm": (
        lambda x, w: layers.rms_norm(x, w, 0.1),
        lambda x, w: functional.rms_norm(x, (37,), w, 0.1),
        [(2, 3, 37), (37,)],
    ),
    "softmax": (layers.softmax, lambda x: x.softmax(-1), [(2, 3, 37)]),
    "swiglu": (layers.swiglu, lambda x: functional.silu(x[..., :37]) * x[..., 37:], [(2, 3, 74)]),
    "linear": (layers.linear, functional.linear, [(2, 3, 37), (19, 37), (19,)]),
    "cross_entropy": (
        lambda x: layers.cross_entropy(x, LABELS.to(x.device)),
        lambda x: functional.cross_entropy(x.flatten(0, 1), LABELS.to(x.device).flatten()),
        [(2, 3, 37)],
    ),
}


def drawn(shapes, **where):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator).to(**where) for shape in shapes]


def with_gradients(fn, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = fn(*inputs)
    dy = torch.arange(y.numel(), device=y.device).cos().bfloat16().to(y.dtype).view(y.shape)
    return [each.double() for each in (y, *torch.autograd.grad(y, inputs, dy))]


def assert_matches(ours, theirs, inputs, tolerance=2e-5):
    expected = with_gradients(theirs, [x.double() for x in inputs])
    for found, wanted in zip(with_gradients(ours, inputs), expected, strict=True):
        torch.testing.assert_close(
            found, wanted, rtol=0, atol=tolerance * wanted.abs().max().item()
        )


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_torchs(name):
    ours, theirs, shapes = CASES[name]
    assert_matches(ours, theirs, drawn(shapes))


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_torchs_on_a_gpu(name):
    ours, theirs, shapes = CASES[name]
    inputs = drawn(shapes, device="cuda", dtype=torch.bfloat16)
    assert_matches(ours, theirs, inputs, tolerance=2e-2)
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    assert_matches(compiled, theirs, inputs, tolerance=2e-2)


def test_all_layers_compile_into_one_graph_for_dynamic_shapes():
    def everything(side):
        def run(*inputs):
            remaining = iter(inputs)
            results = [case[side](*[next(remaining) for _ in case[2]]) for case in CASES.values()]
            return torch.cat([result.flatten() for result in results])

        return run

    inputs = [x for _, _, shapes in CASES.values() for x in drawn(shapes)]
    compiled = torch.compile(everything(0), backend="aot_eager", fullgraph=True, dynamic=True)
    assert_matches(compiled, everything(1), inputs)


def test_gradients_survive_checkpointing():
    ours, theirs, shapes = CASES["linear"]
    assert_matches(lambda *x: checkpoint(ours, *x, use_reentrant=False), theirs, drawn(shapes))


def test_a_label_past_the_last_class_gives_no_plausible_loss():
    (logits,) = drawn([(2, 3, 37)])
    losses = layers.cross_entropy(logits, LABELS + 1, "none")
    assert torch.equal(losses.isnan(), LABELS == 36)


def test_the_librarys_own_kernels_get_no_rule():
    with pytest.raises(ArgumentError, match="has no rule"):
        kernels.softmax(torch.ones(3, requires_grad=True))


def test_the_manuals_examples_run(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/torch.md").read_text()
    script = tmp_path / "examples.py"
    script.write_text("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)))
    assert runpy.run_path(str(script))["weight"].grad.any()
