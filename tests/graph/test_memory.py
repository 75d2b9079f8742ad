import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from tiledsl.graph.memory import place


def test_a_chain_needs_room_for_two_links():
    steps = [[n, n + 1] for n in range(50)]
    assert place(steps, dict.fromkeys(range(51), 1024))[1] == 2048


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.lists(st.integers(0, 7))), st.lists(st.integers(1, 999), min_size=8, max_size=8))
def test_buffers_that_live_together_never_overlap(steps, sizes):
    offsets, total = place(steps, dict(enumerate(sizes)))
    for step in range(len(steps)):
        live = set().union(*steps[: step + 1]) & set().union(*steps[step:])
        spans = sorted((offsets[n], offsets[n] + sizes[n]) for n in live)
        assert all(a[1] <= b[0] for a, b in itertools.pairwise([*spans, (total,)]))
