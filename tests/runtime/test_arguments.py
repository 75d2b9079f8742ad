import re
from typing import TypeVar

import ml_dtypes
import numpy as np
import pytest
from programs import accepted

import tiledsl as tile
from tiledsl import Const, In, InOut, Out, bf16, f16, f32, i8, i32, i64
from tiledsl.errors import ArgumentError

D, H, K, M, N = tile.dims("D H K M N")
T = TypeVar("T", f16, f32)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def refused(message):
    return pytest.raises(ArgumentError, match=re.escape(message))


@tile.kernel
def copy(x: In[f32, M, N], y: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        y[m, n] = x[m, n]


@tile.kernel
def both(x: In[f32, N], y: Out[f32, N], z: Out[f32, N], extra: Out[f32, N] | None = None):
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[n] + 1
        z[n] = x[n] + 2
        if extra is not None:
            extra[n] = x[n] + 3


@tile.kernel
def fill(y: Out[T, N], value: float = 0.5, *, N: Const[int] = 3, T=f32):
    for n in tile.grid(tile.blocks(N)):
        y[n] = tile.full((n,), value, T)


@tile.kernel
def offset(x: In[i64, N], y: Out[i64, N], by: int):
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[n] + by


@tile.kernel
def scale(x: InOut[f32, N], by: float, plus: f32 = 0.0, times: i8 = 1):
    for n in tile.grid(tile.blocks(N)):
        x[n] = (x[n] * by + plus) * times


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (read_only(ones(2, 3)), "copy: `y` must be writable, but is read-only"),
        (ones(2, 3, dtype=">f4"), "`y` must be f32, but is byte-swapped float32"),
        (ones(2, 3, dtype=np.float64), "`y` must be f32, but is f64"),
        (ones(2, 3, dtype=np.complex64), "`y` must be f32, but is complex64"),
        (ones(6), "`y` must have rank 2, for the shape (M, N), but has rank 1 and the shape (6,)"),
        (ones(2, 4), "`y` must have the shape (M, N), but has (2, 4); N = 3 from `x`"),
        ([[1.0] * 3] * 2, "`y` must be an array, but is the list [[1.0, 1.0, 1.0], [1.0"),
        (np.ma.ones((2, 3), "f4"), "`y` must be a plain array, but has a mask"),
        (np.ones((2, 3), "f4,u1")["f0"], "`y` must have each element at a multiple of 4 bytes"),
    ],
)
def test_a_wrong_array_is_named_and_left_alone(y, message):
    with refused(message):
        copy(ones(2, 3) * 5, y)
    assert np.all(np.asarray(y) == 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: copy(), "`x` is missing"),
        (lambda: copy(None), "`x` must be an array, but is None"),
        (lambda: copy(np.ndarray), "`x` must be an array, but is the type"),
        (lambda: copy(1, 2, 3), "it takes up to 2 positional arguments (x, y), but got 3"),
        (lambda: copy(ones(1, 1), x=ones(1, 1)), "`x` is given twice"),
        (lambda: copy(ones(1, 1), out=ones(1, 1)), "it has no parameter `out`, only x, y"),
        (lambda: accepted.add(ones(2), ones(2, dtype="f2")), "`y` must be f32, as `x` is, but"),
        (
            lambda: accepted.add(ones(2, dtype="i4"), 1),
            "`x` must be f16 or bf16 or f32, but is i32",
        ),
        (lambda: accepted.add(ones(2, 3), ones(3, 2)), "has (3, 2); *X = (2, 3) from `x`"),
        (lambda: accepted.swiglu(ones(2, 5)), "no N makes 2 * N equal 5"),
        (lambda: accepted.segment_cumsum(ones(0, dtype="i4"), ones(1)), "no B makes B + 1 equal 0"),
        (lambda: accepted.route(ones(2, 3), K=4), "it needs K <= N, but "),
        (lambda: accepted.route(ones(2, 3), ones(2, 2, dtype="i4"), K=1), "K = 1 as given"),
        (lambda: fill(N=-1), "N must be at least 0 and below 2**48, but is -1"),
        (lambda: fill(T=bf16), "`T` must be f16 or f32, but is bf16"),
        (lambda: offset(ones(1, dtype="i8"), by=1.5), "`by` must be an integer, but is the float"),
        (lambda: offset(ones(1, dtype="i8"), by=2**63), "`by` must be from -9223372036854775808"),
        (lambda: scale(ones(1), "2"), "`by` must be a number, but is the str '2'"),
        (lambda: scale(ones(1), 10**400), "`by` is too large for a float"),
        (lambda: scale(ones(1), ones(2)), "`by` must be a number or an array of rank 0"),
        (lambda: scale(ones(1), 1, times=128), "`times` must be from -128 to 127 (i8), but is 128"),
        (lambda: accepted.linear(ones(1, 1), ones(1, 1), activation={1}), "must be hashable"),
        (lambda: copy.schedule(m=1.5), "the pin `m` must be an integer, but is the float 1.5"),
    ],
)
def test_a_wrong_call_says_why(call, message):
    with refused(message):
        call()


def test_outputs_are_returned_whether_given_or_allocated(backend):
    x, z = ones(5), ones(5)
    y, same = backend(both)(x, z=z)
    assert same is z
    assert [y.tolist(), z.tolist()] == [[2] * 5, [3] * 5]
    assert backend(copy)(ones(1, 5), out := ones(1, 5)) is out
    assert backend(scale)(x, 2) is None


def test_an_optional_output_is_allocated_by_true(backend):
    assert [array[0] for array in backend(both)(ones(2), extra=True)] == [2, 3, 4]
    assert len(backend(both)(ones(2), extra=False)) == 2


def test_a_constant_fixes_a_dim_or_a_dtype_and_is_otherwise_inferred(backend):
    assert backend(fill)().tolist() == [0.5] * 3
    made = backend(fill)(N=5, T=f16)
    assert (made.shape, made.dtype) == ((5,), np.float16)
    assert backend(fill)(ones(7, dtype=np.float16), 2).tolist() == [2] * 7


def test_an_output_whose_shape_nothing_tells_must_be_given():
    @tile.kernel
    def zero(y: Out[f32, N]):
        for n in tile.grid(tile.blocks(N)):
            y[n] = tile.zeros((n,), f32)

    with refused("`y` must be given, since no other argument tells N"):
        zero()


def test_a_dim_is_solved_from_a_product_even_with_a_factor_of_zero():
    @tile.kernel
    def sizes(heads: In[f32, H], x: In[f32, H * D + 1], y: Out[i64, ()]):
        for _ in tile.grid(1):
            y[()] = D

    assert sizes(ones(3), ones(13)) == 4
    assert sizes(ones(0), ones(1)) == 0
    with refused("`x` must have the shape"):
        sizes(ones(0), ones(2))


def test_special_integers_keep_their_type_and_value(backend):
    for by in (3, 1, 2**40, 0, -(2**63), np.int32(7), True):
        result = backend(offset)(np.arange(3), by=by)
        assert (result.dtype, result.tolist()) == (np.int64, [int(by) + i for i in range(3)])


@pytest.mark.parametrize(
    "by", [3, 3.0, np.float32(3), ml_dtypes.bfloat16(3), np.array(3.0), np.array(3, np.float16)]
)
def test_a_float_is_any_number_or_an_array_of_rank_0(backend, by):
    backend(scale)(x := ones(4), by, plus=np.array(0.5, np.float32), times=-2)
    assert x.tolist() == [-7] * 4


def test_where_is_tested_at_each_call_and_so_is_a_helpers():
    @tile.func(where=[N % 2 == 0])
    def first(x):
        return x[0]

    @tile.kernel(where=["0 <= at < N"])
    def pick(x: In[i32, N], y: Out[i32, ()], at: int):
        for _ in tile.grid(1):
            y[()] = x[at] + first(x)

    x = np.arange(4, dtype=np.int32)
    assert [pick(x, at=3), pick(x, at=3), pick(x, at=2)] == [3, 3, 2]
    with refused("it needs 0 <= at < N, but N = 4, at = 4"):
        pick(x, at=4)
    with refused("but N = 3"):
        pick(x[:3], at=0)


def test_an_output_that_is_not_proved_covered_starts_as_zeros(backend):
    @tile.kernel
    def scatter(places: In[tile.Unique[i32], N], y: Out[f32, N]):
        for n in tile.grid(tile.blocks(N)):
            y[places[n]] = tile.ones((n,), f32)

    places = np.array([2, *[-1] * 39], np.int32)
    for _ in range(3):
        dirty = np.full(40, 7, np.float32)
        del dirty
        assert backend(scatter)(places).tolist() == [0, 0, 1, *[0] * 37]


def test_a_launch_grid_in_brackets_is_explained():
    with pytest.raises(ArgumentError, match=r"takes no launch grid.*call add\(\.\.\.\)"):
        accepted.add[(4,)]


def test_a_target_that_was_left_out_is_not_blamed_on_the_arrays():
    with pytest.raises(tile.TargetError, match="a target is a name"):
        accepted.add.explain(np.ones(2, np.float32), np.ones(2, np.float32))
