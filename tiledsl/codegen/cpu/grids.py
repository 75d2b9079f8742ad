"""The two functions that each outermost grid becomes.

`measure(words, needs)` writes three `i64`: how many programs there are, the bytes of workspace that
each thread needs, and how many threads are worth waking.

`run(words, workspace, first, last, fresh, poll, context)` runs the programs from `first` up to
`last`. `fresh` says that the workspace holds nothing from this launch. Now and then it calls
`poll(context)`, unless that is null, and returns at once if the answer is not 0.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from tiledsl.codegen.backend import Captures
from tiledsl.codegen.cpu.chip import Chip
from tiledsl.codegen.cpu.choices import Choices, GridSymbols
from tiledsl.codegen.cpu.dots import dependences
from tiledsl.codegen.cpu.fusion import Fusion
from tiledsl.codegen.cpu.hoisting import hoist_reductions
from tiledsl.codegen.cpu.joining import join_stores
from tiledsl.codegen.cpu.lookahead import Rows, rows_of, upcoming
from tiledsl.codegen.cpu.memory import Memory
from tiledsl.codegen.cpu.panels import Reuse
from tiledsl.codegen.cpu.ranges import Iteration, bind_iteration, iteration_count, product
from tiledsl.codegen.cpu.statements import Statements
from tiledsl.codegen.cpu.symbols import Symbols
from tiledsl.codegen.cpu.tiles import Tiles
from tiledsl.codegen.cpu.workspace import Workspace
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.module import Module
from tiledsl.forks import cached_property
from tiledsl.ir import ops
from tiledsl.ir.dtypes import bool_
from tiledsl.ir.expr import ONE, ZERO, Expr, Sym, minimum
from tiledsl.ir.simplify import simplify, written_memory
from tiledsl.ir.traversal import bound_symbols, free_symbols, results, walk

RUN_PARAMETERS = (ll.PTR, ll.PTR, ll.I64, ll.I64, ll.I32, ll.PTR, ll.PTR)

_FUEL = 1 << 20
"""What is used up between two polls: 1 by an iteration on scalars, and more by one on tiles."""
_TILE_FUEL, _DOT_FUEL = 1 << 11, 1 << 16


def function_names(number: int) -> tuple[str, str]:
    return f"measure{number}", f"run{number}"


class GridLowering:
    def __init__(
        self,
        module: Module,
        number: int,
        grid: ops.Grid,
        captures: Captures,
        choices: Choices,
        chip: Chip,
    ) -> None:
        self.thin: Mapping[Expr, int] = dict(choices.thin)
        self._module = module
        self._names = function_names(number)
        self._own = GridSymbols.of(number)
        self._captures = captures
        self._grid = grid
        self._body = join_stores(hoist_reductions(simplify(grid.body)), dict(choices.unit_axes))
        self._fusion = Fusion(self._body)

        self._f = f = _exported(module, self._names[1], RUN_PARAMETERS)
        self._symbols = _captured_symbols(f, captures)
        workspace = Workspace(self._symbols, chip, f.parameters[1])
        arrays = self._arrays(dict(choices.unit_axes))
        self._tiles = Tiles(self._symbols, chip, workspace, arrays, self._fusion.inlined)
        self._tiles.constants.update(
            (op.result, op.number) for op in walk(self._body) if isinstance(op, ops.Constant)
        )
        self._fuel = f.alloca(ll.I64)
        self._shard: Expr = ZERO

    def lower(self) -> None:
        f, (words, _, first, last, *_) = self._f, self._f.parameters
        for value in self._captures.values:
            bits = f.load(
                ll.stored_as(value.dtype), f.offset(words, self._captures.word(value), ll.I64)
            )
            self._tiles.scalars[value] = f.compare("ne", bits, 0) if value.dtype is bool_ else bits
        f.store(ll.constant(ll.I64, _FUEL), self._fuel)
        counts = _counts(self._symbols, self._grid)
        with f.loop(first, last) as loop:
            number: Expr = self._symbols.name(loop.index)
            self._shard = self._symbols.computed(number % self._shards)
            self._bind_program(counts, self._body, number // self._shards)
            self.check_in(self._body)
            Statements(self._tiles, self._fusion, self).region(self._body)
        f.ret()
        self._measure()

    def reuse(self, op: ops.Dot, loops: Sequence[Iteration]) -> Reuse | None:
        key = self._panel_key(op)
        if key is None:
            return None
        around = [*self._grid.ranges, *(loop.over for loop in loops)]
        source, destination = upcoming(self._tiles, op.b, around), self._destination(op)
        slots, slot = ONE, ZERO
        for loop in (loop for loop in loops if {*loop.over.symbols} & {*key}):
            slots = self._own.panels
            slot = minimum(slot * minimum(loop.count, slots) + loop.number, slots - 1)
        return Reuse(key, slots, self._symbols.computed(slot), self._fresh, source, destination)

    def check_in(self, body: ops.Region) -> None:
        """Pays for one iteration of `body`, and polls if the fuel has run out."""
        f, (*_, poll, context) = self._f, self._f.parameters
        costs = [_TILE_FUEL for op in body.ops if any(value.shape for value in results(op))]
        costs += [_DOT_FUEL for op in body.ops if isinstance(op, ops.Dot)]
        left = f.sub(f.load(ll.I64, self._fuel), max(costs, default=1))
        f.store(left, self._fuel)
        with f.when(f.unlikely(f.compare("sle", left, 0))):
            f.store(ll.constant(ll.I64, _FUEL), self._fuel)
            with f.when(f.compare("ne", poll, ll.zero(ll.PTR))):
                f.return_if(f.compare("ne", f.call(poll, ll.I32, context), 0))

    def inner_programs(self, grid: ops.Grid, body: Callable[[], None]) -> None:
        """Every shard steps through the grids in between, and takes a part of the innermost."""
        counts = _counts(self._symbols, grid)
        total = product(self._symbols, list(counts.values()))
        first, last = ZERO, total
        if not _holds_grid(grid.body):
            size = (total + self._shards - 1) // self._shards
            first, last = size * self._shard, minimum(size * (self._shard + 1), total)
        with self._tiles.nests.counting(last, first) as number:
            self._bind_program(counts, grid.body, number)
            self.check_in(grid.body)
            body()

    @property
    def _shards(self) -> Expr:
        return self._own.shards if _holds_grid(self._body) else ONE

    @cached_property
    def _fresh(self) -> ll.Value:
        with self._f.inside(self._f.entry):
            return self._f.compare("ne", self._f.parameters[4], 0)

    def _destination(self, op: ops.Dot) -> Rows | None:
        """Of a store of the product's shape, if only the program decides its place."""
        known = {*self._captures.symbols, *bound_symbols(self._grid)}
        for store in (each for each in walk(self._grid.body) if isinstance(each, ops.Store)):
            if store.access.shape == op.result.shape and free_symbols(store) <= known:
                return rows_of(self._tiles, store.access)
        return None

    def _panel_key(self, op: ops.Dot) -> tuple[Sym, ...] | None:
        found = dependences(
            self._tiles, op.b, self._captures.values, written_memory(self._grid.body)
        )
        return None if found is None else tuple(sorted(found - {*self._captures.symbols}, key=str))

    def _bind_program(
        self, counts: Mapping[ops.Range, Expr], body: ops.Region, number: Expr
    ) -> None:
        """Consecutive programs share their packed panels, and the longest come first."""
        f, symbols, inside = self._f, self._symbols, list(walk(body))
        keys = (self._panel_key(op) for op in inside if isinstance(op, ops.Dot))
        packed = {symbol for key in keys for symbol in key or ()}
        lengthening = {
            symbol
            for op in inside
            if isinstance(op, ops.Loop) and isinstance(op.range, ops.Spans)
            for symbol in op.range.high.symbols
        }
        slowest, *others = sorted(counts, key=lambda over: packed.isdisjoint(over.symbols))
        rest, places = symbols.emit(number), {}
        for over in reversed(others):
            count = symbols.emit(counts[over])
            quotient = symbols.quotient(rest, count)
            rest, places[over] = quotient, f.sub(rest, f.mul(quotient, count))
        places[slowest] = rest
        for over, total in counts.items():
            place = symbols.name(places[over])
            backwards = not lengthening.isdisjoint(over.symbols)
            bind_iteration(symbols, over, total - 1 - place if backwards else place, total)

    def _arrays(self, unit_axes: Mapping[str, int]) -> dict[str, Memory]:
        f, arrays = self._f, {}
        for array in self._captures.arrays:
            first = f.offset(f.parameters[0], self._captures.word(array), ll.I64)
            strides = tuple(
                ONE
                if unit_axes.get(array.name) == axis
                else self._symbols.name(f.load(ll.I64, f.offset(first, 1 + axis, ll.I64)))
                for axis in range(array.rank)
            )
            arrays[array.name] = Memory(f.load(ll.PTR, first), array.dtype, strides)
        return arrays

    def _measure(self) -> None:
        f = _exported(self._module, self._names[0], (ll.PTR, ll.PTR))
        symbols = _captured_symbols(f, self._captures)
        programs = product(symbols, [*_counts(symbols, self._grid).values(), self._shards])
        for place, need in enumerate((programs, self._tiles.workspace.size, self._own.threads)):
            f.store(symbols.emit(need), f.offset(f.parameters[1], place, ll.I64))
        f.ret()


def _exported(module: Module, name: str, parameters: Sequence[ll.Type]) -> Function:
    """With an export, a WebAssembly object needs no linker. Other targets ignore the attribute."""
    attributes = {"nounwind": None, "wasm-export-name": name}
    return Function(module, name, parameters, attributes=attributes)


def _captured_symbols(f: Function, captures: Captures) -> Symbols:
    symbols = Symbols(f)
    for symbol in captures.symbols:
        symbols.bind(
            symbol, f.load(ll.I64, f.offset(f.parameters[0], captures.word(symbol), ll.I64))
        )
    return symbols


def _counts(symbols: Symbols, grid: ops.Grid) -> dict[ops.Range, Expr]:
    return {over: iteration_count(symbols, over) for over in grid.ranges}


def _holds_grid(region: ops.Region) -> bool:
    return any(isinstance(op, ops.Grid) for op in walk(region))
