from checking.marks import findings

import tiledsl as tile
from tiledsl import DETERMINISTIC, REPRODUCIBLE, In, InOut, Unique, f32, i32

M, N = tile.dims("M N")


@findings(requires=[DETERMINISTIC])
def test_atomics_that_commute_are_allowed(counts: InOut[i32, 1], peak: InOut[f32, 1]):
    for _ in tile.grid(4):
        tile.atomic_add(counts, (0,), 1)
        tile.atomic_max(peak, (0,), 1.0)


@findings(requires=[REPRODUCIBLE])
def test_atomics_that_show_the_order(
    a: InOut[f32, 1], b: InOut[i32, 1], c: InOut[i32, 4], d: InOut[i32, 1]
):
    for i in tile.grid(4):
        tile.atomic_add(a, (0,), 1.0)  # error[effect]
        tile.atomic_exchange(b, (0,), 1)  # error[effect]
        c[i] = tile.atomic_add(d, (0,), 1)  # error[effect]
        tile.atomic_max(d, (0,), 1)  # error[effect]


@findings(requires=[DETERMINISTIC])
def test_a_possible_race_is_an_error(ids: In[i32, M], y: InOut[f32, N]):
    for m in tile.grid(M):
        y[ids[m]] = 0  # error[effect] note[bounds]


@findings(requires=[DETERMINISTIC])
def test_duplicates_in_one_store(ids: In[i32, M], slots: In[Unique[i32], M], y: InOut[f32, N]):
    for _ in tile.grid(1):
        for m in tile.blocks(M):
            y[ids[m]] = 0  # error[effect] note[bounds]
            y[slots[m]] = 0  # note[bounds]
        for n in tile.blocks(N):
            y[n.index // 2] = 0  # error[effect]
            y[n] = 0


@findings(requires=[DETERMINISTIC])
def test_unchecked_is_ruled_out(y: InOut[f32, N]):
    for i in tile.grid(N):
        with tile.unchecked("no need"):
            y[i] = 0  # error[effect]
