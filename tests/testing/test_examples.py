import hypothesis
import numpy as np
from programs import accepted

import tiledsl as tile
from tiledsl import In, Out, f32, i32
from tiledsl.testing import strategy

M, N = tile.dims("M N")


def drawn(kernel, count=150, **options):
    calls = []

    @hypothesis.settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy(kernel, **options))
    def collect(arguments):
        calls.append(arguments)

    collect()
    return calls


@tile.func(where=[N % 40 == 7])
def picky(x):
    return x


@tile.kernel(where=["0 <= shift < N", "0.2 < keep < 1"])
def shifted(x: In[f32, N], y: Out[f32, N], shift: int, keep: float):
    for n in tile.grid(tile.blocks(N)):
        y[n] = picky(x[(n.index + shift) % N]) * keep


@tile.kernel
def pick(x: In[f32, M, N], labels: In[i32, M], y: Out[f32, M]):
    for m in tile.grid(tile.blocks(M)):
        chosen = tile.arange(N)[None, :] == labels[m][:, None]
        y[m] = tile.sum(tile.where(chosen, x[m, :], 0), axis=1)


def test_calls_cover_edges_dtypes_ranks_strides_and_special_values():
    xs = [call["x"] for call in drawn(accepted.add, 400)]
    assert {0, 1, 63, 64, 65} <= {x.size for x in xs}
    assert {x.dtype.name for x in xs} == {"float16", "bfloat16", "float32"}
    assert {x.ndim for x in xs} == {0, 1, 2, 3}
    assert {np.sign(stride) for x in xs if x.size for stride in x.strides} == {-1, 0, 1}
    assert {x.ctypes.data % 16 == 0 for x in xs} == {True, False}
    for special in (np.isnan, np.isinf):
        assert any(special(x.astype(np.float32)).any() for x in xs)


def test_sizes_around_a_pinned_block_are_drawn():
    assert any(call["x"].size in (4095, 4097) for call in drawn(accepted.total))


def test_where_holds_for_dims_and_is_not_met_trivially():
    heads = {(call["q"].shape[1], call["k"].shape[1]) for call in drawn(accepted.attention, 80)}
    assert all(g >= 1 and h % g == 0 for h, g in heads)
    assert any(h > g > 1 for h, g in heads)


def test_where_holds_for_scalars_and_for_what_helpers_ask():
    for call in drawn(shifted, 30):
        assert call["x"].size % 40 == 7
        assert 0 <= call["shift"] < call["x"].size
        assert 0.2 < call["keep"] < 1


def test_optional_arguments_come_and_go():
    assert {call["bias"] is None for call in drawn(accepted.linear, 30)} == {True, False}


def test_unique_arrays_keep_their_promise_and_hold_padding():
    calls = drawn(accepted.write_cache, 60)
    for call in calls:
        slots = call["slots"][call["slots"] >= 0]
        assert len(set(slots)) == slots.size
        assert (slots < len(call["cache"])).all()
    assert any((call["slots"] < 0).any() for call in calls)


def test_sorted_offsets_span_the_axis_that_they_index():
    for call in drawn(accepted.segment_cumsum, 60, given={"B": 4}):
        offsets = call["offsets"].tolist()
        assert offsets == sorted(offsets)
        assert (offsets[0], offsets[-1]) == (0, call["x"].size)


def test_labels_that_are_compared_with_positions_stay_among_them():
    for call in drawn(pick, 60):
        assert set(call["labels"].tolist()) <= set(range(call["x"].shape[1]))


def test_the_kernel_accepts_what_is_drawn():
    for call in drawn(accepted.route, 20):
        assert accepted.route.on("numpy")(**call) is call["chosen"]
