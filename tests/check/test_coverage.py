from checking.marks import findings, proofs_of
from programs import accepted, rejected

import tiledsl as tile
from tiledsl import In, Out, f32, i32

B, K, M, N = tile.dims("B K M N")


def test_the_witness_names_an_element():
    (error,) = proofs_of(rejected.skips_the_tail).diagnostics
    assert (error.message, error.detail) == ("y[0] is never written", "with N=1")


def test_outputs_that_are_not_proved_covered_are_listed():
    assert proofs_of(accepted.grouped_linear).uncovered == ("y",)
    assert proofs_of(accepted.linear).uncovered == ()


@findings()
def test_an_output_that_is_never_named(y: Out[f32, ()], z: Out[f32, ()]):  # error[coverage]
    for _ in tile.grid(1):
        y[()] = 0


@findings()
def test_a_store_in_a_loop_that_may_be_empty(x: In[f32, K], y: Out[f32, N]):  # error[coverage]
    for n in tile.grid(tile.blocks(N)):
        for k in range(K):
            y[n] = x[k]


@findings(where=[K >= 1])
def test_a_store_on_the_first_or_last_turn(x: In[f32, K], y: Out[f32, N], z: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        for k in tile.blocks(K):
            if k.number == 0:
                y[n] = tile.sum(x[k])
            else:
                y[n] += tile.sum(x[k])
            if k.stop == K:
                z[n] = y[n]


@findings()
def test_several_stores_share_the_work(x: In[f32, M], y: Out[f32, M + N], z: Out[f32, 2 * M]):
    for m in tile.grid(tile.blocks(M)):
        y[m] = x[m]
        z[m.start * 2 : m.stop * 2 : 2] = x[m]
        z[m.index * 2 + 1] = x[m]
    for n in tile.grid(tile.blocks(N)):
        y[n + M] = 0


@findings()
def test_both_arms_of_a_loaded_branch(flags: In[i32, N], y: Out[f32, N]):
    for i in tile.grid(N):
        if flags[i] > 0:
            y[i] = 1
        else:
            y[i] = 0


@findings()
def test_one_arm_of_a_loaded_branch(flags: In[i32, N], y: Out[f32, N]):  # note[coverage]
    for i in tile.grid(N):
        if flags[i] > 0:
            y[i] = 1


@findings()
def test_a_gap_beside_a_scatter(ids: In[i32, M], y: Out[f32, M, N + 1]):  # error[coverage]
    for m, n in tile.grid(M, tile.blocks(N)):
        with tile.unchecked("the ids differ"):
            y[ids[m], n] = 0  # note[bounds]


@findings()
def test_one_program_number_for_several_axes(y: Out[f32, M, N], z: Out[f32, B, M, N]):
    for p in tile.grid(M * N):
        y[p // N, p % N] = 0
    for p, n in tile.grid(B * M, tile.blocks(N)):
        z[p // M, p % M, n] = 0


@findings()
def test_reversed_rotated_and_flattened(x: Out[f32, N], y: Out[f32, N], z: Out[f32, M * N]):
    for n in tile.grid(tile.blocks(N)):
        x[N - 1 - n.index] = 0
    for i in tile.grid(N):
        y[(i + 1) % N] = 0
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        z[m.index[:, None] * N + n.index[None, :]] = 0


@findings()
def test_two_triangles(y: Out[f32, N, N]):
    for i in tile.grid(N):
        for j in range(i + 1):
            y[i, j] = 1
            y[j, i] = 1


@findings()
def test_a_missing_diagonal(y: Out[f32, N, N]):  # error[coverage]
    for i in tile.grid(N):
        for j in range(i):
            y[i, j] = 1
            y[j, i] = 1


@findings()
def test_an_out_has_no_first_value(x: In[f32, N], y: Out[f32, N], z: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] += x[n]  # error[coverage]
        tile.atomic_add(z, (n,), x[n])  # error[coverage]


@findings()
def test_an_earlier_grid_gives_it_one(ids: In[i32, M], counts: Out[i32, N]):
    for n in tile.grid(tile.blocks(N)):
        counts[n] = 0
    for m in tile.grid(tile.blocks(M)):
        tile.atomic_add(counts, (ids[m],), 1)  # note[bounds]


@findings(where=[N >= 1])
def test_a_recurrence_reads_earlier_turns(x: In[f32, M, N], y: Out[f32, M, N]):
    for m in tile.grid(tile.blocks(M)):
        y[m, 0] = x[m, 0]
        for t in range(1, N):
            y[m, t] = y[m, t - 1] + x[m, t]


@findings(where=[N >= 1])
def test_a_recurrence_that_looks_ahead(y: Out[f32, N]):
    for _ in tile.grid(1):
        y[N - 1] = 0
        for t in range(N - 1):
            y[t] = y[t + 1]  # error[coverage]


@findings(where=[N >= 1])
def test_what_other_programs_wrote_is_not_refuted(y: Out[f32, N], z: Out[f32, N]):
    for i in tile.grid(N):
        y[i] = 0
        with tile.unchecked("any value will do"):
            z[i] = y[0]  # note[coverage]


@findings()
def test_a_guess_may_settle_a_choice(x: In[i32, N], y: Out[i32, N]):  # note[coverage]
    for _ in tile.grid(1):
        place = 0
        for n in tile.blocks(N):
            kept = x[n] > 0
            tile.store(y, (place + tile.cumsum(kept) - 1,), x[n], where=kept)  # note[bounds]
            place += tile.sum(kept)


def test_only_scratch_whose_zeros_are_never_read_goes_without_them():
    @tile.kernel
    def staged(x: In[f32, N], y: Out[f32, N]):
        whole = tile.scratch((N,), f32)
        shifted = tile.scratch((N + 1,), f32)
        sums = tile.scratch((N,), f32)
        counts = tile.scratch((N,), f32)
        for n in tile.grid(N):
            whole[n] = x[n]
            shifted[n + 1] = x[n]
            sums[n] += x[n]
            tile.atomic_add(counts, (n,), 1.0)
        for turn in range(2):
            anew = tile.scratch((N,), f32)
            for n in tile.grid(N):
                if turn == 0:
                    anew[n] = x[n]
                y[n] = whole[N - 1 - n] + shifted[n] + sums[n] + counts[n] + anew[n]

    assert proofs_of(staged).overwritten == ("whole",)
