import pytest
from programs import accepted
from programs.probes import assert_refused, define, program, translated

import tiledsl as tile
from tiledsl.ir import ops
from tiledsl.ir.traversal import walk

SPARSE = "a: In[Sparse24[f16], M, K], b: In[f16, K, N], c: InOut[Sparse24[f16], M, K], s: float"
QUANTIZED = "x: In[bf16, M, K], w: In[Quantized[i4, 128], N, K]"


def dots(kernel):
    return [op for op in walk(translated(kernel).body) if isinstance(op, ops.Dot)]


@pytest.mark.parametrize(
    ("product", "sparse"),
    [
        ("a[m, k] @ b[k, :]", True),
        ("(-a[m, k] * s / 2) @ b[k, :]", True),
        ("(a[m, k].astype(f32) * a[m, 0][:, None]).astype(f16) @ b[k, :]", True),
        ("a[m, k + 4] @ b[k, :]", True),
        ("a[m, :][:, 8:] @ b[8:, :]", True),
        ("a[m, 4:12] @ b[4:12, :]", True),
        ("b[k, :].T @ a[m, k].T", True),
        ("(a[m, k] + 1) @ b[k, :]", False),
        ("(a[m, k] + a[m, k]) @ b[k, :]", False),
        ("(1 / a[m, k]) @ b[k, :]", False),
        ("a[m, k + 2] @ b[k, :]", False),
        ("a[m, 0:6] @ b[0:6, :]", False),
        ("a[m, 0:16:2] @ b[0:8, :]", False),
        ("a[m, k].T @ a[m, k]", False),
        ("tile.load(a, (m, k), fill=1) @ b[k, :]", False),
    ],
)
def test_scaling_and_aligned_slices_keep_sparsity(product, sparse):
    (dot,) = dots(program(f"for k in tile.blocks(K):\n    t = {product}", SPARSE))
    assert dot.sparse == sparse


def test_spans_over_a_sparse_axis_get_sizes_that_four_divides():
    kernel = translated(accepted.sparse_matmul)
    assert {block.name: block.multiple_of for block in kernel.blocks} == {"m": 1, "n": 1, "k": 4}
    assert list(map(str, kernel.where)) == ["(K % 4) == 0"]


@pytest.mark.parametrize(
    ("loop", "sparse"), [("K, size=8", True), ("K, size=6", False), ("1, K", False)]
)
def test_spans_must_start_at_a_group(loop, sparse):
    (dot,) = dots(program(f"for k in tile.blocks({loop}):\n    t = a[m, k] @ b[k, :]", SPARSE))
    assert dot.sparse == sparse


@pytest.mark.parametrize(("update", "sparse"), [("t * 2", True), ("t + 2", False)])
def test_a_loop_carries_sparsity_only_if_every_iteration_keeps_it(update, sparse):
    body = f"t = a[m, :]\nfor _ in range(N):\n    u = t @ b[:, :]\n    t = {update}"
    (dot,) = dots(program(body, SPARSE))
    assert dot.sparse == sparse


def test_a_store_needs_a_tile_that_has_the_pattern():
    translated(program("c[m, :] = a[m, :] * s\nc[m, 0:4] = 0", SPARSE))
    for text in ("c[m, :] = a[m, :] + 1", "c[m, 2:6] = a[m, 0:4]", "tile.atomic_add(c, (m, 0), 1)"):
        assert_refused(program(text, SPARSE), "sparsity", "2:4")


def test_a_quantized_array_is_its_codes_and_scales():
    arrays = translated(
        define("w: In[Quantized[f8e4m3, (128, 64), f8e8m0], 256, 100]", "pass")
    ).arrays
    found = [(a.name, a.dtype, tuple(e.constant for e in a.shape)) for a in arrays]
    assert found[1:] == [("w.codes", tile.f8e4m3, (256, 100)), ("w.scales", tile.f8e8m0, (2, 2))]


@pytest.mark.parametrize("operand", ["w[:, :].astype(bf16).T", "w[:, :].T", "w[:, :].T[:, :]"])
def test_dot_takes_quantized_tiles(operand):
    (dot,) = dots(program(f"t = tile.dot(x[m, :], {operand})", QUANTIZED))
    assert (dot.a.dtype, dot.b.dtype, dot.result.dtype) == (tile.bf16, tile.bf16, tile.f32)


@pytest.mark.parametrize("text", ["w[:, :] * 2", "tile.sum(w[:, :])", "w[:, :].T + 1"])
def test_other_operations_need_the_values_of_a_quantized_tile(text):
    assert_refused(program(f"t = {text}", QUANTIZED), "dtype", "astype")
