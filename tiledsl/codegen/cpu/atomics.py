"""Atomics. Adjacent floats are updated several at a time, and all else one element at a time."""

from __future__ import annotations

from tiledsl.codegen.cpu.memory import Memory
from tiledsl.codegen.cpu.nests import Point, Strip, moved
from tiledsl.codegen.cpu.tiles import Tiles
from tiledsl.codegen.cpu.vectors import in_all_lanes
from tiledsl.codegen.llvm import types as ll
from tiledsl.ir import ops, primitives
from tiledsl.ir.conditions import at_most
from tiledsl.ir.dtypes import DType, Kind, bool_
from tiledsl.ir.expr import Expr
from tiledsl.ir.ops import AtomicKind

_ON_FLOATS = {
    AtomicKind.ADD: primitives.ADD,
    AtomicKind.MAX: primitives.MAXIMUM,
    AtomicKind.MIN: primitives.MINIMUM,
}
_ON_BOOLS = {AtomicKind.ADD: "or", AtomicKind.MAX: "or", AtomicKind.MIN: "and"}


def atomic(tiles: Tiles, op: ops.Atomic, result: Memory | None) -> None:
    """Writes the old values to `result`."""
    access = op.access
    axis = tiles.arrays.adjacent_axis(access)
    grouped = access.array.dtype.is_float and op.kind in _ON_FLOATS
    with tiles.nests.points(access.shape, but=[axis] if grouped else []) as point:
        if grouped and axis is not None:
            _row(tiles, op, point, axis, result)
        else:
            atomic_at(tiles, op, point, result)


def atomic_at(tiles: Tiles, op: ops.Atomic, point: Point, result: Memory | None = None) -> ll.Value:
    """Updates one element, and gives its old value."""
    strip, dtype = Strip(), op.access.array.dtype
    place = tiles.locate(op.access, point, strip)
    address = tiles.arrays.address(op.access, place.index)
    given = [tiles.element(v, point, strip) for v in (op.value, op.expected) if v]
    (old,) = tiles.f.choose(
        tiles.arrays.taking_part(place) or ll.constant(ll.I1, True),
        lambda: [_update(tiles, op.kind, dtype, address, *given)],
        lambda: [ll.zero(ll.held_as(dtype))],
    )
    if result:
        tiles.write(result, point, strip, old)
    return old


def _row(tiles: Tiles, op: ops.Atomic, first: Point, axis: int, result: Memory | None) -> None:
    """One exchange covers as many elements as it can, where they are aligned and all take part."""
    f, symbols, access, dtype = tiles.f, tiles.symbols, op.access, op.access.array.dtype
    size = tiles.chip.widest_atomic
    count, no = size // dtype.itemsize, ll.constant(ll.I1, False)

    def several(position: Expr, address: ll.Value) -> list[ll.Value]:
        strip = Strip(count, position)
        point = moved(first, axis, strip.position)
        part = tiles.arrays.taking_part(tiles.locate(access, point, strip))
        whole = in_all_lanes(f, part or ll.constant(ll.I1, True))
        with f.when(whole):
            old = _combine(tiles, op.kind, dtype, address, tiles.vector(op.value, point, strip))
            if result:
                tiles.write(result, point, strip, old)
        return [whole]

    end = symbols.emit(access.shape[axis])
    with f.repeat(lambda done: f.compare("slt", done, end), [symbols.emit(0)]) as state:
        point = moved(first, axis, position := symbols.name(state[0]))
        address = tiles.arrays.address(access, tiles.locate(access, point, Strip()).index)
        aligned = f.compare("eq", f.binary("and", f.cast("ptrtoint", address, ll.I64), size - 1), 0)
        fits = f.binary(
            "and", aligned, symbols.holds(at_most(position + count, access.shape[axis]))
        )
        (done,) = f.choose(fits, lambda: several(position, address), lambda: [no])
        with f.when(f.binary("xor", done, 1)):
            atomic_at(tiles, op, point, result)
        state[0] = f.add(state[0], f.select(done, symbols.emit(count), 1))


def _combine(
    tiles: Tiles, kind: AtomicKind, dtype: DType, address: ll.Value, value: ll.Value
) -> ll.Value:
    """Of a float or a vector of them. The first load is only a guess, so it may be torn."""
    f = tiles.f
    word = ll.Int(
        8 * dtype.itemsize * (value.type.count if isinstance(value.type, ll.Vector) else 1)
    )
    guess = f.cast("bitcast", f.freeze(f.load(value.type, address, 1)), word)
    with f.repeat(
        lambda _, done: f.binary("xor", done, 1), (guess, ll.constant(ll.I1, False))
    ) as state:
        old = f.cast("bitcast", state[0], value.type)
        new = tiles.arithmetic.apply(_ON_FLOATS[kind], dtype, old, value)
        state[:] = f.compare_exchange(address, state[0], f.cast("bitcast", new, word))
    return f.cast("bitcast", state[0], value.type)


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
    if dtype.is_float and kind in _ON_FLOATS:
        return _combine(tiles, kind, dtype, address, value)
    return element(f.atomic(_opcode(kind, dtype), address, bits(value)))


def _opcode(kind: AtomicKind, dtype: DType) -> str:
    if kind is AtomicKind.EXCHANGE:
        return "xchg"
    if dtype is bool_:
        return _ON_BOOLS.get(kind, kind.value)
    unsigned = dtype.kind is Kind.UNSIGNED and kind in (AtomicKind.MAX, AtomicKind.MIN)
    return f"u{kind.value}" if unsigned else kind.value
