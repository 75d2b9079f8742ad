import itertools
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiledsl.codegen.gpu.layouts import coalesced
from tiledsl.ir.layout import Digit, Layout, locate


def holders(layout, shape):
    """How many threads hold each element."""
    positions = (locate(layout.digits, thread, len(shape)) for thread in range(layout.threads))
    sums = (
        tuple(map(sum, zip(p, r, strict=True))) for p in positions for r in layout.registers(shape)
    )
    return Counter(point for point in sums if all(p < n for p, n in zip(point, shape, strict=True)))


def test_layouts_that_place_elements_alike_are_equal():
    assert Layout((Digit(2, 1, 4), Digit(1), Digit(16, 1, 8))) == Layout((Digit(32, 1, 4),))


def test_digits_that_overlap_are_refused():
    with pytest.raises(ValueError, match="overlap"):
        Layout((Digit(4, 0, 1), Digit(8, 0, 2)))


@pytest.mark.parametrize("shape", [(192, 80), (192, 96), (192, 176), (384, 192)])
def test_three_warpgroups_hold_each_element_of_an_odd_accumulator_once(shape):
    layout = Layout((Digit(4, 1, 2), Digit(8, 0, 1), Digit(12, 0, 16)))
    assert holders(layout, shape) == dict.fromkeys(itertools.product(*map(range, shape)), 1)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.integers(1, 24), min_size=1, max_size=3),
    st.sampled_from([1, 4, 8]),
    st.sampled_from([(32, 4), (32, 12), (64, 2), (64, 3)]),
)
def test_a_coalesced_layout_holds_every_element_equally_often(shape, vector, machine):
    warp, warps = machine
    found = holders(coalesced(shape, len(shape) - 1, vector, warp * warps, warp), shape)
    assert set(found) == set(itertools.product(*map(range, shape)))
    assert len(set(found.values())) == 1
