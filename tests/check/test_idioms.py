"""Correct kernels in the styles that people bring with them, which must raise no false alarm."""

from checking.marks import findings, proofs_of

import tiledsl as tile
from tiledsl import In, InOut, Out, Sorted, Unique, f16, f32, i32, i64

B, C, D, E, H, K, M, N, P, S, V, W = tile.dims("B C D E H K M N P S V W")


@findings()
def test_one_program_number_for_both_axes(a: In[f16, M, K], b: In[f16, K, N], c: Out[f16, M, N]):
    gm, gn = tile.cdiv(M, 128), tile.cdiv(N, 128)
    for p in tile.grid(gm * gn):
        pm, pn = p // gn, p % gn
        for m in tile.blocks(pm * 128, min(pm * 128 + 128, M)):
            for n in tile.blocks(pn * 128, min(pn * 128 + 128, N)):
                c[m, n] = 0


@findings()
def test_masks_written_by_hand(x: In[f32, M, N], y: Out[f32, M, N]):
    for i, j in tile.grid(tile.cdiv(M, 32), tile.cdiv(N, 64)):
        r = i * 32 + tile.arange(32)[:, None]
        c = j * 64 + tile.arange(64)[None, :]
        tile.store(y, (r, c), tile.load(x, (r, c), fill=0), where=(r < M) & (c < N))


@findings(where=[P >= 1])
def test_equal_shares(x: In[f32, N], y: Out[f32, N], w: In[f32, P]):
    share = tile.cdiv(N, P)
    for p in tile.grid(P):
        for n in tile.blocks(p * share, min((p + 1) * share, N)):
            y[n] = x[n]


@findings(where=["programs >= 1"])
def test_persistent_programs(x: In[f32, N], y: Out[f32, N], programs: int):
    for p in tile.grid(programs):
        for t in range(p, N, programs):
            y[t] = x[t]


@findings()
def test_digits_of_a_channel(x: In[f32, 4 * C, H, W], y: Out[f32, C, 2 * H, 2 * W]):
    for c, h, w in tile.grid(4 * C, H, tile.blocks(W)):
        y[c // 4, 2 * h + c % 4 // 2, 2 * w.index + c % 2] = x[c, h, w]


@findings()
def test_a_transpose_in_place(x: InOut[f32, N, N]):
    for m, n in tile.grid(tile.blocks(N, size=32), tile.blocks(N, size=32)):
        if m.start <= n.start:
            a, b = x[m, n], x[n, m]
            x[m, n] = b.T
            x[n, m] = a.T


@findings()
def test_a_tree_of_doubling_steps(x: InOut[f32, N]):
    step = 1
    while step < N:
        for i in tile.grid(tile.cdiv(N, 2 * step)):
            if 2 * step * i + step < N:
                x[2 * step * i] += x[2 * step * i + step]
        step *= 2


@findings(where=[N >= 1])
def test_a_wavefront(x: InOut[f32, N, N]):
    for d in range(2, 2 * N - 1):
        for i in tile.grid(tile.blocks(max(1, d - N + 1), min(d, N))):
            x[i.index, d - i.index] = x[i.index - 1, d - i.index] + x[i.index, d - i.index - 1]


@findings()
def test_elimination(a: InOut[f32, N, N]):
    for k in range(N):
        for i in tile.grid(tile.blocks(k + 1, N)):
            a[i, k] /= a[k, k]
        for i, j in tile.grid(tile.blocks(k + 1, N), tile.blocks(k + 1, N)):
            a[i, j] -= a[i, k][:, None] * a[k, j][None, :]


@findings()
def test_substitution(lower: In[f32, B, N, N], b: In[f32, B, N], x: Out[f32, B, N]):
    for p in tile.grid(B):
        for i in range(N):
            acc = b[p, i]
            for j in tile.blocks(i):
                acc -= tile.sum(lower[p, i, j] * x[p, j])
            x[p, i] = acc / lower[p, i, i]


@findings()
def test_a_binary_search(edges: In[f32, K], x: In[f32, N], y: Out[i64, N]):
    for i in tile.grid(N):
        lo, hi = 0, K
        while lo < hi:
            mid = (lo + hi) // 2
            if edges[mid] < x[i]:
                lo = mid + 1
            else:
                hi = mid
        y[i] = lo


@findings()
def test_red_and_black_cells(x: InOut[f32, N, N]):
    for c in range(2):
        for i, j in tile.grid(range(1, N - 1), range(1, N - 1)):
            if (i + j) % 2 == c:
                x[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]


@findings()
def test_a_paged_cache(slots: In[Unique[i64], M], k: In[f16, M, D], cache: InOut[f16, P, 16, D]):
    for m in tile.grid(tile.blocks(M)):
        s = slots[m]
        cache[s // 16, s % 16, :] = k[m, :]  # note[bounds]


@findings()
def test_segments_by_their_lengths(offs: In[Sorted[i64], E + 1], y: InOut[f16, M, D]):
    for e in tile.grid(E):
        lo = offs[e]
        n = offs[e + 1] - lo
        for m in tile.grid(tile.blocks(n)):
            y[m + lo, :] = 0  # note[bounds]


@findings()
def test_a_product_of_narrow_indices_may_wrap(
    ids: In[Unique[i32], M], y: InOut[f16, V * D], w: In[f16, V, D]
):
    for m, d in tile.grid(M, tile.blocks(D)):
        y[d + ids[m] * D] = 0  # warning[race] note[bounds]


def test_that_warning_says_what_to_widen():
    _, warning = proofs_of(test_a_product_of_narrow_indices_may_wrap.kernel).diagnostics
    assert "wraps" in warning.detail
    assert "astype(i64)" in warning.help


@findings()
def test_bit_masks(x: InOut[f32, 2 * N], y: InOut[f32, 8 * N]):
    for n in tile.grid(tile.blocks(2 * N)):
        x[n.index ^ 1] = 0
    for i in tile.grid(8 * N):
        y[(i & ~7) + (i & 6) + (i & 1)] = 0
    for i in tile.grid(8 * N):
        y[i | 4] = 0  # error[race]


@findings()
def test_a_fault_on_the_first_turn_needs_no_closed_form(x: InOut[f32, N], y: Out[f32, N]):
    step = 1
    while step < N:
        for n in tile.grid(tile.blocks(step, N)):
            x[n] += x[n - step]  # error[race]
        step *= 2
    for i in tile.grid(N):
        y[i], gap = 0, 4
        while gap > 0:
            y[i] += x[i + gap]  # error[bounds]
            gap //= 2


@findings()
def test_a_store_among_atomics(x: In[f32, N], y: InOut[f32, 1]):
    for n in tile.grid(tile.blocks(N)):
        if n.number == 0:
            y[0] = 0  # error[race]
        tile.atomic_add(y, (0,), tile.sum(x[n]))


def test_that_error_does_not_advise_the_atomic_that_is_there():
    (error,) = proofs_of(test_a_store_among_atomics.kernel).diagnostics
    assert error.help == "store in one grid loop, and use atomics in the next"
