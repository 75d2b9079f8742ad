"""Compiles what stands outside a kernel's grids, which `runtime/host.py` would step through."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tiledsl.codegen.backend import ALIGNMENT, Captures, outermost_grids
from tiledsl.codegen.cpu.arithmetic import Arithmetic
from tiledsl.codegen.cpu.chip import Chip
from tiledsl.codegen.cpu.ranges import bind_iteration, iteration_count
from tiledsl.codegen.llvm import types as ll
from tiledsl.errors import CompilerError
from tiledsl.export.checks import size_in_bytes
from tiledsl.export.interface import passed_as
from tiledsl.export.platform import Platform, Site, Variant
from tiledsl.export.routine import NULL, Routine
from tiledsl.ir import ops, traversal
from tiledsl.ir.conditions import all_of
from tiledsl.ir.dtypes import bool_, f64, i64
from tiledsl.ir.expr import ONE
from tiledsl.ir.types import Array, Value, row_major
from tiledsl.runtime.findings import FAULTS, Sites, failure
from tiledsl.runtime.scalars import POSITIVE_RANGE


class HostCode:
    def __init__(self, f: Routine, platform: Platform, variant: Variant, sites: Sites) -> None:
        self._f, self._platform, self._variant, self._sites = f, platform, variant, sites
        self._kernel = variant.plan.kernel
        self._symbols = f.new_symbols()
        self._arithmetic = Arithmetic(f, Chip(platform.host), {})
        self._addresses = {a.name: v for a, v in f.arguments.items() if isinstance(a, Array)}
        self._values = {a: self._scalar(a) for a in f.arguments if isinstance(a, Value)}

    def run(self) -> None:
        """Returns from the routine if the variant fits the call, and else goes on."""
        f, after = self._f, None
        if self._variant is not self._platform.variants[-1]:
            fits, inside, after = self._fits(), f.new_block(), f.new_block()
            f.branch(fits, inside, after)
            f.block = inside
        with f.scope():
            for array in self._sites.arrays:
                self._allocate(array, zeroed=True)
            self._region(self._kernel.body)
            self._report()
        f.ret(NULL)
        f.block = after or f.block

    def _scalar(self, scalar: Value) -> ll.Value:
        given = self._f.arguments[scalar]
        if scalar.dtype is bool_:
            return self._f.compare("ne", given, 0)
        return self._arithmetic.cast(given, passed_as(scalar), scalar.dtype)

    def _fits(self) -> ll.Value:
        f, variant = self._f, self._variant
        tests = [self._symbols.holds(all_of(*variant.conditions))]
        for name in variant.aligned:
            address = f.cast("ptrtoint", self._addresses[name], ll.I64)
            tests.append(f.compare("eq", f.binary("and", address, ALIGNMENT - 1), 0))
        for value in variant.positive:
            number = self._arithmetic.cast(self._ahead(value), value.dtype, f64)
            low, high = (ll.constant(ll.DOUBLE, bound) for bound in POSITIVE_RANGE)
            tests += [f.compare("ogt", number, low), f.compare("olt", number, high)]
        return functools.reduce(lambda a, b: f.binary("and", a, b), tests)

    def _ahead(self, value: Value) -> ll.Value:
        """A scalar that follows from the arguments alone, before its turn."""
        if value not in self._values:
            op = next(op for op in self._kernel.body.ops if value in traversal.results(op))
            for operand in traversal.operands(op):
                self._ahead(operand)
            self._op(op)
        return self._values[value]

    def _region(self, region: ops.Region, *arguments: ll.Value) -> list[ll.Value]:
        self._define(region.params, arguments)
        with self._f.scope():
            for op in region.ops:
                self._op(op)
        return [self._values[value] for value in region.yields]

    def _op(self, op: ops.Op) -> None:
        f, symbols, values = self._f, self._symbols, self._values
        match op:
            case ops.Grid():
                self._launch(op)
            case ops.Constant(result, number):
                values[result] = ll.element(result.dtype, number)
            case ops.Index(result, expr):
                values[result] = symbols.emit(expr)
            case ops.Holds(result, condition):
                values[result] = symbols.holds(condition)
            case ops.Map(result, _, operands):
                values[result] = self._arithmetic.map(op, [values[v] for v in operands], {})
            case ops.Bind(symbol, value):
                symbols.bind(symbol, self._arithmetic.cast(values[value], value.dtype, i64))
            case ops.If(results, condition, then, otherwise):
                arms = (functools.partial(self._region, arm) for arm in (then, otherwise))
                self._define(results, f.choose(values[condition], *arms))
            case ops.Loop():
                self._loop(op)
            case ops.Scratch(array, zeroed):
                self._allocate(array, zeroed)
            case ops.Assert(condition, message):
                f.require(values[condition], str(failure(message, op.at)))
            case ops.Assume():
                pass
            case _:
                raise CompilerError(f"{type(op).__name__} stands outside the grids, at {op.at}")

    def _loop(self, loop: ops.Loop) -> None:
        f, symbols = self._f, self._symbols
        count = iteration_count(symbols, loop.range) if loop.range else None

        def goes_on(turn: ll.Value, broken: ll.Value, *_: ll.Value) -> ll.Value:
            more = f.binary("xor", broken, 1)
            if count is None:
                return more
            return f.binary("and", more, f.compare("slt", turn, symbols.emit(count)))

        first = ll.zero(ll.I64), ll.zero(ll.I1), *(self._values[value] for value in loop.inits)
        with f.repeat(goes_on, first) as state:
            turn, broken, *carried = state
            if loop.range and count is not None:
                bind_iteration(symbols, loop.range, symbols.name(turn), count)
            carried = self._region(loop.body, *carried)
            broken = carried.pop() if loop.breaks else broken
            state[:] = f.add(turn, 1), broken, *carried
        self._define(loop.results, state[2:])

    def _allocate(self, array: Array, zeroed: bool) -> None:
        size = size_in_bytes(self._f, self._symbols, array)
        self._addresses[array.name] = self._platform.allocate(self._f, size, zeroed)

    def _launch(self, grid: ops.Grid) -> None:
        f, symbols, captures = self._f, self._symbols, Captures.of(grid, self._kernel)
        contents = []
        for array in captures.arrays:
            strides = row_major(array.shape, ONE)
            contents += [self._addresses[array.name], *map(symbols.emit, strides)]
        contents += map(symbols.emit, captures.symbols)
        contents += (self._values[value] for value in captures.values)
        words = f.alloca(ll.Array(ll.I64, captures.words))
        for place, value in enumerate(contents):
            word = f.offset(words, place, ll.I64)
            f.store(ll.zero(ll.I64), word)
            f.store(f.resize(value, ll.I8) if value.type == ll.I1 else value, word)
        number = outermost_grids(self._kernel.body).index(grid)
        self._platform.launch(f, Site(self._variant, number, grid, words, symbols))

    def _report(self) -> None:
        f, faults = self._f, self._sites.faults
        if not faults:
            return
        words = self._platform.fetched(f, self._addresses[FAULTS], 2 * len(faults))
        for number, site in enumerate(faults):
            assert isinstance(site, ops.Assert)
            failed = f.compare("ne", f.load(ll.I64, f.offset(words, 2 * number, ll.I64)), 0)
            f.fail_if(failed, str(failure(site.message, site.at)))

    def _define(self, values: Sequence[Value], contents: Sequence[ll.Value]) -> None:
        self._values.update(zip(values, contents, strict=True))
