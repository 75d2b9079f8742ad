import functools
import types

import numpy as np
import pytest

import tiledsl as tile
from tiledsl import Out, f32
from tiledsl.runtime.watch import Watch

GAIN = 1
TABLE = {"gains": [1]}
COEFFICIENTS = np.ones(2)
settings = types.ModuleType("settings")
settings.gain = 1


class Defaults:
    gain = 1


class Slotted:
    __slots__ = ("gain",)

    def __init__(self):
        self.gain = 1


config, slotted = Defaults(), Slotted()


@tile.func
def one():
    return GAIN


@tile.func
def two():
    return 2


alias = one


@tile.kernel
def product(y: Out[f32, ()], *, extra=lambda: 1):
    for _ in tile.grid(1):
        attributes = settings.gain * config.gain * slotted.gain
        y[()] = alias() * TABLE["gains"][0] * float(COEFFICIENTS[1]) * attributes * extra()


EDITS = {
    "a global of a helper": lambda patch: patch.setitem(globals(), "GAIN", 2),
    "an alias of a helper": lambda patch: patch.setitem(globals(), "alias", two),
    "an entry of a dict": lambda patch: patch.setitem(TABLE, "gains", [2]),
    "an array": lambda patch: patch.setitem(globals(), "COEFFICIENTS", np.full(2, 2.0)),
    "a module": lambda patch: patch.setattr(settings, "gain", 2),
    "a class": lambda patch: patch.setattr(Defaults, "gain", 2),
    "an instance": lambda patch: patch.setitem(vars(config), "gain", 2),
    "a slot": lambda patch: patch.setattr(slotted, "gain", 2),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_gives_the_new_result(edit):
    y = np.zeros((), np.float32)
    assert [product(y).item(), product(y).item()] == [1, 1]
    with pytest.MonkeyPatch.context() as patch:
        edit(patch)
        assert [product(y).item(), product(y).item()] == [2, 2]


def test_a_closure_of_a_function_argument_is_followed():
    gain, y = 3, np.zeros((), np.float32)

    def extra():
        return gain

    assert [product(y, extra=extra).item() for _ in range(2)] == [3, 3]
    gain = 4
    assert product(y, extra=extra) == 4


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: [1], lambda items: items.append(2)),
        (lambda: [1], lambda items: items.__setitem__(0, 1.0)),
        (lambda: np.ones(2), lambda array: array.fill(2)),
        (lambda: functools.partial(max, [1]), lambda partial: partial.args[0].clear()),
    ],
)
def test_a_change_in_place_is_noticed(make, change):
    watch = Watch([value := make()])
    assert not watch.changed()
    change(value)
    assert watch.changed()


def test_a_kernel_that_names_only_tiledsl_and_dims_has_nothing_to_watch():
    (N,) = tile.dims("N")
    assert not Watch([lambda: tile.grid(tile.blocks(N), np.pi)]).readings


def test_an_assert_that_pytest_rewrote_does_not_drag_pytest_in():
    def helper(x):
        assert x.shape == (2,)

    assert Watch([helper]).readings == []
