"""Computing tiles late, and in place, must not show."""

import numpy as np
import pytest
from translating import translate_defaults

import tiledsl as tile
from tiledsl import In, InOut, Out, f32, i32, kernels
from tiledsl.capability import load_target
from tiledsl.codegen.backend import outermost_grids
from tiledsl.codegen.cpu.fusion import Elementwise, Fusion
from tiledsl.codegen.cpu.hoisting import hoist_reductions
from tiledsl.codegen.cpu.joining import join_stores
from tiledsl.ir import ops
from tiledsl.ir.simplify import simplify
from tiledsl.ir.traversal import walk

M, N = tile.dims("M N")
SIDE = 37


def overwritten_before_use(x, y):
    old = x[:, :]
    x[:, :] = y[:, :]
    y[:, :] = old


def overwritten_later_in_a_loop(x, y):
    old = x[:, :]
    for _ in range(3):
        y[:, :] += old
        x[:, :] = y[:, :]


def shifted_in_place(x, y):
    x[:, 1:] = x[:, : SIDE - 1]


def transposed_in_place(x, y):
    x[:, :] = x[:, :].T + x[:, :]


def first_row_from_every_row(x, y):
    x[:, :] = x[:, :] - x[0:1, :]


def carried_tiles_change_places(x, y):
    a, b = x[:, :], y[:, :]
    for _ in range(3):
        a, b = b, a
    x[:, :], y[:, :] = a, b


def old_value_outlives_the_new(x, y):
    a, b = x[:, :], y[:, :]
    for _ in range(3):
        a, b = a + b, a * 2
    x[:, :], y[:, :] = a, b


def carried_tile_is_its_own_factor(x, y):
    a = x[:, :]
    for _ in range(2):
        a = tile.dot(a, y[:, :], a).T
    x[:, :] = a


def branch_in_a_loop(x, y):
    a = x[:, :]
    for i in range(9):
        if y[i, 0] > 0:
            a = tile.flip(a, axis=1) + 1
        if i == y[0, 1] + 6:
            break
    x[:, :] = a


def two_stores_read_each_others_arrays(x, y):
    a, b = x[:, :], y[:, :]
    x[:, :], y[:, :] = b.T + a.T, a - b


def second_store_reads_the_first(x, y):
    x[:, :] = y[:, :] + 1
    y[:, :] = x[:, :] * 2


def long_chain(x, y):
    a = x[:, :]
    for step in tuple(range(400)):
        a = step - a
    x[:, :] = a


@pytest.mark.parametrize(
    "body",
    [
        overwritten_before_use,
        overwritten_later_in_a_loop,
        shifted_in_place,
        transposed_in_place,
        first_row_from_every_row,
        carried_tiles_change_places,
        old_value_outlives_the_new,
        carried_tile_is_its_own_factor,
        branch_in_a_loop,
        two_stores_read_each_others_arrays,
        second_store_reads_the_first,
        long_chain,
    ],
)
def test_statements_take_effect_in_order(body):
    @tile.kernel
    def kernel(x: InOut[f32, SIDE, SIDE], y: InOut[f32, SIDE, SIDE], step):
        for _ in tile.grid(1):
            step(x, y)

    got = np.random.default_rng(0).integers(-2, 3, (2, SIDE, SIDE)).astype(np.float32)
    expected = got.copy()
    kernel(*got, tile.func(body))
    kernel.on("numpy")(*expected, tile.func(body))
    np.testing.assert_array_equal(got, expected)


def test_a_duplicate_index_updates_from_the_old_values():
    @tile.kernel
    def bump(ids: In[i32, N], x: InOut[f32, M]):
        for _ in tile.grid(1):
            x[ids[:]] = x[ids[:]] + 1

    bump(np.zeros(100, np.int32), x := np.zeros(2, np.float32))
    assert x.tolist() == [1, 0]


def fused(kernel):
    (grid,) = outermost_grids(translate_defaults(kernel, load_target("cpu")).body)
    body = join_stores(hoist_reductions(simplify(grid.body)), {})
    fusion = Fusion(body)
    tiles = [op for op in walk(body) if isinstance(op, Elementwise) and op.result.shape]
    return body, fusion, [op for op in tiles if op.result not in fusion.inlined]


def test_only_a_costly_tile_that_is_read_twice_is_kept():
    @tile.kernel
    def softmax(x: In[f32, M, N], y: Out[f32, M, N]):
        for m in tile.grid(tile.blocks(M)):
            e = tile.exp(x[m, :] - tile.max(x[m, :], axis=1, keepdims=True))
            y[m, :] = e / tile.sum(e, axis=1, keepdims=True)

    _, fusion, kept = fused(softmax)
    assert [op.primitive.name for op in kept] == ["exp"]
    assert list(fusion.made_by.values()) == kept


def test_stores_of_one_shape_share_a_loop_and_keep_nothing():
    assert fused(kernels.adamw)[2] == []


def test_two_results_are_transposed_in_one_loop():
    @tile.kernel
    def both(x: In[f32, M, N], y: Out[f32, N, M], z: Out[i32, N, M]):
        for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
            y[n, m], z[n, m] = x[m, n].T, -x[m, n].T.astype(i32)

    x = np.arange(SIDE * 21, dtype=np.float32).reshape(SIDE, 21)
    np.testing.assert_array_equal(both(x), [x.T, -x.T])


def test_an_accumulator_stays_in_one_buffer():
    @tile.kernel
    def gram(x: In[f32, M, N], y: Out[f32, M, M]):
        for m, n in tile.grid(tile.blocks(M), tile.blocks(M)):
            acc = tile.zeros((m, n), f32)
            for k in tile.blocks(N):
                acc = tile.dot(x[m, k], x[n, k].T, acc * 0.5)
            y[m, n] = acc

    body, fusion, kept = fused(gram)
    (loop,) = (op for op in body.ops if isinstance(op, ops.Loop))
    assert (kept, fusion.replaces) == ([], {loop.body.yields[0]: loop.results[0]})
