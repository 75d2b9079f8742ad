"""Loops of products in many forms, with drawn dtypes, strides, sizes and schedules.

All values are small integers, so every schedule must give exactly what the reference mode does.
"""

import random
from typing import TypeVar

import numpy as np
import pytest

import tiledsl as tile
from tiledsl import In, InOut, Out, bf16, f8e4m3, f16, f32, i8, i32

M, N, K, D = tile.dims("M N K D")
T = TypeVar("T", f16, bf16, f8e4m3, i8, f32)
H = TypeVar("H", f16, bf16)


@tile.func
def dot(a, b, acc=None):
    return tile.dot(a, b, acc, precision="tf32") if a.dtype is f32 else tile.dot(a, b, acc)


@tile.func
def no_sums(m, n, dtype):
    return tile.zeros((m, n), i32 if dtype is i8 else f32)


@tile.kernel
def plain(a: In[T, M, K], b: In[T, K, N], c: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = no_sums(m, n, a.dtype)
        for k in tile.blocks(K):
            acc = dot(a[m, k], b[k, n], acc)
        c[m, n] = acc.astype(f32)


@tile.kernel
def part_of_the_sum(a: In[T, M, K], b: In[T, K, N], c: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = no_sums(m, n, a.dtype)
        for k in reversed(tile.blocks(K // 64 * 16, K - K // 3)):
            acc = dot(a[m, k], b[k, n], acc)
        c[m, n] = acc.astype(f32)


@tile.kernel
def triangular(a: In[H, M, K], b: In[H, K, N], c: InOut[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = c[m, n]
        for k in tile.blocks(min(m.stop, K)):
            acc = tile.dot(
                tile.where(m.index[:, None] >= k.index[None, :], a[m, k], 0), b[k, n], acc
            )
        c[m, n] = acc


@tile.kernel
def two_sums(a: In[H, M, K], b: In[H, K, N], w: In[H, N, K], c: Out[bf16, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        left, right = tile.zeros((m, n), f32), tile.ones((m, n), f32)
        for k in tile.blocks(K):
            x = a[m, k]
            left, right = tile.dot(x, b[k, n], left), tile.dot(x, w[n, k].T, right)
        c[m, n] = tile.maximum(left, 0) * right


@tile.kernel
def computed_factors(a: In[H, M, K], b: In[i8, K, N], s: In[H, N], c: Out[f16, N, M]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((n, m), f32)
        for k in tile.blocks(K):
            acc += (b[k, n].astype(a.dtype) * s[n][None, :]).T @ (a[m, k] + 1).T
        c[n, m] = acc


@tile.kernel
def gathered(a: In[T, M, K], b: In[T, K, N], rows: In[i32, M], c: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = no_sums(m, n, a.dtype)
        for k in tile.blocks(K):
            acc = dot(a[rows[m] * 20, k], b[k, n], acc)
        c[m, n] = acc.astype(f32)


@tile.kernel
def skipping(a: In[H, M, K], b: In[H, K, N], flags: In[i32, K], c: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for step in tile.blocks(K, size=32):
            if flags[step.start] > 0:
                acc = tile.dot(a[m, step], b[step, n], acc)
            elif flags[step.start] < -1:
                break
        c[m, n] = acc


@tile.kernel
def summed_rows(a: In[H, M, K], b: In[H, K, N], c: Out[f32, M, N], totals: InOut[f32, M]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc, squares = tile.zeros((m, n), f32), tile.zeros((m, 1), f32)
        for k in tile.blocks(K):
            x = a[m, k]
            acc = tile.dot(x, b[k, n], acc)
            squares += tile.sum(x * x, axis=1, keepdims=True)
        c[m, n] = acc + squares
        tile.atomic_add(totals, (m,), tile.sum(acc, axis=1))


@tile.kernel
def chained(q: In[H, M, D], k: In[H, N, D], v: In[H, N, D], o: Out[f32, M, D]):
    for m in tile.grid(tile.blocks(M)):
        queries, acc = q[m, :], tile.zeros((m, D), f32)
        for n in tile.blocks(max(m.start - 50, 0), N):
            near = m.index[:, None] - 50 <= n.index[None, :]
            weights = tile.where(near, tile.clip(queries @ k[n, :].T, -3, 3), 0)
            acc = tile.dot(weights.astype(v.dtype), v[n, :], acc)
        o[m, :] = acc


@tile.kernel
def gradients(q: In[H, M, D], k: In[H, N, D], dq: InOut[f32, M, D], dk: Out[f32, N, D]):
    for n in tile.grid(tile.blocks(N)):
        keys, acc = k[n, :], tile.zeros((n, D), f32)
        for m in tile.blocks(M):
            queries = q[m, :]
            weights = tile.clip(queries @ keys.T, -2, 2).astype(q.dtype)
            acc = tile.dot(weights.T, queries, acc)
            tile.atomic_add(dq, (m, slice(None)), weights @ keys)
        dk[n, :] = acc


HALVES, ALL = (f16, bf16), (f16, bf16, f8e4m3, i8, f32)
# Each kernel's dtypes, its arrays as a dtype if it is fixed and a shape, and its loop variables.
FORMS = {
    "plain": (plain, ALL, {"a": "MK", "b": "KN"}, "mnk"),
    "part_of_the_sum": (part_of_the_sum, ALL, {"a": "MK", "b": "KN"}, "mnk"),
    "triangular": (triangular, HALVES, {"a": "MK", "b": "KN", "c": (f32, "MN")}, "mnk"),
    "two_sums": (two_sums, HALVES, {"a": "MK", "b": "KN", "w": "NK"}, "mnk"),
    "computed_factors": (computed_factors, HALVES, {"a": "MK", "b": (i8, "KN"), "s": "N"}, "mnk"),
    "gathered": (gathered, ALL, {"a": "MK", "b": "KN", "rows": (i32, "M")}, "mnk"),
    "skipping": (skipping, HALVES, {"a": "MK", "b": "KN", "flags": (i32, "K")}, "mn"),
    "summed_rows": (summed_rows, HALVES, {"a": "MK", "b": "KN", "totals": (f32, "M")}, "mnk"),
    "chained": (chained, HALVES, {"q": "MD", "k": "ND", "v": "ND"}, "mn"),
    "gradients": (gradients, HALVES, {"q": "MD", "k": "ND", "dq": (f32, "MD")}, "mn"),
}
SIZES = {
    "M": (1, 16, 70, 128, 208, 300),
    "N": (8, 33, 64, 144, 272),
    "K": (0, 16, 40, 160, 208, 320),
    "D": (16, 40, 64, 80, 128),
}
PINS = {
    "m": (16, 64, 80, 128),
    "n": (24, 64, 96, 128),
    "k": (16, 32, 48, 64),
    "stages": (1, 2, 3),
    "warps": (4, 8),
    "splits": (2, 3),
}
OPTIONS = [name for name in PINS if len(name) > 1]


def placed(values, dtype, chance):
    """A view of `values` with other strides. Whatever lies around a float's is NaN."""
    if transposed := chance.random() < 0.4:
        values = values.T
    width = values.shape[-1]
    start, pitch = chance.choice([(0, 0), (0, 0), (0, 0), (16, 32 - width % 16), (1, 3)])
    whole = np.full(
        (*values.shape[:-1], width + pitch), np.nan if dtype.is_float else 99, dtype.numpy
    )
    view = whole[..., start : start + width]
    view[...] = values
    return view.T if transposed else view


def check(form, seed, on):
    kernel, dtypes, arrays, loops = FORMS[form]
    chance, numbers = random.Random(f"{form} {seed}"), np.random.default_rng(seed)
    dtype, sizes = chance.choice(dtypes), {dim: chance.choice(SIZES[dim]) for dim in SIZES}
    pins = {x: chance.choice(PINS[x]) for x in (*loops, *OPTIONS) if chance.random() < 0.4}
    given = {}
    for name, spec in arrays.items():
        own, dims = (dtype, spec) if isinstance(spec, str) else spec
        values = numbers.integers(-2, 3, [sizes[dim] for dim in dims]).astype(np.float32)
        given[name] = placed(values, own, chance)
    print(dtype, sizes, pins, {name: array.strides for name, array in given.items()})
    copies = {name: array.copy() for name, array in given.items()}
    expected, actual = kernel.on("numpy")(**copies), on(kernel).schedule(**pins)(**given)
    for name, wanted in copies.items():
        np.testing.assert_array_equal(given[name].astype(np.float32), wanted.astype(np.float32))
    np.testing.assert_array_equal(np.asarray(actual, np.float32), np.asarray(expected, np.float32))


def simulated(kernel):
    return kernel.on("sm_90", simulate=True)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.sweep) for n in range(1, 30))]
)
@pytest.mark.parametrize("form", FORMS)
def test_a_product_is_exact_in_the_simulator(form, seed):
    check(form, seed, simulated)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", FORMS)
def test_a_product_is_exact_on_a_gpu(form, seed):
    check(form, seed, lambda kernel: kernel.on("sm_90"))
