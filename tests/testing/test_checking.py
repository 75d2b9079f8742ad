from typing import TypeVar

import numpy as np
import pytest
from hypothesis import strategies as st
from programs import accepted

import tiledsl as tile
from tiledsl import Const, In, InOut, Out, bf16, f32, i32
from tiledsl.testing import Mismatch, Undrawable, check

K, M, N, V = tile.dims("K M N V")
T = TypeVar("T", f32, bf16)


@tile.kernel
def matmul(a: In[T, M, K], b: In[T, K, N], c: Out[T, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc


@tile.kernel
def scale(x: In[T, N], y: Out[T, N], factor: float = 2.0, *, negate=False):
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[n].astype(f32) * (-factor if negate else factor)


@tile.kernel
def sum_that_forgets(x: In[f32, N], y: Out[f32, ()]):
    for _ in tile.grid(1):
        acc = 0.0
        for n in tile.blocks(N, size=32):
            acc = tile.sum(x[n])
        y[()] = acc


@tile.kernel
def max_that_drops_nan(x: In[f32, N], y: In[f32, N], z: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        z[n] = tile.where(x[n] > y[n], x[n], y[n])


@tile.kernel
def lookup(ids: In[i32, M], table: In[f32, V, N], y: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        y[m, n] = table[ids[m], n]


@tile.kernel
def increment(x: InOut[i32, N], step: Const[int]):
    for n in tile.grid(tile.blocks(N)):
        x[n] += step


def softmax(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def attention(q, k, v, scale, causal):
    k, v = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    scores = q @ k.swapaxes(2, 3) * scale
    if causal:
        scores = np.where(np.tri(q.shape[2], dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(axis=3, keepdims=True))
    return weights / weights.sum(axis=3, keepdims=True) @ v


def test_a_right_kernel_passes_on_the_cpu():
    tile.testing.check(matmul, np.matmul, examples=5)


def test_a_right_kernel_passes_in_the_simulator_against_its_reference_mode():
    check(scale, on="sm_90", simulate=True, examples=8)


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (matmul, np.matmul),
        (accepted.softmax, softmax),
        (accepted.add, np.add),
        (accepted.total, np.sum),
    ],
)
def test_rounding_and_special_values_raise_no_false_alarm(kernel, reference):
    check(kernel, reference, on="numpy", examples=100)


def test_cancellation_after_a_narrow_intermediate_raises_no_false_alarm():
    small = st.integers(1, 3)
    given = {"T": bf16, "B": 1, "H": 1, "S": small, "D": small}
    check(accepted.attention, attention, on="numpy", given=given, examples=80)


def test_a_planted_bug_is_found_and_shrunk_to_the_first_size_that_shows_it():
    with pytest.raises(Mismatch) as failure:
        check(sum_that_forgets, np.sum, on="numpy")
    assert "sum_that_forgets: y[()] is 5.0, but the reference gave 127.0" in str(failure.value)
    assert "N=33\n  x: f32[33] = [1., 2., 3., ..., 3., 4., 5.]" in str(failure.value)


def test_a_bug_that_only_nan_shows_is_found():
    with pytest.raises(Mismatch, match="the reference gave nan"):
        check(max_that_drops_nan, np.maximum, on="numpy", examples=200)


@pytest.mark.parametrize(("dtype", "error"), [(f32, 1e-4), (bf16, 0.02)])
def test_the_tolerance_suits_the_dtype(dtype, error):
    def slightly_off(x):
        return x * 2 * (1 + error)

    with pytest.raises(Mismatch):
        check(scale, slightly_off, on="numpy", given={"T": dtype})
    check(scale, slightly_off, on="numpy", given={"T": dtype}, rtol=2 * error, atol=1e-30)


def test_the_reference_gets_only_the_defaults_that_it_names():
    check(scale, lambda x: 2 * x, on="numpy")
    check(scale, lambda x, f: f * x, on="numpy")
    check(scale, lambda x, negate: x * (-2 if negate else 2), on="numpy")
    with pytest.raises(Mismatch, match="negate = True"):
        check(scale, lambda x, negate: 2 * x, on="numpy")


def test_indices_stay_in_range_for_a_reference_in_numpy():
    check(lookup, lambda ids, table: table[ids], on="numpy")


def test_an_updated_array_may_be_returned_or_changed_in_place():
    def in_place(x, step):
        x += step

    for reference in (in_place, lambda x, step: x + step):
        check(increment, reference, on="numpy", given={"step": st.sampled_from((1, 5))})
    with pytest.raises(Mismatch, match=r"x\[0\] is 2, but the reference gave 1"):
        check(increment, lambda x: None, on="numpy", given={"step": 1})


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda x, y: np.lib.stride_tricks.as_strided(y, (y.size + 1,)).fill(0), "outside `y`"),
        (lambda x, y: x.fill(0), "the input `x` was written"),
        (lambda x, y: None, r"y\[0\] is nan"),
    ],
)
def test_stray_and_missing_writes_are_found(monkeypatch, damage, message):
    monkeypatch.setattr(tile.Kernel, "__call__", lambda self, x, y, **rest: damage(x, y))
    with pytest.raises(Mismatch, match=message):
        check(scale, lambda x: 2 * x, given={"N": 4, "x": lambda rng, shape: 1.0})


def test_a_reference_of_another_shape_is_a_mismatch():
    with pytest.raises(Mismatch, match=r"has the shape \(3,\), but the reference gave \(\)"):
        check(scale, np.sum, on="numpy", given={"N": 3})


def test_an_error_of_the_reference_names_the_call():
    with pytest.raises(IndexError) as failure:
        check(scale, lambda x: 2 * x + 0 * x[2], on="numpy", given={"N": 2})
    assert "N=2" in failure.value.__notes__[0]


@pytest.mark.parametrize(
    ("kernel", "options", "error", "message"),
    [
        (scale, {"given": {"Q": 1}}, tile.ArgumentError, "scale has no `Q`, only N, T, factor"),
        (scale, {"given": {"N": "3"}}, tile.ArgumentError, "`N` must be given as int"),
        (scale, {"given": {"T": i32}}, tile.ArgumentError, "T is one of .*, not i32"),
        (scale, {"given": {"x": np.ones(3)}}, tile.ArgumentError, "give `x` as a function"),
        (scale, {"examples": 0}, tile.ArgumentError, "at least 1"),
        (
            scale,
            {"reference": lambda x: (x, x)},
            tile.ArgumentError,
            "must return y, but returned 2",
        ),
        (np.add, {}, tile.ArgumentError, "takes a kernel first"),
        (increment, {}, Undrawable, "`step` has no default"),
        (accepted.attention, {"given": {"H": 3, "G": 2}}, Undrawable, "no sizes"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(kernel, options, error, message):
    with pytest.raises(error, match=message):
        check(kernel, on="numpy", **options)
