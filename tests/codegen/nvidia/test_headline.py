"""The four kernels that the compiler is judged by first: right everywhere, and lean on Hopper."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from programs.accepted import attention, linear, softmax
from ptxas import assemble

import tiledsl as tile
from tiledsl import WGMMA, In, Out, bf16, f16, f32

M, N, K = tile.dims("M N K")


@tile.kernel(requires=[WGMMA])
def matmul(a: In[bf16, M, K], b: In[bf16, K, N], c: Out[bf16, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc


@dataclass(frozen=True)
class Place:
    target: str
    simulate: bool = False
    examples: int = 3

    def __call__(self, kernel, **pins):
        return kernel.on(self.target, simulate=self.simulate).schedule(**pins)

    def draw(self, check, **strategies):
        """Every new class of sizes is a compilation, so a failure is not shrunk."""
        options = settings(
            max_examples=self.examples,
            phases=[Phase.generate],
            derandomize=True,
            database=None,
            deadline=None,
        )
        options(given(**strategies)(check))()


CPU = pytest.param(Place("cpu"), id="cpu")
SIMULATED = pytest.param(Place("sm_90", simulate=True), id="simulated")
GPU = pytest.param(Place("sm_90"), id="gpu", marks=pytest.mark.gpu)
SWEEP = pytest.param(Place("sm_90", True, examples=40), id="sweep", marks=pytest.mark.sweep)
on_hopper = pytest.mark.parametrize("place", [SIMULATED, GPU, SWEEP])
everywhere = pytest.mark.parametrize("place", [CPU, SIMULATED, GPU, SWEEP])
pinned = pytest.mark.parametrize("place", [SIMULATED, GPU])
each_dtype = pytest.mark.parametrize("dtype", [f16, bf16, f32], ids=repr)


def lengths(most):
    """Rows that 8 divides can go through TMA, and the others cannot."""
    eighths = st.integers(1, most // 8).map(lambda n: 8 * n)
    return st.one_of(eighths, st.integers(1, most))


def normal(dtype, *shapes):
    rng = np.random.default_rng([n for shape in shapes for n in shape])
    return [rng.standard_normal(shape, np.float32).astype(dtype.numpy) for shape in shapes]


def wide(*arrays):
    return [array.astype(np.float64) for array in arrays]


def assert_rounded(actual, exact, slack):
    """`actual` is within `slack` of `exact`, before it was rounded to its dtype."""
    limits = ml_dtypes.finfo(actual.dtype)
    bound = float(limits.eps) * np.abs(exact) + float(limits.smallest_subnormal) + slack
    assert actual.shape == exact.shape
    np.testing.assert_array_less(np.abs(actual.astype(np.float64) - exact), bound, strict=True)


def exact_softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def check_matmul(kernel, m, n, k):
    arrays = normal(bf16, (m, k), (k, n))
    a, b = wide(*arrays)
    assert_rounded(kernel(*arrays), a @ b, 2**-20 * np.abs(a) @ np.abs(b))


def check_linear(kernel, dtype, m, n, k):
    arrays = normal(dtype, (m, k), (n, k), (n,))
    x, w, bias = wide(*arrays)
    y = x @ w.T + bias
    exact = 0.5 * y * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
    slack = 2**-20 * (np.abs(x) @ np.abs(w.T) + np.abs(bias))
    assert_rounded(kernel(*arrays[:2], bias=arrays[2]), exact, slack)


def check_attention(kernel, dtype, length, head, causal, groups=1):
    arrays = normal(dtype, (1, 2, length, head), *[(1, groups, length, head)] * 2)
    q, k, v = wide(*arrays)
    scores = q @ k.swapaxes(2, 3) * head**-0.5
    weights = exact_softmax(np.where(np.tri(length, dtype=bool) | (not causal), scores, -np.inf))
    # The kernel rounds its weights to the dtype of `v`.
    slack = (float(ml_dtypes.finfo(dtype.numpy).eps) + 2**-18) * weights @ np.abs(v)
    assert_rounded(kernel(*arrays, scale=head**-0.5, causal=causal), weights @ v, slack)


@on_hopper
def test_matmul_agrees_with_numpy(place):
    def check(m, n, k):
        check_matmul(place(matmul), m, n, k)

    place.draw(check, m=lengths(400), n=lengths(400), k=lengths(300))


@everywhere
@each_dtype
def test_linear_agrees_with_numpy(place, dtype):
    def check(m, n, k):
        check_linear(place(linear), dtype, m, n, k)

    place.draw(check, m=lengths(200), n=lengths(200), k=lengths(150))


@everywhere
@each_dtype
def test_softmax_agrees_with_numpy(place, dtype):
    def check(m, n):
        (x,) = normal(dtype, (m, n))
        exact = exact_softmax(*wide(x))
        assert_rounded(place(softmax)(x), exact, 2**-18 * exact)

    place.draw(check, m=lengths(70), n=lengths(3000))


@everywhere
@each_dtype
def test_attention_agrees_with_numpy(place, dtype):
    def check(length, head, causal, groups):
        check_attention(place(attention), dtype, length, head, causal, groups)

    heads = st.sampled_from([64, 128, 80, 96, 20])
    # f32 has no matrix unit, and its multiply-adds are slow to simulate.
    length = lengths(100 if dtype is f32 else 300)
    place.draw(check, length=length, head=heads, causal=st.booleans(), groups=st.integers(1, 2))


@pinned
@pytest.mark.parametrize(
    ("m", "n", "k"), [(192, 80, 96), (128, 176, 80), (80, 96, 176), (96, 192, 64)]
)
def test_matmul_takes_blocks_that_are_no_power_of_two(place, m, n, k):
    check_matmul(place(matmul, m=m, n=n, k=k), 2 * m + 9, 2 * n + 8, 3 * k + 24)


@pinned
@pytest.mark.parametrize(
    ("m", "n", "head", "dtype", "causal"),
    [
        (128, 176, 128, bf16, False),
        (192, 128, 64, f16, True),
        (128, 80, 96, bf16, True),
        (192, 96, 80, f16, False),
    ],
)
def test_attention_takes_blocks_and_heads_that_are_no_power_of_two(
    place, m, n, head, dtype, causal
):
    check_attention(place(attention, m=m, n=n), dtype, 2 * m + 21, head, causal)


def unwritten(dtype, *shapes):
    """Arrays that cost nothing, since their pages are never touched."""
    return [np.empty(shape, dtype.numpy) for shape in shapes]


def lean_ptx(kernel, *arrays, **options):
    ptx = kernel.compile("sm_90", *arrays, **options).asm
    assembled = assemble(ptx)
    assert (assembled.spill_bytes, assembled.warnings) == (0, ())
    return ptx


def assert_pipelined(ptx):
    assert "wgmma.mma_async" in ptx
    assert "cp.async.bulk.tensor" in ptx


@pytest.mark.parametrize(("m", "n", "k"), [(2048, 2048, 2048), (4096, 14336, 4096)])
def test_a_large_matmul_neither_spills_nor_serializes(m, n, k):
    assert_pipelined(lean_ptx(matmul, *unwritten(bf16, (m, k), (k, n))))


def test_a_large_linear_neither_spills_nor_serializes():
    x, w, bias = unwritten(f16, (8192, 768), (3072, 768), (3072,))
    assert_pipelined(lean_ptx(linear, x, w, bias=bias))


@pytest.mark.parametrize("n", [768, 4096, 16384])
def test_a_large_softmax_does_not_spill_and_moves_whole_vectors(n):
    assert "ld.global.nc.v4" in lean_ptx(softmax, *unwritten(bf16, (2**27 // n, n)))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("head", [64, 128])
def test_a_large_attention_neither_spills_nor_serializes(head, causal):
    arrays = unwritten(bf16, *[(4, 2048 // head, 4096, head)] * 3)
    assert_pipelined(lean_ptx(attention, *arrays, scale=head**-0.5, causal=causal))
