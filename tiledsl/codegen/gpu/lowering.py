"""Walks the tile IR of one role, and turns it into lane IR."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from tiledsl.codegen.gpu import lanes, memory
from tiledsl.codegen.gpu.assignment import assign_layouts, recomputed
from tiledsl.codegen.gpu.atomics import lower_atomic
from tiledsl.codegen.gpu.builder import TRUE
from tiledsl.codegen.gpu.context import Context, Held, Packed, Tile
from tiledsl.codegen.gpu.lanes import Operand, Register
from tiledsl.codegen.gpu.layouts import viewed
from tiledsl.codegen.gpu.ordering import Touch, Unfinished
from tiledsl.codegen.gpu.products import lower_dot
from tiledsl.codegen.gpu.programs import Dealer
from tiledsl.codegen.gpu.reductions import lower_reduce, lower_scan
from tiledsl.codegen.gpu.shared import Shared
from tiledsl.codegen.gpu.staged import Fetch
from tiledsl.codegen.gpu.views import lower_view
from tiledsl.errors import CompilerError
from tiledsl.ir import ops
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import i32, i64
from tiledsl.ir.simplify import is_zero
from tiledsl.ir.traversal import definitions, results, use_counts
from tiledsl.ir.types import Value

Extension = Callable[[Context, ops.Op], bool]
"""Lowers an operation with a chip's own instructions, or gives False."""


class Lowering:
    def __init__(
        self,
        ctx: Context,
        region: ops.Region,
        dealer: Dealer,
        extension: Extension,
        written: set[str],
        ordered: set[str],
    ) -> None:
        self._ctx, self._dealer, self._extension = ctx, dealer, extension
        self._written, self._ordered = written, ordered
        self._unfinished, self._anything = Unfinished(), Unfinished(written=frozenset(ordered))
        self._outermost = region.ops
        self._made, self._uses = definitions(region), use_counts(region)
        ctx.layouts = assign_layouts(region, ctx.facts, ctx.threads.count, ctx.threads.warp_size)
        cheap = recomputed(region)
        ctx.recipes = {value: op for value, op in self._made.items() if value in cheap}

    def run(self, region: ops.Region) -> None:
        ctx = self._ctx
        chain: list[ops.Map] = []
        for op in region.ops:
            result = getattr(op, "result", None)
            if result in ctx.recipes:
                continue
            if isinstance(op, ops.Constant):
                ctx[op.result] = ctx.compute(op, ctx.everywhere)
                continue
            if chain and not (
                isinstance(op, ops.Map) and self._same_elements(op.result, chain[0].result)
            ):
                self._fused(chain)
                chain = []
            if isinstance(op, ops.Map):
                chain.append(op)
                continue
            with self._recording(op):
                if not self._extension(ctx, op):
                    self._lower(op)
        self._fused(chain)

    def _recording(self, op: ops.Op) -> AbstractContextManager[None]:
        ctx, node = self._ctx, op if isinstance(op, ops.Store) else next(iter(results(op)), None)
        return ctx.journal.recording(op, ctx.indices, ctx.layouts.get(node) if node else None)

    def _same_elements(self, a: Value, b: Value) -> bool:
        return a.shape == b.shape and self._ctx.layouts[a] == self._ctx.layouts[b]

    def _fused(self, chain: Sequence[ops.Map]) -> None:
        if not chain:
            return
        ctx, made = self._ctx, {op.result for op in chain}
        layout = ctx.layouts[chain[0].result]
        # Operands are brought here first, so that a report can say which line moved them.
        for op in chain:
            with self._recording(op):
                for value in (v for v in op.operands if v not in made):
                    ctx.fitting(value, layout)
        for value, tile in ctx.chained(chain, layout).items():
            ctx[value] = tile

    def _lower(self, op: ops.Op) -> None:
        ctx = self._ctx
        if isinstance(op, Touch) and op.access.array.memory in self._ordered:
            if self._unfinished.conflicts(op):
                ctx.threads.barrier()
                self._unfinished = Unfinished()
            self._unfinished = self._unfinished.after(op)
        match op:
            case ops.Index(result) | ops.Holds(result):
                ctx[result] = ctx.compute(op, ctx.everywhere)
            case ops.View(result) if viewed(op, ctx.layouts[result]):
                ctx[result] = ctx.compute(op, ctx.layouts[result])
            case ops.View():
                lower_view(ctx, op)
            case ops.Load(_, access, fill):
                memory.lower_load(
                    ctx, op, access.array.memory not in self._written, is_zero(self._made.get(fill))
                )
            case ops.Store():
                memory.lower_store(ctx, op)
            case ops.Atomic(result):
                lower_atomic(ctx, op, self._uses[result] > 0)
            case ops.Reduce():
                lower_reduce(ctx, op)
            case ops.Scan():
                lower_scan(ctx, op)
            case ops.Dot():
                lower_dot(ctx, op)
            case Fetch(result, source) if isinstance(shared := ctx[source], Shared):
                layout = ctx.layouts[result]
                ctx[result] = Tile(
                    layout, shared.shape, shared.load(ctx.elements(layout, shared.shape))
                )
            case ops.Bind(symbol, value):
                bounds = ctx.indices.bounds.after(op)
                wide = ctx.b.cast(ctx.scalar(value), i32 if bounds.exact(symbol, bits=32) else i64)
                ctx.indices = ctx.indices.binding({symbol: wide}, bounds)
            case ops.If():
                self._branch(op)
            case ops.Loop():
                self._loop(op)
            case ops.Grid(_, body):
                # A program need not wait for the one before, with which it cannot race.
                self._unfinished = Unfinished() if op in self._outermost else self._anything
                with self._dealer.programs(op, ctx.indices) as symbols, ctx.scope():
                    ctx.indices = ctx.indices.binding(symbols, ctx.indices.bounds.entering(op))
                    self.run(body)
                self._unfinished = self._anything
            case _:
                raise CompilerError(
                    f"tiledsl has no GPU lowering for {type(op).__name__}, at {op.at}"
                )

    def _as(self, values: Sequence[Value], homes: Sequence[Value]) -> list[Held]:
        """Each value, held as the one that it is about to become."""
        ctx = self._ctx
        return [
            ctx.tile(value, ctx.layouts[home])
            if value in ctx.recipes or isinstance(ctx[value], Tile)
            else ctx[value]
            for value, home in zip(values, homes, strict=True)
        ]

    def _branch(self, op: ops.If) -> None:
        ctx, b = self._ctx, self._ctx.b
        condition, bodies = ctx.scalar(op.condition), []
        variables: list[Held] | None = None
        before = self._unfinished
        for region in (op.then, op.otherwise):
            self._unfinished = before
            with b.nested() as body, ctx.scope():
                self.run(region)
                yielded = self._as(region.yields, op.results)
                variables = variables or [_in_variables(held) for held in yielded]
                b.assign(_variables(variables), _operands(yielded))
            bodies.append(tuple(body))
        b.add(lanes.If(condition, *bodies))
        self._unfinished = self._anything
        for result, held in zip(op.results, variables or (), strict=True):
            ctx[result] = held

    def _loop(self, op: ops.Loop) -> None:
        ctx, b, body = self._ctx, self._ctx.b, op.body
        inits = self._as(op.inits, body.params)
        carried = [_in_variables(held) for held in inits]
        b.assign(_variables(carried), _operands(inits))
        going = b.variable(TRUE) if op.breaks else TRUE
        counter = stop = None

        def unfinished() -> Operand:
            return b.every(going, b.compute(prim.LT, counter, stop) if counter and stop else TRUE)

        def iterate(region: ops.Region) -> None:
            self._unfinished = self._anything
            with ctx.scope():
                self.run(region)
                yielded = self._as(region.yields[: len(carried)], body.params)
                moves = dict(zip(_variables(carried), _operands(yielded), strict=True))
                if isinstance(going, Register):
                    moves[going] = b.compute(prim.NOT, ctx.scalar(region.yields[-1]))
            moves |= {counter: b.plus(counter, 1)} if counter else {}
            b.assign(list(moves), list(moves.values()))

        with ctx.scope():
            ctx.indices = ctx.indices.ahead_of(op)
            if isinstance(over := op.range, ops.Steps):
                dtype = ctx.indices.width(over.stop)
                counter, stop = (
                    b.variable(ctx.indices.value(over.start, dtype)),
                    ctx.indices.value(over.stop, dtype),
                )
                ctx.indices = ctx.indices.binding(
                    {over.symbol: counter}, ctx.indices.bounds.entering(op)
                )
            for param, held in zip(body.params, carried, strict=True):
                ctx[param] = held
            with b.repeat(unfinished):
                match body.ops:
                    # The usual case gets a loop to itself, or compilers merge the two bodies' ends.
                    case (ops.Holds(flag, usual), ops.If(made, condition, fast, slow)) if (
                        made == body.yields and condition is flag and self._uses[flag] == 1
                    ):
                        with b.repeat(lambda: b.every(unfinished(), ctx.indices.test(usual))):
                            iterate(fast)
                        with b.when(unfinished()):
                            iterate(slow)
                    case _:
                        iterate(body)
        self._unfinished = self._anything
        for result, held in zip(op.results, carried, strict=True):
            ctx[result] = held


def _operands(helds: Sequence[Held]) -> list[Operand]:
    """In the order of their places, whichever order a tile's registers were made in."""
    found: list[Operand] = []
    for held in helds:
        if isinstance(held, Shared):
            found.append(held.base)
        else:
            found += [held.registers[point] for point in sorted(held.registers)]
    return found


def _variables(helds: Sequence[Held]) -> list[Register]:
    return [operand for operand in _operands(helds) if isinstance(operand, Register)]


def _in_variables(held: Held) -> Held:
    """Fresh variables that can hold the like of this."""
    if isinstance(held, Tile | Packed):
        return replace(
            held, registers={p: Register(x.dtype, variable=True) for p, x in held.registers.items()}
        )
    return replace(held, base=Register(held.base.dtype, variable=True))
