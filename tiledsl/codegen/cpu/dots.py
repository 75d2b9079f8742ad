"""Chooses how each `dot` is multiplied."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from tiledsl.capability import matrix_unit
from tiledsl.capability.vocabulary import Family
from tiledsl.codegen.cpu.amx import AmxEngine
from tiledsl.codegen.cpu.chip import Chip
from tiledsl.codegen.cpu.copies import clear, fill
from tiledsl.codegen.cpu.engines import Engine, Geometry
from tiledsl.codegen.cpu.matrices import Matrix, last_two
from tiledsl.codegen.cpu.memory import Memory
from tiledsl.codegen.cpu.panels import Reuse, packed_product
from tiledsl.codegen.cpu.thin import thin_product
from tiledsl.codegen.cpu.tiles import Tiles
from tiledsl.codegen.cpu.vector_engine import VectorEngine
from tiledsl.codegen.cpu.workspace import last_axis
from tiledsl.codegen.llvm import types as ll
from tiledsl.ir import ops
from tiledsl.ir.conditions import all_of, less
from tiledsl.ir.expr import Expr, Sym
from tiledsl.ir.traversal import free_symbols
from tiledsl.ir.types import Value


def dot(
    tiles: Tiles,
    op: ops.Dot,
    result: Memory,
    thin: Mapping[Expr, int],
    reuse: Reuse | None,
    blank: ll.Value | None,
) -> None:
    """`thin` has the capacity of each extent that is only a few.

    Where `blank` is true, `acc` is all zeros, and they have not been written to its buffer.
    """
    f, holds = tiles.f, tiles.symbols.holds
    *leading, height, width = op.result.shape
    depth, dtype = op.a.shape[-1], op.result.dtype
    engine, geometry = engine_for(tiles.chip, op)
    packs = is_packed(tiles.chip, op, thin)
    if tiles.is_zero(op.acc):
        blank = ll.constant(ll.I1, True)
    elif tiles.buffers.get(op.acc) != result:
        fill(tiles, result, op.acc)
    if blank:
        with f.when(f.binary("and", blank, holds(less(depth, 1))) if packs else blank):
            clear(tiles, result, op.result.shape)
    accumulate = f.binary("xor", blank or ll.constant(ll.I1, False), 1)
    with (
        f.when(holds(all_of(*(less(0, extent) for extent in (height, width, depth))))),
        tiles.nests.points(tuple(leading)) as batch,
    ):
        a, b = (Matrix(tiles, value, batch, dtype) for value in (op.a, op.b))
        c = last_two(tiles, result, batch)
        if packs:
            a, b = replace(a, dtype=geometry.a_dtype), replace(b, dtype=geometry.b_dtype)
            reuse = reuse and replace(reuse, key=(*reuse.key, *batch))
            packed_product(engine(tiles, geometry), a, b, c, accumulate, reuse)
        elif height in thin:
            thin_product(tiles, a, b, c, thin[height])
        else:
            a, b = replace(a, transposed=True), replace(b, transposed=True)
            thin_product(tiles, b, a, replace(c, strides=c.strides[::-1]), thin[width])


def is_packed(chip: Chip, op: ops.Dot, thin: Mapping[Expr, int]) -> bool:
    """Whether it runs over packed panels, on the engine that `engine_for` gives."""
    return _demands_unit(chip, op) or thin.keys().isdisjoint(op.result.shape[-2:])


def result_axis(chip: Chip, op: ops.Dot) -> int | None:
    """The axis along which the result's elements must be adjacent."""
    return op.result.rank - 1 if _demands_unit(chip, op) else last_axis(op.result.shape)


def _demands_unit(chip: Chip, op: ops.Dot) -> bool:
    """Such a `dot` uses its unit even for a few rows, where vectors would be faster."""
    return bool(op.requires) and matrix_unit(op, chip.target) is not None


def dependences(
    tiles: Tiles, value: Value, fixed: Collection[Value], written: Collection[str]
) -> set[Sym] | None:
    """The symbols that decide the elements of `value`, if nothing else varies during a launch."""
    symbols: set[Sym] = set()
    for source in tiles.sources(value):
        op = tiles.inlined.get(source)
        if op is None:
            if source not in fixed and source not in tiles.constants:
                return None
        elif isinstance(op, ops.Load) and op.access.array.memory in written:
            return None
        else:
            symbols |= free_symbols(op)
    return symbols | {symbol for extent in value.shape for symbol in extent.symbols}


def engine_for(chip: Chip, op: ops.Dot) -> tuple[Callable[[Tiles, Geometry], Engine], Geometry]:
    unit = matrix_unit(op, chip.target)
    if unit and unit.family is Family.AMX:
        return AmxEngine, AmxEngine.geometry_for(chip, unit.a, unit.b)
    return VectorEngine, VectorEngine.geometry_for(chip, op.a.dtype, op.result.dtype)
