"""Executes Python's statements, and inlines calls. After an error it goes on, to find the rest."""

from __future__ import annotations

import ast
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

from tiledsl.errors import Diagnostic, KernelError
from tiledsl.frontend import control
from tiledsl.frontend.expressions import Evaluator, item_of, operate, store
from tiledsl.frontend.frames import BROKE, FAILED, FLAGS, RESULT, SKIPPING
from tiledsl.frontend.python import UNROLL_LIMIT, Text, unrolled
from tiledsl.frontend.source import assigned_names
from tiledsl.frontend.unsupported import unsupported
from tiledsl.ir import ops
from tiledsl.language.context import Refusal
from tiledsl.language.elementwise import truth
from tiledsl.language.loops import Blocks, Grid, as_range, loop_variables
from tiledsl.language.memory import Unchecked
from tiledsl.language.operands import as_tile
from tiledsl.language.tile import Tile

STATEMENT_LIMIT = 50_000
"""How many statements a kernel may come to, with its helpers inlined and its loops unrolled."""

_Jump = ast.Continue | ast.Break | ast.Return
_Loop = ast.For | ast.While


class Abandoned(KernelError):
    """A limit was passed, so that looking for more errors could take without end."""


class Executor(Evaluator):
    def block(self, statements: Sequence[ast.stmt]) -> None:
        for place, statement in enumerate(statements):
            rest = statements[place + 1 :]
            if self.frame.variables[SKIPPING] is not False:
                remainder = functools.partial(self.block, statements[place:])
                return control.unless_skipping(self.frame, remainder)
            if isinstance(statement, ast.If) and rest and _leaves(statement.body):
                # What follows is then the other branch, where the checker knows the condition.
                if self._guarded(statement, functools.partial(self._if, statement, rest)):
                    return
            else:
                self._guarded(statement, functools.partial(self._execute, statement))

    def _guarded(self, statement: ast.stmt, action: Callable[[], None]) -> bool:
        """Runs `action`, and tells whether it succeeded. If not, what it assigns has failed."""
        self.trace.statements += 1
        if self.trace.statements > STATEMENT_LIMIT:
            message = f"inlined and unrolled, the kernel has over {STATEMENT_LIMIT} statements"
            at, advice = self.frame.position(statement), "loop over a range, not a tuple"
            raise Abandoned([Diagnostic("resource", message, at, help=advice)])
        try:
            with self.at(statement):
                action()
        except Abandoned:
            raise
        except KernelError as error:
            self.trace.findings.diagnostics += error.diagnostics
            self.frame.variables.update(dict.fromkeys(assigned_names(statement), FAILED))
            if any(isinstance(inner, ast.Return) for inner in ast.walk(statement)):
                self.frame.variables[RESULT] = FAILED
            self.trace.coherent &= not any(isinstance(n, _Jump) for n in ast.walk(statement))
            return False
        return True

    def _execute(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets, value):
                self._assign(targets, value)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign([target], value)
            case ast.AugAssign(ast.Subscript(owner, index) as target, op, value):
                array, place = self.evaluate(owner), self.evaluate(index)
                with self.at(target):
                    store(array, place, operate(op, item_of(array, place), self.evaluate(value)))
            case ast.AugAssign(target, op, value):
                self.assign(target, operate(op, self.evaluate(target), self.evaluate(value)))
            case ast.Expr(value):
                self.evaluate(value)
            case ast.If():
                self._if(statement, ())
            case ast.For(orelse=[]):
                self._for(statement)
            case ast.While(orelse=[]):
                self._while(statement)
            case ast.Continue():
                self.frame.variables[SKIPPING] = True
            case ast.Break():
                self._must_stay_in_grid("break", self.frame.loops[-1:])
                self._break()
            case ast.Return(value):
                self._must_stay_in_grid("return", self.frame.loops)
                result = value and self.evaluate(value)
                self.frame.variables |= {RESULT: result, **dict.fromkeys(FLAGS, True)}
                self.frame.assigned_at[RESULT] = self.trace.at
            case ast.Assert(test, message):
                with self.at(test):
                    self._assert(test, message)
            case ast.With([ast.withitem(manager, None)], body):
                self._with(statement, self.evaluate(manager), body)
            case ast.FunctionDef(name, decorator_list=[]):
                self.frame.variables[name] = self.close(statement)
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                raise unsupported(statement)

    def _assign(self, targets: Sequence[ast.expr], node: ast.expr) -> None:
        self.trace.assigning = targets[0].id if isinstance(targets[0], ast.Name) else None
        value = self.evaluate(node)
        for target in targets:
            self.assign(target, value)

    def _if(self, statement: ast.If, rest: Sequence[ast.stmt]) -> None:
        arms = (
            functools.partial(self.block, arm)
            for arm in (statement.body, (*statement.orelse, *rest))
        )
        control.branch(self.frame, self.test(statement.test), *arms)

    def _must_stay_in_grid(self, word: str, loops: Sequence[bool]) -> None:
        if any(loops):
            message = f"`{word}` cannot leave a grid loop, whose programs run in any order"
            raise Refusal("syntax", message, "`continue` ends one program")

    def _break(self) -> None:
        self.frame.variables[SKIPPING] = self.frame.variables[BROKE] = True

    def _iteration(self, loop: _Loop, value: object, grid: bool = False) -> None:
        self.frame.loops.append(grid)
        try:
            if isinstance(loop, ast.For):
                self.assign(loop.target, value)
                self.block(loop.body)
            else:
                control.branch(
                    self.frame, self.test(loop.test), lambda: self.block(loop.body), self._break
                )
        finally:
            self.frame.loops.pop()

    def _for(self, loop: ast.For) -> None:
        iterable = self.evaluate(loop.iter)
        if isinstance(iterable, Grid):
            variables = loop_variables(loop.target, len(iterable.axes))
            axes = zip(iterable.axes, variables, strict=True)
            ranges, values = zip(*(axis.open(name) for axis, name in axes), strict=True)
            value = values[0] if len(values) == 1 else values
            control.grid(self.frame, ranges, lambda: self._iteration(loop, value, grid=True))
        elif (sequence := as_range(iterable)) is not None:
            if isinstance(sequence, Blocks) and not self.trace.in_grid:
                advice = "write tile.grid(tile.blocks(...)), or between grid loops use range"
                raise Refusal(
                    "syntax", "a loop over tile.blocks must be inside a grid loop", advice
                )
            over, value = sequence.open(*loop_variables(loop.target, 1))
            self._loop(loop, over, value, None if isinstance(sequence, Blocks) else sequence.known)
        else:
            self._unroll(loop, unrolled(iterable))
            control.leave_loop(self.frame)

    def _loop(
        self, loop: _Loop, over: ops.Range | None, value: object, turns: range | None
    ) -> None:
        """A run-time loop, unless its body needs constants that unrolling `turns` gives it."""
        start, missed = self._checkpoint(), self.trace.findings.constants_missed
        control.loop(self.frame, over, assigned_names(loop), lambda: self._iteration(loop, value))
        if self.trace.findings.constants_missed == missed or turns is None or turns[UNROLL_LIMIT:]:
            return
        refused = self._checkpoint()

        def goes_on(_: object) -> bool:
            unbroken = isinstance(loop, ast.For) or self.frame.variables[BROKE] is False
            return unbroken and self.trace.findings.constants_missed == missed

        start()
        self._unroll(loop, itertools.takewhile(goes_on, turns))
        ended = isinstance(loop, ast.For) or self.frame.variables[BROKE] is True
        if ended and self.trace.findings.constants_missed == missed:
            control.leave_loop(self.frame)
        else:
            refused()

    def _checkpoint(self) -> Callable[[], None]:
        restore_trace, variables = self.trace.checkpoint(), dict(self.frame.variables)

        def restore() -> None:
            restore_trace()
            self.frame.variables = variables

        return restore

    def _unroll(self, loop: _Loop, values: Iterable[object]) -> None:
        def iteration(value: object) -> None:
            self._iteration(loop, value)
            self.frame.variables[SKIPPING] = self.frame.variables[BROKE]

        self.frame.loops.append(False)
        try:
            for value in values:
                control.unless_skipping(self.frame, functools.partial(iteration, value))
        finally:
            self.frame.loops.pop()

    def _while(self, loop: ast.While) -> None:
        endless = isinstance(loop.test, ast.Constant) and loop.test.value and not _breaks(loop.body)
        self._loop(loop, None, None, range(UNROLL_LIMIT))
        if endless:
            self.frame.variables |= dict.fromkeys(FLAGS, True)

    def _assert(self, test: ast.expr, message: ast.expr | None) -> None:
        connective = isinstance(test, ast.BoolOp)
        condition = self.test(test) if connective else self.evaluate(test)
        if not isinstance(condition, Tile) and condition:
            return
        text = self.evaluate(message) if message else ast.unparse(test)
        if isinstance(text, Text | Tile):
            advice = "print the values before it"
            raise Refusal("syntax", "the message of an `assert` must be a constant", advice)
        if not isinstance(condition, Tile) and not self.trace.conditional:
            raise Refusal("syntax", f"the assertion fails at compile time: {text}")
        flags = truth(condition) if isinstance(condition, Tile) else as_tile(False)
        self.trace.add(ops.Assert(flags.value, str(text)))

    def _with(self, statement: ast.stmt, manager: object, body: Sequence[ast.stmt]) -> None:
        if not isinstance(manager, Unchecked):
            raise unsupported(statement)
        outer, self.trace.unchecked = self.trace.unchecked, manager.reason
        self.block(body)
        self.trace.unchecked = outer


def _leaves(body: Sequence[ast.stmt]) -> bool:
    return isinstance(body[-1], _Jump)


def _breaks(body: Sequence[ast.AST]) -> bool:
    """Whether these statements hold a `break` of the loop that they stand in."""
    inner = (node for node in body if not isinstance(node, _Loop))
    return any(isinstance(n, ast.Break) or _breaks(list(ast.iter_child_nodes(n))) for n in inner)
