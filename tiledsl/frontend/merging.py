"""One type for a variable that has a different value on each of two paths."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tiledsl.frontend.binding import constant_key
from tiledsl.frontend.frames import RESULT
from tiledsl.ir.conditions import equal
from tiledsl.ir.types import Value
from tiledsl.language.context import NotConstant, Refusal, evident, trace
from tiledsl.language.creation import filled
from tiledsl.language.loops import Span
from tiledsl.language.operands import as_tile, describe
from tiledsl.language.promotion import must_convert, promote
from tiledsl.language.tile import Tile


class Slot(Tile):
    """A value that a branch gives or a loop carries. Its own `Value` only tells its type."""

    @staticmethod
    def like(tile: Tile) -> Slot:
        value = Value(tile.dtype, tile.extents)
        return Slot(tile.dtype, tile.extents, value, tile.weak, False, tile.sparse, tile.quantized)

    def instance(self, name: str) -> Tile:
        """A tile of this type, whose value is still to be defined."""
        value = Value(self.dtype, self.extents, name if name.isidentifier() else "")
        return Tile(self.dtype, self.extents, value, self.weak, False, self.sparse, self.quantized)

    def given(self, leaf: object) -> Value:
        """`leaf`, as a value of this type."""
        return filled(self.extents, leaf, self.dtype).value


def mapped(change: Callable[..., object], *trees: Any) -> object:
    """Applies `change` to the leaves of tuples and lists that have one structure."""
    first = trees[0]
    if isinstance(first, tuple | list) and all(
        type(tree) is type(first) and len(tree) == len(first) for tree in trees
    ):
        parts = [mapped(change, *row) for row in zip(*trees, strict=True)]
        return getattr(first, "_make", type(first))(parts)
    return change(*trees)


def leaves(tree: object) -> Iterator[object]:
    if isinstance(tree, tuple | list):
        for part in tree:
            yield from leaves(part)
    else:
        yield tree


def is_numeric(value: object) -> bool:
    return isinstance(value, Tile | int | float | np.generic)


def _same(first: object, second: object) -> bool:
    if isinstance(first, Tile) and isinstance(second, Tile):
        symbolic = first.weak and second.weak and not isinstance(first.data, Value)
        return first is second or (
            symbolic and constant_key(first.data) == constant_key(second.data)
        )
    if isinstance(first, Span) and isinstance(second, Span):
        return vars(first) == vars(second)
    if any(isinstance(each, Tile | np.ndarray | tuple | list) for each in (first, second)):
        return first is second
    return first is second or constant_key(first) == constant_key(second)


def merged(name: str, first: object, second: object, paths: tuple[str, str]) -> object:
    """`first`, with a `Slot` for each leaf that differs. `paths` names the two in messages."""
    subject = "the result" if name == RESULT else f"`{name}`" if name.isidentifier() else "this"

    def leaf(a: object, b: object) -> object:
        if _same(a, b):
            return a
        message = f"{subject} is {describe(a)} {paths[0]}, but {describe(b)} {paths[1]}"
        if not (is_numeric(a) and is_numeric(b)):
            advice = "only tiles and numbers, and tuples of them, can vary at run time"
            raise NotConstant("syntax", message, advice)
        slot = _slot(as_tile(a, quantized=True), as_tile(b, quantized=True), message)
        return a if isinstance(a, Slot) and _type(a) == _type(slot) else slot

    return mapped(leaf, first, second)


def _type(tile: Tile) -> tuple[object, ...]:
    return tile.dtype, tile.extents, tile.weak, tile.sparse, tile.quantized


def _slot(first: Tile, second: Tile, message: str) -> Slot:
    if first.weak and second.weak:
        return Slot.like(first if promote(first.dtype, second.dtype) is first.dtype else second)
    model, other = (second, first) if first.weak else (first, second)
    if other.weak:
        try:
            must_convert(other, model.dtype, "")
        except Refusal:
            raise Refusal("dtype", message, "give both one dtype, with .astype") from None
    elif model.dtype is not other.dtype or model.quantized != other.quantized:
        advice = f"convert with .astype({model.dtype}), or start it as {other.dtype}"
        raise Refusal("dtype", message, advice)
    outside = all(map(trace().in_scope, (*model.extents, *other.extents)))
    pairs = zip(model.extents, other.extents, strict=False)
    if not outside or not (
        other.weak
        or (model.ndim == other.ndim and all(a == b or evident(equal(a, b)) for a, b in pairs))
    ):
        advice = (
            "a variable keeps its extents; a loop over a tuple is unrolled, and may change them"
        )
        raise Refusal("shape", message, advice)
    sparse = model.sparse if other.number == 0 or other.sparse == model.sparse else None
    return Slot.like(replace(model, sparse=sparse))
