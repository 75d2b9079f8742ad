from checking.marks import findings, proofs_of

import tiledsl as tile
from tiledsl import In, InOut, Out, Sorted, Unique, f32, i32, i64, u8

B, G, H, M, N, P = tile.dims("B G H M N P")


@findings()
def test_a_shifted_span_leaves_the_array(x: In[f32, N], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        left = x[n - 1]  # error[bounds]
        y[n] = left + x[n + 1]  # error[bounds]


def test_the_witness_is_the_smallest_and_in_the_users_names():
    first, second = proofs_of(test_a_shifted_span_leaves_the_array.kernel).diagnostics
    assert first.witness == {"N": 1, "n.size": 1, "loop variables": "n=0:1"}
    assert first.detail == "with N=1: at n=0:1, index -1 is negative, and does not wrap"
    assert second.detail == "with N=1: at n=0:1, index 1 is past the length 1"


@findings(where=[N <= P])
def test_where_is_assumed(x: In[f32, P], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[n]


@findings(where=["0 <= shift <= P - N"])
def test_where_may_name_scalars(x: In[f32, P], y: Out[f32, N], shift: int):
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[n + shift]


@findings()
def test_scalars_are_part_of_a_witness(x: In[f32, 8], y: Out[f32, ()], i: int, j: u8):
    for _ in tile.grid(1):
        y[()] = x[i]  # error[bounds]
        y[()] = x[j]  # error[bounds]
        y[()] = x[j % 8] + x[j & 7] + x[j >> 5]


@findings()
def test_branches_and_masks_count(x: In[f32, N], y: InOut[f32, N]):
    for i in tile.grid(tile.cdiv(N, 8)):
        at = i * 8 + tile.arange(8)
        first = x[i * 8 + 1] if i * 8 + 1 < N else 0.0
        tile.store(y, (at,), tile.load(x, (at,), fill=0) + first, where=at < N)


@findings(where=[G >= 1, H % G == 0])
def test_products_and_quotients_of_dims(x: In[f32, G], flat: In[f32, B * H], y: Out[f32, B, H]):
    for b, h in tile.grid(B, H):
        y[b, h] = x[h // (H // G)] + flat[b * H + h] + x[h % G]


@findings()
def test_a_gather_is_guarded(ids: In[i32, M], x: In[f32, N], y: Out[f32, M]):
    for m in tile.grid(tile.blocks(M)):
        y[m] = x[ids[m]]  # note[bounds]


@findings(where=[N >= 1])
def test_a_gather_that_is_clamped_or_tested_needs_no_guard(
    ids: In[i64, M], codes: In[u8, M], table: In[f32, 256], x: In[f32, N], y: Out[f32, M]
):
    for m in tile.grid(M):
        y[m] = x[tile.clip(ids[m], 0, N - 1)] + table[codes[m]] + x[ids[m] % N]
        if 0 <= ids[m] < N:
            y[m] = x[ids[m]]


@findings()
def test_two_loads_of_an_array_that_is_written_may_differ(ids: InOut[i32, M], x: InOut[f32, M, N]):
    for m in tile.grid(M):
        if 0 <= ids[m] < N:
            ids[m] = -1
            x[m, ids[m]] = 0  # note[bounds]


@findings()
def test_a_fault_behind_a_loaded_flag_is_not_refuted(flag: In[i32, ()], x: InOut[f32, N]):
    for _ in tile.grid(1):
        if flag[()] > 0:
            x[N] = 0  # note[bounds]


@findings()
def test_a_gather_does_not_hide_a_fault_on_another_axis(
    ids: In[i32, M], x: In[f32, B, N], y: Out[f32, M, N]
):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        y[m, n] = x[ids[m], n + 1]  # error[bounds]


@findings()
def test_an_assert_is_never_assumed(ids: In[i32, M], x: In[f32, N], y: Out[f32, M]):
    for m in tile.grid(M):
        i = ids[m]
        assert 0 <= i < N
        y[m] = x[i]  # note[bounds]


@findings()
def test_no_promise_drops_a_guard(
    ends: In[Sorted[i32], 3], slots: In[Unique[i32], 2], x: InOut[f32, N], y: InOut[f32, 1]
):
    for _ in tile.grid(1):
        with tile.unchecked("it waives races only"):
            if ends[0] >= 0 and ends[2] < N:
                x[ends[1]] = 0  # note[bounds]
            if slots[0] == 1 and 0 <= slots[1] <= 1:
                y[slots[1]] = 0  # note[bounds]


@findings()
def test_arithmetic_that_may_wrap_keeps_its_guard(x: InOut[f32, N], y: InOut[f32, N], i: int):
    for _ in tile.grid(1):
        if i >= 0 and i + 5 < N:
            x[i + 5] = 0  # note[bounds]
        if 0 <= i < N - 5:
            x[i + 5] = 0
        for n in tile.blocks(N):
            y[n] = x[n.index.astype(i32)]  # note[bounds]


@findings()
def test_a_counter_in_a_while_loop(x: In[f32, N], y: Out[f32, N]):
    for _ in tile.grid(1):
        i = 0
        while i < N:
            y[i] = x[i]
            i += 1


@findings()
def test_a_counter_that_runs_one_too_far(x: InOut[f32, N]):
    for _ in tile.grid(1):
        i = 0
        while i <= N:
            x[i] = 0  # error[bounds]
            i += 2


@findings()
def test_a_carried_tile_of_offsets(x: In[f32, 4 * N], y: Out[f32, 4 * N]):
    for _ in tile.grid(1):
        offsets = tile.arange(4).astype(i64)
        for _turn in range(N):
            y[offsets] = x[offsets]
            offsets += 4


@findings(where=[N >= 1])
def test_a_break_protects_the_next_turn(x: InOut[f32, N]):
    for _ in tile.grid(1):
        for i in range(100):
            x[i] = 0
            if i + 1 >= N:
                break


@findings()
def test_steps_of_either_sign(x: InOut[f32, N], step: int):
    for _ in tile.grid(1):
        for i in range(N - 1, -1, -3):
            x[i] = 0
        for j in range(0, N, step):
            x[j] = 0
        for k in range(N, 0, step):
            x[k] = 0  # error[bounds]


@findings()
def test_extents_must_be_proved_equal(x: In[f32, N], y: Out[f32, P]):
    for _ in tile.grid(1):
        y[:] = x[:]  # error[shape]
