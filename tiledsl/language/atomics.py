"""Updates that other programs may make to the same elements at once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tiledsl.ir import ops
from tiledsl.ir.dtypes import Kind, unsigned_like
from tiledsl.ir.ops import AtomicKind
from tiledsl.ir.primitives import ALL, BITS, NUMBERS, Elements
from tiledsl.ir.types import Refinement, Value
from tiledsl.language.casts import astype, value_as
from tiledsl.language.context import Refusal, trace
from tiledsl.language.memory import Place, lost_sparsity
from tiledsl.language.operands import fitted
from tiledsl.language.promotion import is_storage
from tiledsl.language.tile import Tile


def _atomic(
    kind: AtomicKind,
    kinds: frozenset[Kind],
    meaning: Callable[..., Elements],
    place: Place,
    *operands: object,
) -> Tile:
    ref, shape = place.ref, place.selection.shape
    if ref.dtype.kind not in kinds or (kinds is NUMBERS and is_storage(ref.dtype)):
        raise Refusal("dtype", f"`atomic_{kind.value}` does not take an array of {ref.dtype}")
    if ref.array.refinement is Refinement.SPARSE_2_4:
        raise lost_sparsity(ref)
    tiles = [place.operand(operand) for operand in operands]
    if ref.contents is not None:
        return _update(place, ref.contents, meaning, tiles)
    values = [fitted(value_as(tile, ref.dtype), shape) for tile in tiles]
    result = Value(ref.dtype, shape)
    trace().add(ops.Atomic(result, kind, place.access(), *values))
    return Tile.of(result)


def _update(
    place: Place, contents: Elements, meaning: Callable[..., Elements], tiles: list[Tile]
) -> Tile:
    """Elements take their turns in row-major order; those that share no place go together."""
    dtype, (coordinates, active) = place.ref.dtype, place.locate(contents)
    operands = [np.broadcast_to(astype(t, dtype).elements, active.shape)[active] for t in tiles]
    if not coordinates:
        contents, coordinates = contents[None], (np.zeros(active.sum(), np.int64),)
    old, waiting = np.zeros_like(operands[0]), np.arange(active.sum())
    while waiting.size:
        flat = np.ravel_multi_index([along[waiting] for along in coordinates], contents.shape)
        firsts = np.unique(flat, return_index=True)[1]
        turn, waiting = waiting[firsts], np.delete(waiting, firsts)
        places = tuple(along[turn] for along in coordinates)
        old[turn] = contents[places]
        with np.errstate(all="ignore"):
            contents[places] = meaning(old[turn], *(operand[turn] for operand in operands))
    result = np.zeros(active.shape, dtype.numpy)
    result[active] = old
    return Tile.holding(result, dtype)


def _operation(
    kind: AtomicKind, kinds: frozenset[Kind], meaning: Callable[..., Elements]
) -> Callable[..., Tile]:
    def operation(x: object, index: object, t: object, where: object = None) -> Tile:
        return _atomic(kind, kinds, meaning, Place.of(x, index, where, writes=True), t)

    operation.__name__ = operation.__qualname__ = f"atomic_{kind.value}"
    operation.__doc__ = f"Updates `x[index]` with `t` by {kind.value}, and gives the old values."
    return operation


atomic_add = _operation(AtomicKind.ADD, NUMBERS, np.add)
atomic_max = _operation(AtomicKind.MAX, NUMBERS, np.maximum)
atomic_min = _operation(AtomicKind.MIN, NUMBERS, np.minimum)
atomic_and = _operation(AtomicKind.AND, BITS, np.bitwise_and)
atomic_or = _operation(AtomicKind.OR, BITS, np.bitwise_or)
atomic_xor = _operation(AtomicKind.XOR, BITS, np.bitwise_xor)
atomic_exchange = _operation(AtomicKind.EXCHANGE, ALL, lambda old, new: new)


def atomic_compare_exchange(
    x: object, index: object, expected: object, t: object, where: object = None
) -> Tile:
    """Writes `t` where `x[index]` has the bits of `expected`, and gives the old values."""
    place = Place.of(x, index, where, writes=True)
    bits = unsigned_like(place.ref.dtype).numpy

    def meaning(old: Elements, new: Elements, wanted: Elements) -> Elements:
        return np.where(old.view(bits) == wanted.view(bits), new, old)

    return _atomic(AtomicKind.COMPARE_EXCHANGE, ALL, meaning, place, t, expected)
