"""Turns asserts, prints and tests of indices into writes to hidden arrays.

    assert %0   ->   atomic max tiledsl.faults[2 * site] = 1, where not %0

So no backend knows of them. Those outside the grids stay, since the host runs that part.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace

from tiledsl.codegen.backend import outermost_grids
from tiledsl.ir import ops, traversal
from tiledsl.ir import primitives as p
from tiledsl.ir.builder import Builder
from tiledsl.ir.dtypes import f32, f64, i64
from tiledsl.ir.expr import ONE, ZERO, Expr, Sym, as_expr, coords
from tiledsl.ir.types import Array, Refinement, Shape, Value, row_major
from tiledsl.runtime.findings import FAULTS, LOG, LOG_WORDS, Bound, Sites, hidden

_UNSIZED = hidden(FAULTS, 0)
"""Stands for the array of faults until all of its sites have been counted."""


def instrument(kernel: ops.Kernel, checked: bool) -> tuple[ops.Kernel, Sites]:
    """`checked` also reports each guard that acts, unless leaving the array was intended."""
    reporter = _Reporter(kernel, checked)
    body = reporter.host(kernel.body)
    if not (arrays := reporter.sites.arrays):
        return kernel, reporter.sites
    body = traversal.transform(body, lambda item: arrays[0] if item is _UNSIZED else item)
    return replace(kernel, arrays=(*kernel.arrays, *arrays), body=body), reporter.sites


class _Reporter:
    def __init__(self, kernel: ops.Kernel, checked: bool) -> None:
        self.sites = Sites()
        self._checked = checked
        self._padded = _from_unique(kernel.body) if checked else set()

    def host(self, region: ops.Region) -> ops.Region:
        done: list[ops.Op] = []
        for op in region.ops:
            if isinstance(op, ops.Grid):
                done += self._grids(op)
            else:
                done.append(traversal.map_regions(op, self.host))
        return replace(region, ops=tuple(done))

    def _grids(self, grid: ops.Grid) -> list[ops.Grid]:
        """What stands before an inner grid may not write, so it reports from a grid of its own."""
        if not (inner := outermost_grids(grid.body)):
            return [replace(grid, body=traversal.rewrite(grid.body, self._reporting))]
        head = replace(grid, body=_swapped(grid.body, [], quiet=False))
        probe = replace(head, body=traversal.rewrite(head.body, self._reporting))
        grids = [probe] if any(map(self._reporting_op, traversal.walk(head.body))) else []
        for each in self._grids(inner[0]):
            grids.append(replace(grid, body=_swapped(grid.body, [each], quiet=True)))
        return [*(traversal.clone(each, {}) for each in grids[:-1]), grids[-1]]

    def _reporting_op(self, op: ops.Op) -> bool:
        if isinstance(op, ops.Load | ops.Store | ops.Atomic):
            return self._checked and bool(op.access.guarded) and not op.access.may_leave
        return isinstance(op, ops.Assert | ops.Print)

    def _reporting(self, op: ops.Op) -> list[ops.Op] | None:
        if not self._reporting_op(op):
            return None
        b = Builder(op.at)
        match op:
            case ops.Assert(condition):
                failed = b.map(p.NOT, condition)
                self._fault(b, op, ops.Access(_UNSIZED, condition.shape, (), (), failed))
            case ops.Print():
                self._print(b, op)
            case ops.Load(access=access) | ops.Store(access=access) | ops.Atomic(access=access):
                for axis in access.guarded:
                    self._bound(b, access, axis)
                b.add(op)
        return b.ops

    def _fault(
        self, b: Builder, site: ops.Assert | Bound, where: ops.Access, index: Value | None = None
    ) -> None:
        place = as_expr(2 * len(self.sites.faults))
        self.sites.faults.append(site)
        for offset, value in enumerate([b.constant(1, i64), *([index] if index else [])]):
            access = replace(where, index=(place + offset,))
            b.add(ops.Atomic(Value(i64, where.shape), ops.AtomicKind.EXCHANGE, access, value))

    def _bound(self, b: Builder, access: ops.Access, axis: int) -> None:
        subscript = access.index[axis]
        index = subscript if isinstance(subscript, Value) else b.index(subscript, access.shape)
        stray = b.map(p.LE, b.index(access.array.shape[axis]), index)
        if not self._padded & ({subscript} if isinstance(subscript, Value) else subscript.symbols):
            stray = b.map(p.OR, stray, b.map(p.LT, index, b.constant(0, i64)))
        if access.mask is not None:
            stray = b.map(p.AND, stray, access.mask)
        where = ops.Access(_UNSIZED, access.shape, (), (), stray, access.when)
        self._fault(b, Bound(access.array.name, axis, b.at), where, index)

    def _print(self, b: Builder, op: ops.Print) -> None:
        log, number = hidden(LOG, LOG_WORDS), len(self.sites.prints)
        self.sites.prints.append(op)
        fields = [b.constant(number, i64)]
        for tile in (part for part in op.parts if isinstance(part, Value)):
            fields += [*map(b.index, tile.shape), _as_words(b, tile)]
        size = sum((_elements(field.shape) for field in fields), ZERO)
        counter = ops.Access(log, (), (ZERO,), ())
        b.add(ops.Atomic(used := Value(i64), ops.AtomicKind.ADD, counter, b.index(size)))
        place = b.bind(Sym(f"{LOG}.{number}"), used) + 1
        for field in fields:
            _store_flat(b, log, place, field)
            place += _elements(field.shape)


def _elements(shape: Sequence[Expr]) -> Expr:
    return math.prod(shape, start=ONE)


def _as_words(b: Builder, tile: Value) -> Value:
    if not tile.dtype.is_float:
        return b.cast(tile, i64)
    wide = b.cast(b.cast(tile, f32) if tile.dtype.is_narrow_float else tile, f64)
    return b.map(p.BITCAST, wide, dtype=i64)


def _store_flat(b: Builder, array: Array, start: Expr, tile: Value) -> None:
    shape: Shape = tile.shape
    steps = map(operator.mul, coords(tile.rank), row_major(shape, ONE))
    b.add(ops.Store(ops.Access(array, shape, (sum(steps, start),), (0,)), tile))


def _swapped(region: ops.Region, grids: Sequence[ops.Grid], quiet: bool) -> ops.Region:
    """`region` with `grids` in place of its inner grid and, if `quiet`, nothing that reports."""
    kept: list[ops.Op] = []
    for op in region.ops:
        if isinstance(op, ops.Grid):
            kept += grids
        elif not (quiet and isinstance(op, ops.Assert | ops.Print)):
            kept.append(traversal.map_regions(op, lambda inner: _swapped(inner, grids, quiet)))
    return replace(region, ops=tuple(kept))


def _from_unique(body: ops.Region) -> set[Value | Sym]:
    """All that is computed from a `Unique` array, where a negative index is only padding."""
    found: set[Value | Sym] = set()
    for op in traversal.walk(body):
        match op:
            case ops.Load(result, access) if access.array.refinement is Refinement.UNIQUE:
                found.add(result)
            case ops.Bind(symbol, value) if value in found:
                found.add(symbol)
            case ops.Index(result, expr) if found & expr.symbols:
                found.add(result)
            case ops.Map(result) | ops.View(result) if found.intersection(traversal.operands(op)):
                found.add(result)
    return found
