"""The rules of the tile IR, as a check that runs between stages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tiledsl.errors import CompilerError
from tiledsl.ir import ops
from tiledsl.ir.dtypes import bool_, i64
from tiledsl.ir.expr import ONE, Coord, Sym
from tiledsl.ir.primitives import BITCAST, Form
from tiledsl.ir.printer import to_text
from tiledsl.ir.traversal import bound_symbols, free_symbols, operands, regions, results
from tiledsl.ir.types import Role, Shape, Value


def verify(kernel: ops.Kernel) -> None:
    """Raises `CompilerError` at the first operation that breaks a rule."""
    symbols = {*kernel.dims, *kernel.integers, *(block.size for block in kernel.blocks)}
    verify_region(kernel.body, kernel.scalars, symbols)


def verify_region(region: ops.Region, values: Iterable[Value], symbols: Iterable[Sym]) -> None:
    """Checks a region in which `values` and `symbols` come from outside."""
    _Verifier().region(region, set(values), set(symbols))


def fits(value: Value, shape: Shape) -> bool:
    if not value.shape:
        return True
    return value.rank == len(shape) and all(
        a in (b, ONE) for a, b in zip(value.shape, shape, strict=True)
    )


class _Verifier:
    def __init__(self) -> None:
        self._defined: set[Value] = set()

    def region(self, region: ops.Region, values: set[Value], symbols: set[Sym]) -> None:
        values, symbols = values | set(region.params), set(symbols)
        for op in region.ops:
            if broken := self._broken_rule(op, values, symbols):
                text = to_text(ops.Region((op,)))
                raise CompilerError(f"tiledsl made invalid IR: {broken}, at {op.at}:\n{text}")
            for inner in regions(op):
                self.region(inner, values, symbols | set(bound_symbols(op)))
            values.update(results(op))
            self._defined.update(results(op))
            if isinstance(op, ops.Bind):
                symbols.add(op.symbol)
        if not values.issuperset(region.yields):
            raise CompilerError(f"tiledsl made invalid IR: an undefined yield:\n{to_text(region)}")

    def _broken_rule(self, op: ops.Op, values: set[Value], symbols: set[Sym]) -> str | None:
        if not values.issuperset(operands(op)):
            return "a value is used where it is not defined"
        if self._defined.intersection(results(op)):
            return "a value is defined twice"
        if unbound := free_symbols(op) - symbols:
            return f"{', '.join(sorted(map(str, unbound)))} is not bound"
        if symbols.intersection(bound_symbols(op)):
            return "a symbol is bound inside its own scope"
        return None if _well_typed(op) else "the types do not agree"


def _alike(*groups: Sequence[Value]) -> bool:
    return len({tuple((value.dtype, value.shape) for value in group) for group in groups}) == 1


def _is_flag(value: Value) -> bool:
    return value.dtype is bool_ and not value.shape


def _indexes(index: Sequence[ops.Subscript], rank: int, shape: Shape) -> bool:
    return len(index) == rank and all(
        s.dtype is i64 and fits(s, shape)
        if isinstance(s, Value)
        else s.axes <= set(range(len(shape)))
        for s in index
    )


def _accesses(access: ops.Access, *tiles: Value | None, writes: bool) -> bool:
    return (
        _indexes(access.index, access.array.rank, access.shape)
        and (
            access.mask is None or (access.mask.dtype is bool_ and fits(access.mask, access.shape))
        )
        and all(t.dtype is access.array.dtype and fits(t, access.shape) for t in tiles if t)
        and not (writes and access.array.role is Role.IN)
    )


def _combines(combine: ops.Region, tiles: Sequence[Value]) -> bool:
    scalars = [Value(tile.dtype) for tile in tiles]
    return (
        len({tile.shape for tile in tiles}) == 1
        and _alike(combine.params, scalars * 2)
        and _alike(combine.yields, scalars)
        and all(isinstance(op, ops.Constant | ops.Map) for op in combine.ops)
    )


def _maps(op: ops.Map) -> bool:
    primitive, result, dtypes = op.primitive, op.result, [value.dtype for value in op.operands]
    if len(dtypes) != primitive.arity or dtypes[-1].kind not in primitive.kinds:
        return False
    if not all(fits(value, result.shape) for value in op.operands):
        return False
    match primitive.form:
        case Form.SAME:
            return set(dtypes) == {result.dtype}
        case Form.PREDICATE:
            return len(set(dtypes)) == 1 and result.dtype is bool_
        case Form.SELECT:
            return dtypes == [bool_, result.dtype, result.dtype]
        case Form.CONVERT:
            return primitive is not BITCAST or dtypes[0].itemsize == result.dtype.itemsize


def _well_typed(op: ops.Op) -> bool:
    match op:
        case ops.Index(result, expr):
            return result.dtype is i64 and _indexes((expr,), 1, result.shape)
        case ops.Holds(result, condition):
            axes = [v.axis for v in condition.variables if isinstance(v, Coord)]
            return result.dtype is bool_ and all(axis < result.rank for axis in axes)
        case ops.Map():
            return _maps(op)
        case ops.View(result, source, index):
            return result.dtype is source.dtype and _indexes(index, source.rank, result.shape)
        case ops.Reduce(made, tiles, axis, identities, combine):
            kept = [Value(t.dtype, (*t.shape[:axis], ONE, *t.shape[axis + 1 :])) for t in tiles]
            return (
                _alike(made, kept) and len(identities) == len(tiles) and _combines(combine, tiles)
            )
        case ops.Scan(made, tiles, axis, combine):
            return _alike(made, tiles) and axis < tiles[0].rank and _combines(combine, tiles)
        case ops.Dot(result, a, b, acc):
            return (
                _alike([result], [acc])
                and result.rank >= 2
                and a.shape[:-1] == result.shape[:-1]
                and b.shape == (*result.shape[:-2], op.depth, result.shape[-1])
            )
        case ops.Load(result, access, fill):
            return result.shape == access.shape and _accesses(access, result, fill, writes=False)
        case ops.Store(access, value):
            return _accesses(access, value, writes=True)
        case ops.Atomic(result, _, access, value, expected):
            return result.shape == access.shape and _accesses(
                access, result, value, expected, writes=True
            )
        case ops.Bind(_, value):
            return value.dtype.is_integer and not value.shape
        case ops.Assert(condition):
            return condition.dtype is bool_
        case ops.Loop(made, _, inits, body, breaks):
            carried = body.yields[: len(body.yields) - breaks]
            return _alike(made, inits, body.params, carried) and (
                not breaks or _is_flag(body.yields[-1])
            )
        case ops.If(made, condition, then, otherwise):
            return _is_flag(condition) and _alike(made, then.yields, otherwise.yields)
    return True
