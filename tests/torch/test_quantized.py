import pytest

import tiledsl as tile
from tiledsl import ArgumentError

torch = pytest.importorskip("torch")

from torch.nn import functional  # noqa: E402

import tiledsl.torch as layers  # noqa: E402


def rounded_to_fp8(x):
    """The gradient passes straight through."""
    return x + (tile.quantize(x.detach(), tile.f8e4m3, 128).dense() - x).detach()


CASES = {
    "int4": (layers.int4_linear, lambda w: tile.quantize(w, tile.i4, 128, zeros=True), None),
    "fp8": (layers.fp8_linear, lambda w: tile.quantize(w, tile.f8e4m3, (128, 128)), rounded_to_fp8),
    "sparse": (layers.sparse_linear, tile.prune24, None),
}


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def assert_matches(name, wrapped=lambda layer: layer, tolerance=2e-5, **where):
    layer, compressed, rounded = CASES[name]
    # Groups that differ in scale tell a scale that is taken from the wrong one.
    ramps = torch.linspace(0.2, 3, 150)[:, None] * torch.linspace(0.2, 3, 272)
    weight = compressed((normal(150, 272) * ramps).to(**where))
    x, bias = (each.to(**where).requires_grad_() for each in (normal(2, 5, 272), normal(150)))
    dy = normal(2, 5, 150).to(**where)
    found = wrapped(layer)(x, weight, bias)
    inputs = rounded(x.float()) if rounded else x.float()
    wanted = functional.linear(inputs, weight.dense().float(), bias.float()).to(x.dtype)
    limits = [max(tolerance, 2**-8 if rounded else 0), tolerance, tolerance]
    ours, theirs = ((y, *torch.autograd.grad(y, (x, bias), dy)) for y in (found, wanted))
    for a, b, limit in zip(ours, theirs, limits, strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=limit * b.abs().max().item())


def compiled(layer):
    return torch.compile(layer, backend="aot_eager", fullgraph=True)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_those_of_the_dense_weight(name):
    assert_matches(name)


@pytest.mark.sweep
@pytest.mark.parametrize("name", CASES)
def test_they_compile_without_a_graph_break(name):
    assert_matches(name, compiled, tolerance=2e-2, dtype=torch.bfloat16)


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_those_of_the_dense_weight_on_a_gpu(name):
    assert_matches(name, tolerance=2e-2, device="cuda", dtype=torch.bfloat16)
    assert_matches(name, compiled, tolerance=2e-2, device="cuda", dtype=torch.bfloat16)


@pytest.mark.parametrize("name", CASES)
def test_a_weight_in_another_format_is_refused(name):
    for weight in normal(4, 128), tile.quantize(normal(4, 128), tile.nf4, 64):
        with pytest.raises(ArgumentError, match=r"must (be a|come from)"):
            CASES[name][0](normal(2, 128), weight)
