"""`frozen` must mean what `dataclass(frozen=True)` means."""

import dataclasses
import inspect
import pickle
from dataclasses import FrozenInstanceError, field, replace
from functools import partial

import pytest

from tiledsl.frozen import frozen


def family(decorator):
    @decorator()
    class Base:
        at: int = field(default=0, kw_only=True, compare=False)

    @decorator()
    class Node(Base):
        name: str
        sizes: tuple = field(default_factory=tuple, repr=False)
        notes: list = field(default_factory=list, init=False, compare=False)

        def __post_init__(self):
            self.notes.append(self.name)

    @decorator(eq=False, repr=False)
    class Unique(Base):
        def __repr__(self):
            return "unique"

    return Base, Node, Unique


def behaviour(decorator):
    Base, Node, Unique = family(decorator)
    node = Node("a", (1,), at=3)
    return [
        repr(node),
        repr(Unique()),
        vars(node),
        vars(replace(node, name="b")),
        vars(Node("c")),
        node == Node("a", (1,)),
        node == Node("a"),
        Base() == Base(at=1),
        Base() == Unique(),
        len({node, Node("a", (1,)), Node("b"), Base(), Base(at=2)}),
        Node.__match_args__,
        [(p.name, p.kind) for p in inspect.signature(Node).parameters.values()],
    ]


def test_it_behaves_as_the_standard_decorator():
    assert behaviour(frozen) == behaviour(partial(dataclasses.dataclass, frozen=True))


@frozen()
class Point:
    x: float


def test_a_field_can_be_neither_set_nor_deleted_but_survives_pickling():
    point = Point(1)
    with pytest.raises(FrozenInstanceError, match="'x' of a Point"):
        point.x = 2
    with pytest.raises(FrozenInstanceError):
        del point.x
    assert pickle.loads(pickle.dumps(point)) == Point(1)


def test_one_that_holds_only_a_nan_equals_itself():
    point = Point(float("nan"))
    assert point == replace(point)
