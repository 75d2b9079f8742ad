"""2:4 sparse factors on the sparse matrix units of every family."""

import dataclasses
import re
from typing import TypeVar

import numpy as np
import pytest
from gpu_plans import BF16, blank, of_kind, wide
from hypothesis import strategies as st
from ptxas import assemble

import tiledsl as tile
from tiledsl import (
    SPARSE_2_4,
    In,
    InOut,
    Out,
    Sparse24,
    bf16,
    f8e4m3,
    f16,
    f32,
    i8,
    i32,
    kernels,
    testing,
)
from tiledsl.capability import load_target
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.ir import ops
from tiledsl.ir.traversal import walk

E, K, M, N, X = tile.dims("E K M N *X")
T = TypeVar("T", f16, bf16, i8, f8e4m3)
SWEEP, GPU = [pytest.mark.sweep], [pytest.mark.gpu]
INSTRUCTIONS = {
    "sm_90": "wgmma.mma_async.sp",
    "sm_80": "mma.sp",
    "gfx942": "v_smfmac",
    "gfx1201": "v_swmmac",
    "gfx950": "v_smfmac",
}


def running(*default):
    """Simulated for every chip, by default only for these, and on Hopper for NVIDIA's."""
    places = [(chip, True, [] if chip in default else SWEEP) for chip in INSTRUCTIONS]
    places += [("sm_90", False, GPU), ("sm_80", False, GPU)]
    params = [
        pytest.param(
            lambda kernel, chip=chip, simulate=simulate: kernel.on(chip, simulate),
            id=chip + "-gpu" * (not simulate),
            marks=marks,
        )
        for chip, simulate, marks in places
    ]
    return pytest.mark.parametrize("on", params)


def whole(*shape, dtype=BF16):
    """Small integers, whose products are exact."""
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def pruned(*shape, dtype=BF16):
    sparse = tile.prune24(whole(*shape, dtype=dtype))
    return sparse, wide(sparse.dense())


@tile.kernel(requires=[SPARSE_2_4])
def product(a: In[Sparse24[T], M, K], b: In[T, K, N], c: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), i32 if T is i8 else f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc.astype(f32)


@running("sm_90", "sm_80", "gfx942", "gfx1201")
@pytest.mark.parametrize(("sizes", "order"), [((136, 72, 200), "C"), ((33, 51, 68), "F")])
def test_a_product_has_tails_in_every_dimension(on, sizes, order):
    m, n, k = sizes
    (a, dense), b = pruned(m, k), np.asarray(whole(k, n), order=order)
    np.testing.assert_array_equal(on(product)(a, b), dense @ wide(b))


@running()
@pytest.mark.parametrize("sizes", [(1, 1, 4), (3, 2, 0), (0, 5, 8), (300, 260, 1028)])
def test_so_does_the_least_and_a_long_one(on, sizes):
    m, n, k = sizes
    (a, dense), b = pruned(m, k, dtype="f2"), whole(k, n, dtype="f2")
    np.testing.assert_array_equal(on(product)(a, b), dense @ wide(b))


@pytest.mark.parametrize("simulate", [True, pytest.param(False, id="gpu", marks=GPU)])
@pytest.mark.parametrize("chip", ["sm_90", "sm_89"])
@pytest.mark.parametrize("dtype", [i8, pytest.param(f8e4m3, marks=SWEEP)], ids=str)
def test_bytes_have_sparse_instructions_of_their_own(dtype, chip, simulate):
    (a, dense), b = pruned(72, 304, dtype=dtype.numpy), whole(40, 304, dtype=dtype.numpy).T
    np.testing.assert_array_equal(product.on(chip, simulate)(a, b), dense @ wide(b))


@running("sm_90")
@pytest.mark.parametrize(
    "pins",
    [
        {"m": 128, "n": 64, "k": 192, "warps": 4},
        pytest.param({"m": 256, "n": 32, "k": 64, "warps": 8}, marks=SWEEP),
        pytest.param({"m": 64, "n": 32, "k": 48, "splits": 2}, marks=SWEEP),
        {"m": 64, "n": 32, "k": 20},
    ],
    ids=str,
)
def test_any_block_size_that_4_divides_may_be_pinned(on, pins):
    (a, dense), b = pruned(136, 200), whole(200, 40)
    np.testing.assert_array_equal(on(product.schedule(**pins))(a, b), dense @ wide(b))


@tile.kernel(requires=[SPARSE_2_4])
def scaled(
    x: In[bf16, M, K],
    w: In[Sparse24[bf16], 2, N, K],
    rows: In[i32, N],
    scales: In[bf16, N],
    y: Out[f32, M, N],
):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc += x[m, k] @ (-w[1, rows[n], k] * scales[n][:, None]).T
        y[m, n] = acc


@running("sm_90", "gfx942")
def test_a_right_factor_may_be_gathered_scaled_and_negated(on):
    x, (w, dense), scales = whole(20, 72), pruned(2, 70, 72), whole(70)
    rows = np.arange(70, dtype=np.int32)[::-1]
    expected = wide(x) @ (-dense[1, rows] * wide(scales)[:, None]).T
    np.testing.assert_array_equal(on(scaled)(x, w, rows, scales), expected)
    assert "load w.kept" in str(scaled.explain("sm_90", x, w, rows, scales))


def test_such_a_product_keeps_one_accumulator_whose_sum_can_be_split():
    arguments = whole(20, 512), pruned(2, 64, 512)[0], np.arange(64, dtype="i"), whole(64)
    plan = scaled.schedule(splits=2)._planned("sm_90", arguments, {})[2]
    assert plan.choices.structure.parts[1] == 2
    (loop,) = (op for op in walk(plan.kernel.body) if isinstance(op, ops.Loop))
    (dot,) = (op for op in loop.body.ops if isinstance(op, ops.Dot))
    assert (loop.body.params, loop.body.yields) == ((dot.acc,), (dot.result,))


def part_of_a_product(a: InOut[Sparse24[bf16], M, K], b: In[bf16, K, N], c: Out[f32, M, N]):
    for m in tile.grid(tile.blocks(M)):
        for k in tile.blocks(K):
            a[m, k] *= 2
        for n in tile.blocks(N):
            acc = tile.zeros((m, n), f32)
            for k in tile.blocks(4, K):
                acc = tile.dot(a[m, k] * b[k, 0], b[k, n], acc)
            c[m, n] = acc


@running("sm_90")
def test_a_required_unit_gets_a_factor_that_has_no_repacked_copy(on):
    (a, dense), b = pruned(70, 136), whole(136, 24)
    np.testing.assert_array_equal(on(product)(a, b), dense @ wide(b))
    found = on(tile.kernel(requires=[SPARSE_2_4])(part_of_a_product))(a, b)
    np.testing.assert_array_equal(found, (2 * dense * wide(b)[:, 0])[:, 4:] @ wide(b)[4:])
    # The copy has followed the write.
    np.testing.assert_array_equal(on(product)(a, b), 2 * dense @ wide(b))


def test_a_portable_kernel_multiplies_such_a_factor_as_a_dense_one_and_says_so():
    report = str(tile.kernel(part_of_a_product).explain("sm_90", pruned(64, 64)[0], blank(64, 64)))
    assert "multiplied as a dense one" in report
    assert "the repacked copy serves only" in report
    assert "wgmma.sp" not in report


@tile.kernel(requires=[SPARSE_2_4])
def first_terms(a: In[Sparse24[bf16], X, K], b: In[bf16, K, N], c: Out[f32, X, N]):
    for m in tile.grid(tile.blocks(X)):
        kept = a[m, : K // 8 * 4]
        for n in tile.blocks(N):
            c[m, n] = kept @ b[: K // 8 * 4, n]


@running("sm_90")
def test_what_lies_past_a_slice_s_end_is_not_seen(on):
    elements, b = pruned(2, 20, 56)[0].dense(), whole(56, 24)
    elements[..., 28::4], elements[..., 29::4], b[28:] = np.inf, 0, np.nan
    elements[..., 30::4] = 0
    expected = wide(elements)[..., :28] @ wide(b)[:28]
    np.testing.assert_array_equal(on(first_terms)(tile.sparse24(elements), b), expected)


@pytest.mark.parametrize(
    "chip",
    [
        "sm_90",
        "gfx942",
        *(pytest.param(c, marks=SWEEP) for c in ("sm_80", "sm_120", "gfx950", "gfx1201")),
    ],
)
def test_a_portable_layer_gets_the_sparse_instruction(chip):
    arguments = blank(512, 512), pruned(512, 512)[0]
    asm = kernels.sparse_linear.compile(chip, *arguments).asm
    assert INSTRUCTIONS.get(chip, "mma.sp::ordered_metadata") in asm
    assert "dense one" not in str(kernels.sparse_linear.explain(chip, *arguments))
    if chip.startswith("sm"):
        assert not assemble(asm, load_target(chip).llvm.cpu).warnings


def test_values_and_places_share_one_ring_that_the_copy_engine_fills():
    kernel = product.schedule(m=128, n=128, k=64, splits=1)
    special, _, plan = kernel._planned("sm_90", (pruned(512, 512)[0], blank(512, 512)), {})
    (function,) = special.backend.lower(plan, special.target)
    assert {each.array for each in function.launch.tensor_maps} >= {"a.kept", "a.places", "b"}
    (expected,) = {each.expect_bytes for each in of_kind(function.body, nv.MbarrierArrive)} - {0}
    assert expected == 128 * 64 + 128 * 8 + 128 * 128
    assert not of_kind(function.body, nv.CopyAsync)


def test_ampere_copies_both_parts_asynchronously():
    report = str(
        product.schedule(m=128, k=128).explain("sm_80", pruned(64, 256)[0], blank(256, 64))
    )
    assert len(re.findall(r"load a\.(kept|places): .* by cp\.async", report)) == 2


@tile.kernel(requires=[SPARSE_2_4])
def batched(a: In[Sparse24[f16], E, M, K], b: In[f16, E, K, N], c: Out[f32, E, M, N]):
    for e, m, n in tile.grid(tile.blocks(E), tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((e, m, n), f32)
        for k in tile.blocks(K):
            acc += a[e, m, k] @ b[e, k, n]
        c[e, m, n] = acc


@pytest.mark.sweep
@running()
@pytest.mark.parametrize("kernel", [kernels.sparse_linear, scaled, first_terms, batched], ids=repr)
def test_drawn_sizes_and_strides_agree_with_the_reference_mode(on, kernel):
    sizes = {"K": st.sampled_from([4, 36, 64, 136]), "E": st.integers(1, 3)}
    given = {name: x for name, x in sizes.items() if name in kernel.definition.signature.names}
    for array in kernel.definition.signature.arrays:
        given[array.name] = lambda rng, shape: rng.integers(-2, 3, shape)
    testing.check(on(kernel), given=given, examples=8)


@pytest.mark.gpu
def test_a_cuda_graph_that_writes_a_sparse_tensor_keeps_its_copy_fresh():
    torch = pytest.importorskip("torch")

    @tile.kernel
    def negate(a: InOut[Sparse24[bf16], M, K]):
        for m, k in tile.grid(tile.blocks(M), tile.blocks(K)):
            a[m, k] = -a[m, k]

    b = torch.randint(-2, 3, (200, 200), device="cuda").bfloat16()
    a, graph = tile.prune24(b), torch.cuda.CUDAGraph()
    negate(a), negate(a), product(a, b)
    with torch.cuda.graph(graph):
        negate(a)
    for _ in range(3):
        graph.replay()
        assert torch.equal(product(a, b), a.dense().float() @ b.float())


@pytest.mark.gpu
def test_torch_compiles_a_sparse_product_with_its_copy():
    torch = pytest.importorskip("torch")
    compiled = torch.compile(lambda a, b: product(a, b) + 1, fullgraph=True, backend="aot_eager")
    for _ in range(2):
        b = torch.randint(-2, 3, (200, 200), device="cuda").bfloat16()
        a = tile.prune24(b)
        assert torch.equal(compiled(a, b), a.dense().float() @ b.float() + 1)


@pytest.mark.sweep
@pytest.mark.parametrize("number", range(4))
def test_each_of_amd_s_sparse_shapes_multiplies_exactly(number):
    target = load_target("gfx942")
    unit = [unit for unit in target.matrix_units if unit.sparse][number]
    target = dataclasses.replace(target, matrix_units=(unit,))
    (a, dense), b = pruned(40, 136, dtype=unit.a.numpy), whole(136, 40, dtype=unit.a.numpy)
    np.testing.assert_array_equal(product.on(target, simulate=True)(a, b), dense @ wide(b))
    assert f"v_smfmac_f32_{unit.m}x{unit.m}x{unit.k}_{unit.a}" in product.compile(target, a, b).asm
