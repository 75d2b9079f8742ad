"""Atomics, one element at a time."""

from __future__ import annotations

from tiledsl.codegen.cpu.memory import Memory
from tiledsl.codegen.cpu.tiles import Tiles
from tiledsl.codegen.llvm import types as ll
from tiledsl.ir import ops, primitives
from tiledsl.ir.dtypes import DType, Kind, bool_
from tiledsl.ir.ops import AtomicKind

_ON_FLOATS = {
    AtomicKind.ADD: primitives.ADD,
    AtomicKind.MAX: primitives.MAXIMUM,
    AtomicKind.MIN: primitives.MINIMUM,
}
_ON_BOOLS = {AtomicKind.ADD: "or", AtomicKind.MAX: "or", AtomicKind.MIN: "and"}


def atomic(tiles: Tiles, op: ops.Atomic, result: Memory | None) -> ll.Value:
    """Writes the old values to `result`. For a scalar, it gives the old value."""
    f, array = tiles.f, op.access.array
    for strip, point in tiles.nests.sweep(op.access.shape, None):
        place = tiles.locate(op.access, point, strip)
        address = tiles.arrays.address(op.access, place.index)
        given = [tiles.element(v, point, strip) for v in (op.value, op.expected) if v]
        (old,) = f.choose(
            tiles.arrays.taking_part(place) or ll.constant(ll.I1, True),
            lambda: [_update(tiles, op.kind, array.dtype, address, *given)],  # noqa: B023
            lambda: [ll.zero(ll.held_as(array.dtype))],
        )
        if result:
            tiles.write(result, point, strip, old)
    return old


def _update(
    tiles: Tiles,
    kind: AtomicKind,
    dtype: DType,
    address: ll.Value,
    value: ll.Value,
    expected: ll.Value | None = None,
) -> ll.Value:
    f, word = tiles.f, ll.Int(8 * dtype.itemsize)

    def bits(element: ll.Value) -> ll.Value:
        return f.cast("zext" if dtype is bool_ else "bitcast", element, word)

    def element(bits: ll.Value) -> ll.Value:
        return f.compare("ne", bits, 0) if dtype is bool_ else f.cast("bitcast", bits, value.type)

    if expected:
        return element(f.compare_exchange(address, bits(expected), bits(value))[0])
    if not (dtype.is_float and kind in _ON_FLOATS):
        return element(f.atomic(_opcode(kind, dtype), address, bits(value)))
    first = f.atomic_load(word, address), ll.constant(ll.I1, False)
    with f.repeat(lambda _, done: f.binary("xor", done, 1), first) as state:
        new = tiles.arithmetic.apply(_ON_FLOATS[kind], dtype, element(state[0]), value)
        state[:] = f.compare_exchange(address, state[0], bits(new))
    return element(state[0])


def _opcode(kind: AtomicKind, dtype: DType) -> str:
    if kind is AtomicKind.EXCHANGE:
        return "xchg"
    if dtype is bool_:
        return _ON_BOOLS.get(kind, kind.value)
    unsigned = dtype.kind is Kind.UNSIGNED and kind in (AtomicKind.MAX, AtomicKind.MIN)
    return f"u{kind.value}" if unsigned else kind.value
