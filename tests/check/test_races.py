from dataclasses import replace

import pytest
from checking.marks import findings, proofs_of
from programs import accepted, rejected

import tiledsl as tile
from tiledsl import In, InOut, Out, Sorted, Unique, capability, check, f32, frontend, i32

B, M, N = tile.dims("B M N")


def test_the_message_for_split_k():
    (race,) = proofs_of(rejected.split_k).diagnostics
    assert race.message == "two programs write c[0, 0]"
    assert race.detail == (
        "with M=1, K=65, N=1: the program with k=0:64 and the program with k=64:65"
    )
    assert race.help == "loop over k inside the grid, or use tile.atomic_add"


@findings()
def test_equal_values_still_race(y: InOut[f32, 1]):
    for _ in tile.grid(2):
        y[0] = 1  # error[race]


@findings()
def test_one_program_may_write_alone(x: InOut[f32, N], y: InOut[f32, 1]):
    for n in tile.grid(tile.blocks(N)):
        x[n] = 0
        if n.start == 0:
            y[0] = 1


@findings()
def test_atomics_race_only_with_plain_accesses(x: InOut[f32, N], y: InOut[f32, 2]):
    for i in tile.grid(N):
        tile.atomic_add(y, (0,), 1.0)
        tile.atomic_max(y, (0,), 1.0)
        tile.atomic_add(y, (1,), 1.0)  # error[race]
        x[i] = y[1]


@findings()
def test_grids_are_ordered(x: InOut[f32, N], y: InOut[f32, N]):
    for _ in range(3):
        for i in tile.grid(N):
            y[i] = x[N - 1 - i]
        for i in tile.grid(N):
            x[i] = y[N - 1 - i]


@findings()
def test_interleaved_and_flattened_indices(x: InOut[f32, 2 * N], y: InOut[f32, M * N]):
    for i in tile.grid(N):
        x[2 * i] = x[2 * (N - 1 - i) + 1]
    for m, n in tile.grid(M, tile.blocks(N)):
        y[n + m * N] = 0
    for m, n in tile.grid(M, tile.blocks(N)):
        y[n + m * (N - 1)] = 0  # error[race]


@findings()
def test_a_strided_loop_over_programs(y: Out[f32, N]):
    for p in tile.grid(132):
        i = p
        while i < N:
            y[i] = 0
            i += 132


@findings()
def test_the_proof_is_for_every_block_size(y: InOut[f32, 64 * N]):
    for n in tile.grid(tile.blocks(N)):
        y[n.number * 64 : n.number * 64 + 64] = 0
    for n in tile.grid(tile.blocks(N)):
        y[n.start // 64] = 0  # error[race]
    for n in tile.grid(tile.blocks(N, size=64)):
        y[n.start // 64] = 0


@findings()
def test_a_scatter_may_race(ids: In[i32, M], y: InOut[f32, N]):
    for m in tile.grid(tile.blocks(M)):
        y[ids[m]] = 0  # warning[race] note[bounds]


@findings()
def test_segments_may_overlap(offsets: In[i32, B + 1], y: InOut[f32, N]):
    for b in tile.grid(B):
        for n in tile.grid(tile.blocks(offsets[b], offsets[b + 1])):
            y[n] = 0  # warning[race] note[bounds]


@pytest.mark.parametrize(
    ("test", "advice", "useless"),
    [
        (test_a_scatter_may_race, "declare ids as Unique[i32]", "Sorted"),
        (test_segments_may_overlap, "declare offsets as Sorted[i32]", "Unique"),
    ],
)
def test_the_warning_names_the_refinement_that_settles_it(test, advice, useless):
    (warning,) = (d for d in proofs_of(test.kernel).diagnostics if d.code == "race")
    assert advice in warning.help
    assert useless not in warning.help


@findings()
def test_a_refinement_settles_only_what_it_promises(
    slots: In[Unique[i32], M], ends: In[Sorted[i32], M], y: InOut[f32, N]
):
    for m in tile.grid(M):
        y[slots[m]] = 0  # note[bounds]
    for m in tile.grid(M):
        y[slots[m] + 1] = 0  # warning[race] note[bounds]
    for m in tile.grid(M):
        y[slots[m] // 2] = 0  # warning[race] note[bounds]
    for m in tile.grid(M):
        y[ends[m]] = 0  # warning[race] note[bounds]


@findings()
def test_a_load_past_a_sorted_array_reads_zero(offsets: In[Sorted[i32], B], y: InOut[f32, N]):
    for b in tile.grid(B):
        for n in tile.blocks(tile.load(offsets, (b - 2,), fill=0), offsets[b]):
            y[n] = 0  # warning[race] note[bounds]


@findings()
def test_inner_programs_share_what_their_outer_program_computed(
    counts: In[i32, B, 8], y: InOut[f32, B, N]
):
    for b in tile.grid(B):
        for n in tile.grid(tile.blocks(tile.sum(counts[b, :]), N)):
            y[b, n] = 0  # note[bounds]


@findings(where=[N >= 1])
def test_a_load_before_an_inner_grid_belongs_to_each_of_its_programs(x: InOut[f32, B, N]):
    for b in tile.grid(B):
        pivot = x[b, 0]
        for n in tile.grid(tile.blocks(N)):
            x[b, n] /= pivot  # error[race]


@findings()
def test_unchecked_waives_races_in_its_block_alone(x: InOut[f32, 1], y: InOut[f32, 1]):
    for _ in tile.grid(2):
        with tile.unchecked("all write the same"):
            x[0] = 1
        y[0] = 1  # error[race]


def test_a_waiver_is_listed():
    (waiver,) = proofs_of(test_unchecked_waives_races_in_its_block_alone.kernel).waivers
    assert waiver.reason == "all write the same"


@findings()
def test_one_bad_store_among_many_is_found(y: InOut[f32, 12 * N]):
    for i in tile.grid(N):
        for j in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10):
            y[i + j * N] = 0
        y[i // 2 + 11 * N] = 0  # error[race]


@tile.kernel
def gather(ids: In[i32, N], x: In[f32, N], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[ids[n]]


@pytest.mark.parametrize(
    ("kernel", "aliases", "safe"),
    [
        (accepted.add, {"z": "x"}, True),
        (accepted.add, {"y": "x", "z": "x"}, True),
        (accepted.softmax, {"y": "x"}, True),
        (accepted.attention, {"o": "q"}, True),
        (accepted.attention, {"o": "k"}, False),
        (accepted.blur, {"y": "x"}, False),
        (accepted.linear, {"y": "x"}, False),
        (gather, {"y": "x"}, False),
    ],
)
def test_an_output_may_be_an_input_only_where_that_is_proved_safe(kernel, aliases, safe):
    binding = replace(kernel.definition.default_bindings()[0], aliases=aliases)
    proofs = check.prove(
        frontend.translate(kernel.definition, binding, capability.load_target("sm_80"))
    )
    assert [d.code for d in proofs.diagnostics if d.severity == "error"] == ["race"] * (not safe)
