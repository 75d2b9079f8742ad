"""The state of one translation: the IR so far, its names, and what is known of its symbols."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from tiledsl.errors import Code, Diagnostic, Position
from tiledsl.ir import ops
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.builder import Builder
from tiledsl.ir.conditions import Compare, Condition, Junction, Relation, all_of, at_most
from tiledsl.ir.dtypes import DType, i64, integer_range
from tiledsl.ir.expr import ZERO, Apply, Atom, Expr, Operator, Sym, as_expr
from tiledsl.ir.sparsity import GROUP
from tiledsl.ir.traversal import results
from tiledsl.ir.types import Value
from tiledsl.language.context import Refusal

if TYPE_CHECKING:
    from tiledsl.capability.target import Target


@dataclass
class Findings:
    """What a translation gathers besides operations. A loop that is traced again takes it back."""

    names: set[str] = field(default_factory=set)
    blocks: dict[Sym, ops.Block] = field(default_factory=dict)
    requires: dict[str, Position] = field(default_factory=dict)
    where: list[Condition] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    constants_missed: int = 0
    """How many of the errors were a `NotConstant`."""

    def copy(self) -> Findings:
        return Findings(**{name: copy.copy(part) for name, part in vars(self).items()})


class Trace(Builder):
    def __init__(
        self,
        dims: Sequence[Sym],
        integers: Sequence[Sym],
        fixed: Mapping[Sym, int],
        dtypes: Mapping[str, DType],
        target: Target | None,
        call: Callable[..., Any],
    ) -> None:
        super().__init__()
        self.dims, self.integers, self.fixed, self.target = dims, integers, fixed, target
        self.dtypes = dtypes
        self.statements = 0
        self.coherent = True
        """False once an error has cost it a jump, or a loop whose results are still in use."""
        self.call = call
        """Calls a function, inlining it from its source."""
        self.findings = Findings({symbol.name for symbol in (*dims, *integers)})
        self.bounds = Bounds(
            {
                **dict.fromkeys(dims, (ZERO, as_expr(ops.DIM_LIMIT - 1))),
                **{symbol: _exprs(*integer_range(i64)) for symbol in integers},
            }
        )
        self.in_grid = False
        self.conditional = False
        """What is being traced is inside a run-time branch."""
        self.unchecked: str | None = None
        self.requires: tuple[str, ...] = ()
        """The capabilities stated by the functions that are being inlined."""
        self.granted: set[str] = set()
        """The capabilities for which `tile.target.has` has said yes."""
        self.assigning: str | None = None
        """The variable that the current statement assigns."""
        self.labels: dict[Value, str] = {}
        """The first variable that held each scalar."""
        self.made: dict[Value, ops.Op] = {}
        self._bound: dict[Value, Sym] = {}
        self._ranges: dict[Sym, ops.Range] = {}
        """The range of each loop variable in scope."""

    def add(self, op: ops.Op) -> None:
        made = results(op)
        touches_memory = isinstance(op, ops.Load | ops.Store | ops.Atomic)
        if not self.in_grid and (touches_memory or any(value.shape for value in made)):
            raise Refusal(
                "syntax",
                "arrays and tiles can be used only inside a grid loop",
                "put this in a grid loop; `for _ in tile.grid(1):` makes a single program",
            )
        super().add(op)
        self.made.update(dict.fromkeys(made, op))

    def require(self, condition: Condition, code: Code, message: str, help: str | None) -> None:
        self.add(ops.Require(condition, code, message, help))

    def fresh(self, wanted: str) -> str:
        """A name like `wanted` that nothing else in the kernel has."""
        name, count = wanted, 1
        while name in self.findings.names:
            count += 1
            name = f"{wanted}#{count}"
        self.findings.names.add(name)
        return name

    def symbol_of(self, value: Value) -> Sym:
        """The symbol that names an integer scalar."""
        if value not in self._bound:
            made = self.made.get(value)
            origin = f"{made.access.array.name}.value" if isinstance(made, ops.Load) else "index"
            name = self.fresh(self.labels.get(value) or value.name or origin)
            self._bound[value] = self.bind(Sym(name), value)
            self.bounds = self.bounds.after(self.ops[-1])
        return self._bound[value]

    def block_size(self, name: str, variable: str) -> Sym:
        size = Sym(f"{name}.size")
        self.findings.blocks[size] = ops.Block(size, variable)
        self.bounds = self.bounds.within(size, 1, ops.DIM_LIMIT)
        return size

    def assume(self, condition: Condition) -> None:
        """Uses `condition` for the rest of the scope, to simplify extents."""
        match condition:
            case Junction(True, parts):
                for part in parts:
                    self.assume(part)
            case Compare(Apply(Operator.MOD, Sym() as symbol, divisor), Relation.EQ, rest) if (
                rest == ZERO and (divisor.constant or 0) > 0
            ):
                multiples = {**self.bounds.multiples, symbol: divisor.offset}
                self.bounds = replace(self.bounds, multiples=multiples)
            case Compare(left, Relation.EQ, right):
                self.bounds = self.bounds.assuming(
                    all_of(at_most(left, right), at_most(right, left))
                )
            case _:
                self.bounds = self.bounds.assuming(condition)

    @contextmanager
    def scope(
        self, ranges: Sequence[ops.Range] = (), into: list[ops.Op] | None = None
    ) -> Iterator[list[ops.Op]]:
        """Collects the operations of a region, or adds more `into` one."""
        saved = self.ops, self.bounds, self._bound, self._ranges, self.in_grid, self.conditional
        self.ops = [] if into is None else into
        self._bound = dict(self._bound)
        self._ranges = self._ranges | {symbol: over for over in ranges for symbol in over.symbols}
        for over in ranges:
            self.bounds = self.bounds.inside(over)
        try:
            yield self.ops
        finally:
            self.ops, self.bounds, self._bound, self._ranges, self.in_grid, self.conditional = saved

    def checkpoint(self) -> Callable[[], None]:
        """Gives a function that puts this region and the findings back as they are now."""
        made, findings, coherent = list(self.ops), self.findings.copy(), self.coherent

        def restore() -> None:
            self.ops[:], self.findings, self.coherent = made, findings, coherent

        return restore

    def in_scope(self, form: Expr | Condition) -> bool:
        return form.variables <= {*self.dims, *self.integers, *self._ranges, *self._bound.values()}

    def is_loaded(self, expr: Expr) -> bool:
        """Whether `expr` may depend on array contents."""
        for symbol in expr.symbols:
            match self._ranges.get(symbol):
                case ops.Steps(_, low, high, step) | ops.Spans(_, _, _, low, high, step):
                    if any(map(self.is_loaded, (low, high, step))):
                        return True
        return not expr.symbols.isdisjoint(self._bound.values())

    def has_capacity(self, extent: Expr) -> bool:
        """Whether block sizes, dims and `int` arguments alone put a bound on `extent`."""
        known = {*self.dims, *self.integers, *self.findings.blocks}
        lengths = {over.length for over in self._ranges.values() if isinstance(over, ops.Spans)}
        if extent.symbols <= known | lengths:
            return True
        # With all of those at 1, only what is unbounded is still as large as an `i32`.
        ranges = {s: _exprs(1, 1) if s in known else r for s, r in self.bounds.ranges.items()}
        return Bounds(ranges).upper(extent) < 1 << 24

    def align(self, expr: Expr, multiple: int = GROUP) -> bool:
        """Whether `multiple` divides `expr`. Block sizes in it are made to comply."""
        return all(
            factor % multiple == 0 or any(self._align(atom, multiple) for atom in atoms)
            for atoms, factor in expr.terms
        ) or (self.bounds.divisor(expr) % multiple == 0)

    def _align(self, atom: Atom, multiple: int) -> bool:
        if not isinstance(atom, Sym):
            return False
        blocks, over = self.findings.blocks, self._ranges.get(atom)
        if atom in blocks:
            both = math.lcm(blocks[atom].multiple_of, multiple)
            blocks[atom] = replace(blocks[atom], multiple_of=both)
            return True
        if isinstance(over, ops.Spans) and atom != over.number:
            ends = (over.low,) if atom == over.start else (over.low, over.high)
            return all(self.align(each, multiple) for each in (*ends, over.size))
        return self.bounds.divisor(atom) % multiple == 0


def _exprs(low: int, high: int) -> tuple[Expr, Expr]:
    return as_expr(low), as_expr(high)
