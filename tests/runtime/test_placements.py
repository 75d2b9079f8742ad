import numpy as np
import pytest
from programs import accepted

import tiledsl as tile
from tiledsl import In, Out, f16, f32, i32
from tiledsl.codegen.backend import Placement
from tiledsl.runtime.arguments import bind
from tiledsl.runtime.script import Script

A, B, K, M, N, X = tile.dims("A B K M N *X")

VIEWS = {
    "every second column": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "transposed": lambda a: np.ascontiguousarray(a.T).T,
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "from element 1": lambda a: np.append(a.dtype.type(0), a)[1:].reshape(a.shape),
    "rows far apart": lambda a: np.pad(a, ((0, 0), (0, 50000)))[:, : a.shape[1]],
}


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)


@tile.kernel
def double(x: In[f16, M, N], y: Out[f16, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        y[m, n] = 2 * x[m, n]


@tile.kernel
def matmul(a: In[f16, M, K], b: In[f16, K, N], c: Out[f16, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc


@tile.kernel
def numbered(x: In[i32, X, N], y: Out[i32, X, N]):
    for i, n in tile.grid(tile.blocks(X), tile.blocks(N)):
        y[i, n] = x[i, n] + 100 * i.index[:, None].astype(i32)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_strides_do_not_change_the_result(backend, view):
    x = numbers(19, 40, dtype=np.float16)
    y = backend(double)(view(x), view(np.zeros_like(x)))
    np.testing.assert_array_equal(y, 2 * x)


def test_an_input_may_be_broadcast(backend):
    x = np.broadcast_to(numbers(40, dtype=np.float16), (19, 40))
    np.testing.assert_array_equal(backend(double)(x), 2 * x)


@pytest.mark.parametrize("columns", [100, 104])
@pytest.mark.parametrize("view", [np.asarray, VIEWS["from element 1"]], ids=["aligned", "not"])
def test_a_product_needs_no_alignment(backend, columns, view):
    a, b = numbers(70, columns, dtype=np.float16), numbers(columns, columns, dtype=np.float16)
    np.testing.assert_array_equal(backend(matmul)(view(a), view(b)), a @ b)


def test_nothing_is_stored_past_a_view(backend):
    a, b = numbers(64, 32, dtype=np.float16), numbers(32, 100, dtype=np.float16)
    for run, expected in [(lambda y: backend(matmul)(a, b, y), a @ b),
                          (lambda y: backend(double)(a @ b, y), 2 * (a @ b))]:  # fmt: skip
        whole = np.full((64, 128), 7, np.float16)
        run(whole[:, :100])
        np.testing.assert_array_equal(whole[:, :100], expected)
        assert np.all(whole[:, 100:] == 7)


def test_an_empty_array_launches_nothing(backend, monkeypatch):
    scripts, run = [], Script.run
    monkeypatch.setattr(Script, "run", lambda self, *a: (scripts.append(self), run(self, *a)))
    assert backend(double)(numbers(0, 64, dtype=np.float16)).shape == (0, 64)
    assert not any(script.steps for script in scripts)


def test_a_product_over_nothing_is_zeros(backend):
    a, b = numbers(5, 0, dtype=np.float16), numbers(0, 8, dtype=np.float16)
    assert not backend(matmul)(a, b, np.ones((5, 8), np.float16)).any()


@tile.kernel
def coordinates(y: Out[i32, A, B, N]):
    for a, b, n in tile.grid(A, B, N):
        y[a, b, n] = a + 2 * b + 3 * n


@pytest.mark.parametrize("shape", [(1, 70000, 2), (2, 1, 70000)])
@pytest.mark.parametrize("target", ["cpu", pytest.param("sm_90", marks=pytest.mark.gpu)])
def test_any_axis_may_have_many_programs(target, shape):
    a, b, n = np.indices(shape)
    y = coordinates.on(target)(np.zeros(shape, np.int32))
    np.testing.assert_array_equal(y, a + 2 * b + 3 * n)


@pytest.mark.parametrize(
    "x",
    [
        numbers(5, dtype=np.int32),
        numbers(2, 3, 4, 5, dtype=np.int32),
        numbers(2, 3, 4, 5, dtype=np.int32)[:, :2],
        numbers(4, 3, 2, 5, dtype=np.int32).transpose(2, 1, 0, 3)[::-1],
        np.broadcast_to(numbers(3, 1, 5, dtype=np.int32), (3, 2, 5)),
        numbers(2, 0, 5, dtype=np.int32),
    ],
    ids=["none", "contiguous", "sliced", "transposed", "broadcast", "empty"],
)
def test_leading_axes_are_one_in_row_major_order(backend, x):
    rows = 100 * np.arange(x.size // 5).reshape(*x.shape[:-1], 1)
    np.testing.assert_array_equal(backend(numbered)(x), x + rows, strict=False)
    given = np.zeros(x.shape[::-1], np.int32).T
    np.testing.assert_array_equal(backend(numbered)(x, given), x + rows)


def test_a_gather_is_guarded_along_leading_axes_that_do_not_merge(backend):
    @tile.kernel
    def take(x: In[i32, X], places: In[i32, N], y: Out[i32, N]):
        for n in tile.grid(tile.blocks(N)):
            y[n] = x[places[n]]

    x = np.arange(1, 13, dtype=np.int32).reshape(3, 4).T
    y = backend(take)(x, np.arange(-2, 14, dtype=np.int32))
    assert y.tolist() == [0, 0, *x.flat, 0, 0]


def test_arrays_of_rank_0_are_leading_axes_too(backend):
    z = backend(accepted.add)(np.array(1, np.float32), np.array(2, np.float32))
    assert (z.shape, z) == ((), 3)


def test_only_the_axes_that_need_to_stay_apart():
    x = numbers(2, 3, 1, 4, 8, dtype=np.int32)[:, :2]
    call = bind(numbered.definition.signature, {"x": x})
    assert call.placements["x"] == Placement((2, 8, 8), (96, 8, 1), 16)
    assert call.placements["y"] == Placement((2, 8, 8), (64, 8, 1), 16)


def test_an_axis_of_size_1_has_the_stride_that_suits_best():
    x = numbers(3, 21, dtype=np.float16)[:1, :8]
    assert bind(double.definition.signature, {"x": x}).placements["x"].strides == (8, 1)
