import subprocess
import sys

import numpy as np
import pytest

import tiledsl as tile
from tiledsl import bf16, f32, i64
from tiledsl import graph as g
from tiledsl.capability import load_target
from tiledsl.graph import workers
from tiledsl.graph.algebra import Literal
from tiledsl.graph.fusion import fuse
from tiledsl.graph.sites import Site
from tiledsl.ir.expr import Coord, Sym

X, Y = (g.placeholder((4096, 512), bf16) for _ in range(2))
W, U, V = (g.placeholder((512, 512), bf16) for _ in range(3))


def kernels(*outputs):
    """The kind of each, and how many arrays it writes."""
    calls = fuse(g.Graph((X, Y, W, U, V), outputs), load_target("sm_90")).calls
    return [(call.name.split("_")[0], call.source.count("Out[")) for call in calls]


def test_an_epilogue_joins_its_product_across_a_reshape_and_a_transpose():
    turned = g.permute(g.reshape(g.matmul(X, W), (8, 512, 512)), (2, 0, 1))
    assert kernels(g.moveaxis(g.gelu(turned), 0, -1)) == [("product", 1)]


def test_products_of_one_factor_share_a_kernel():
    assert kernels(g.sigmoid(g.matmul(X, W)) * g.matmul(X, U)) == [("product", 1)]
    assert kernels(*(g.matmul(X, each) for each in (W, U, V))) == [("product", 3)]


def test_a_prologue_joins_a_product_only_if_it_is_then_computed_once():
    assert kernels(g.matmul(g.exp(X), g.narrow(W, 1, 0, 64))) == [("product", 1)]
    assert kernels(g.matmul(g.exp(X), W)) == [("elements", 1), ("product", 1)]


def test_a_norm_takes_in_the_sum_before_it_and_stores_that_too():
    total = X + Y
    assert kernels(total, g.cast(g.normalize(total, -1, 1e-5)[0], bf16)) == [("rows", 2)]


def test_a_product_stores_its_narrow_result_and_not_what_a_norm_widens_it_to():
    wide = g.widened(g.matmul(X, W))
    normal = wide * g.rsqrt(g.mean(wide * wide, -1, keepdims=True))
    assert kernels(normal) == [("product", 1), ("rows", 1)]


def test_an_epilogue_that_needs_a_later_kernel_stays_out():
    product = g.matmul(X, W)
    found = kernels(product + g.sum(product, 0))
    assert found[:2] == [("product", 1), ("rows", 1)]


def test_a_stencil_that_is_applied_again_and_again_does_not_blow_up():
    x = X
    for _ in range(30):
        x = g.narrow(x, 0, 0, x.shape[0] - 1) + g.narrow(x, 0, 1, x.shape[0] - 1)
    assert 1 < len(kernels(x)) <= 30


def test_a_chain_of_any_length_is_cut_into_kernels_that_can_be_written():
    x = X
    for _ in range(1000):
        x = x * Y + 1
    assert 1 < len(kernels(x)) < 40


def test_a_mask_that_only_compares_positions_bounds_the_loop():
    q = g.reshape(X, (1, 8, 512, 512))
    query, key = (g.indices((512, 512), Coord(axis)) for axis in (0, 1))
    packed = g.cumsum(g.cast(g.not_equal(g.arange(512), g.arange(512)), i64), 0)
    assert isinstance(packed, Literal)
    node = g.attention(q, q, q, 1, (key <= query) & g.equal(packed, 0))[0].source
    assert (node.diagonal.constant, node.masks) == (0, ())


@pytest.mark.parametrize(("number", "is_mask"), [(-65504, True), (-1000, False)])
def test_only_the_stand_in_for_infinity_makes_a_bias_a_mask(number, is_mask):
    q = g.cast(g.reshape(X, (1, 8, 512, 512)), bf16)
    query, key = (g.indices((512, 512), Coord(axis)) for axis in (0, 1))
    bias = g.where(~(key <= query), g.full((), number, bf16), g.full((), 0, bf16))
    node = g.attention(q, q, q, 1, g.masking_fully(bias, -65504))[0].source
    assert (node.bias is None, node.diagonal is not None) == (is_mask, is_mask)


def test_the_name_of_a_size_never_reaches_the_source():
    size = Sym('N")\nraise SystemExit #')
    x = g.placeholder((size,), f32)
    program = g.Program(g.Graph((x,), (g.flip(x, 0) / size,)))
    np.testing.assert_allclose(program(np.arange(4, dtype="f"))[0], [0.75, 0.5, 0.25, 0])
    assert "raise" not in program.report().kernels[0].source


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((2, 4), "f"), r"must be f32\[N, 3\], but is f32\[2, 4\]"),
        (np.zeros((2, 3)), "but is f64"),
        (np.zeros((3, 2), "f").T, "must have strides"),
        ([1], "must be an array"),
    ],
)
def test_an_input_that_does_not_fit_is_refused(array, message):
    x = g.placeholder((Sym("N"), 3), f32)
    with pytest.raises(tile.ArgumentError, match=message):
        g.Program(g.Graph((x,), (x + 1,)))(array)


def test_other_processes_leave_compiled_kernels_in_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEDSL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(workers, "usable_threads", lambda: 2)
    for name in ("_LEAST_SITES", "_LEAST_CORES"):
        monkeypatch.setattr(workers, name, 2)
    target = load_target("sm_90")
    calls = fuse(g.Graph((X, W), (X + 3, W * 5)), target).calls
    sites = [Site.of(call, lambda size: size.constant, {}) for call in calls]
    assert set(workers.compiled(sites, target)) == set(sites)
    monkeypatch.setattr(tile.check, "prove", lambda _: pytest.fail("it was not proved yet"))
    for site in sites:
        site.compile(target)
    assert len(list(tmp_path.glob("*.code"))) == 2


def test_it_imports_no_torch():
    text = "import sys, tiledsl.graph; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-P", "-c", text], check=True)
