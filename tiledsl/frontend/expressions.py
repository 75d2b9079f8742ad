"""Evaluates Python's expressions. Operations on tiles add to the trace; the rest is done now."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tiledsl.frontend import control
from tiledsl.frontend.frames import Frame, available, placed
from tiledsl.frontend.merging import is_numeric
from tiledsl.frontend.python import Text, is_dynamic, natively, scalar, settled, text_of, unrolled
from tiledsl.frontend.unsupported import unsupported, without_attribute
from tiledsl.ir.dtypes import bool_
from tiledsl.ir.types import Value
from tiledsl.language.context import NotConstant, Refusal
from tiledsl.language.elementwise import logical_not, truth
from tiledsl.language.memory import ArrayRef
from tiledsl.language.operands import as_tile, describe
from tiledsl.language.tile import Tile
from tiledsl.language.trace import Trace

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.Pow: operator.pow, ast.MatMult: operator.matmul,
    ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.BitXor: operator.xor,
    ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda item, items: _contains(items, item),
    ast.NotIn: lambda item, items: _negated(_contains(items, item)),
}  # fmt: skip
_CHOICE = "<choice>"


class Evaluator:
    """Evaluates in one frame. `Executor` adds the statements."""

    def __init__(self, trace: Trace, frame: Frame) -> None:
        self.trace, self.frame = trace, frame

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        """Gives the position of `node` to the operations and the errors of the block."""
        outer, self.trace.at = self.trace.at, self.frame.position(node)
        try:
            yield
        except Refusal as refusal:
            raise placed(refusal, self.trace.at) from None
        finally:
            self.trace.at = outer

    def evaluate(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Constant):
            return node.value
        with self.at(node):
            return settled(self._evaluate(node))

    def _evaluate(self, node: ast.expr) -> object:
        match node:
            case ast.Name(name):
                return self.frame.lookup(name)
            case ast.Attribute(owner, name):
                return self._attribute(self.evaluate(owner), name)
            case ast.Subscript(owner, index):
                return item_of(self.evaluate(owner), self.evaluate(index))
            case ast.Call(callee, args, keywords):
                function = self.evaluate(callee)
                return self.call(function, self._items(args), self._keywords(keywords))
            case ast.BinOp(left, op, right):
                return operate(op, self.evaluate(left), self.evaluate(right))
            case ast.UnaryOp(ast.Not(), operand):
                return _negated(self.test(operand))
            case ast.UnaryOp(op, operand):
                return operate(op, self.evaluate(operand))
            case ast.Compare(left, ops, rights):
                return self._compare(self.evaluate(left), ops, rights)
            case ast.BoolOp(op, values):
                return self._connect(isinstance(op, ast.And), values, self.evaluate)
            case ast.IfExp(test, then, otherwise):
                arms = lambda: self.evaluate(then), lambda: self.evaluate(otherwise)
                return self._choose(self.test(test), *arms)
            case ast.Tuple(items):
                return tuple(self._items(items))
            case ast.List(items):
                return self._items(items)
            case ast.Slice(start, stop, step):
                return slice(*(end and self.evaluate(end) for end in (start, stop, step)))
            case ast.NamedExpr(target, value):
                self.assign(target, result := self.evaluate(value))
                return result
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
                inner = replace(self.frame, variables=dict(self.frame.variables))
                return list(type(self)(self.trace, inner)._comprehend(item, loops))
            case ast.JoinedStr(pieces):
                return self._format(pieces)
            case ast.Lambda():
                return self.close(node)
        raise unsupported(node)

    def call(self, function: object, args: Sequence[object], kwargs: dict[str, object]) -> object:
        raise NotImplementedError

    def close(self, node: ast.Lambda | ast.FunctionDef) -> object:
        raise NotImplementedError

    def test(self, node: ast.expr) -> bool | Tile:
        """Evaluates `node` for its truth alone."""
        with self.at(node):
            if isinstance(node, ast.BoolOp):
                return _truth(self._connect(isinstance(node.op, ast.And), node.values, self.test))
            return _truth(self.evaluate(node))

    def assign(self, target: ast.expr, value: object) -> None:
        with self.at(target):
            match target:
                case ast.Name(name):
                    self.frame.variables[name], self.frame.assigned_at[name] = value, self.trace.at
                    if isinstance(value, Tile) and isinstance(value.data, Value):
                        self.trace.labels.setdefault(value.data, name)
                case ast.Subscript(owner, index):
                    store(self.evaluate(owner), self.evaluate(index), value)
                case ast.Tuple(targets) | ast.List(targets):
                    for inner, item in _unpacked(targets, value):
                        self.assign(inner, item)
                case _:
                    raise unsupported(target)

    def _attribute(self, owner: object, name: str) -> object:
        if not self.frame.stand_in and (refusal := without_attribute(owner, name)):
            raise refusal
        return natively(getattr, owner, name)

    def _items(self, nodes: Sequence[ast.expr]) -> list[object]:
        items: list[object] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += unrolled(self.evaluate(node.value))
            else:
                items.append(self.evaluate(node))
        return items

    def _keywords(self, keywords: Sequence[ast.keyword]) -> dict[str, object]:
        found: dict[str, object] = {}
        for keyword in keywords:
            value = self.evaluate(keyword.value)
            found |= {keyword.arg: value} if keyword.arg else natively(dict, value)
        return found

    def _choose(
        self, condition: bool | Tile, then: Callable[[], object], otherwise: Callable[[], object]
    ) -> object:
        def keep(arm: Callable[[], object]) -> Callable[[], None]:
            def action() -> None:
                value = arm()
                self.frame.variables[_CHOICE] = value

            return action

        control.branch(self.frame, condition, keep(then), keep(otherwise))
        return available(self.frame.variables.pop(_CHOICE))

    def _connect(
        self, every: bool, nodes: Sequence[ast.expr], evaluate: Callable[[ast.expr], object]
    ) -> object:
        """`and` or `or`. What follows is evaluated only where it decides."""
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        decided = not every if isinstance(first, Tile) and first.dtype is bool_ else first
        arms = lambda: self._connect(every, nodes[1:], evaluate), lambda: decided
        return self._choose(_truth(first), *arms[:: 1 if every else -1])

    def _compare(
        self, left: object, ops: Sequence[ast.cmpop], rights: Sequence[ast.expr]
    ) -> object:
        right = self.evaluate(rights[0])
        result = operate(ops[0], left, right)
        if len(ops) == 1:
            return result
        return self._choose(
            _truth(result), lambda: self._compare(right, ops[1:], rights[1:]), lambda: False
        )

    def _comprehend(self, item: ast.expr, loops: Sequence[ast.comprehension]) -> Iterator[object]:
        if not loops:
            yield self.evaluate(item)
            return
        for value in unrolled(self.evaluate(loops[0].iter)):
            self.assign(loops[0].target, value)
            if all(map(self.test, loops[0].ifs)):
                yield from self._comprehend(item, loops[1:])

    def _format(self, pieces: Sequence[ast.expr]) -> str | Text:
        parts: list[str | Value] = []
        for piece in pieces:
            if not isinstance(piece, ast.FormattedValue):
                parts.append(self.evaluate(piece))
                continue
            value, spec = self.evaluate(piece.value), piece.format_spec
            if not is_dynamic(value):
                value = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(
                    piece.conversion, lambda v: v
                )(value)
                value = natively(format, value, self.evaluate(spec) if spec else "")
            elif spec:
                raise Refusal("syntax", "a run-time value takes no format", "write it as {value}")
            parts += text_of(value)
        texts = [part for part in parts if isinstance(part, str)]
        return "".join(texts) if len(texts) == len(parts) else Text(tuple(parts))


def operate(op: ast.AST, *operands: object) -> object:
    function = _OPERATORS[type(op)]
    tuples = all(isinstance(operand, tuple) for operand in operands)
    if tuples and isinstance(op, ast.Eq | ast.NotEq) and is_dynamic(operands):
        same = _equal_tuples(*operands)
        return same if isinstance(op, ast.Eq) else _negated(same)
    if not isinstance(op, ast.Is | ast.IsNot | ast.In | ast.NotIn):
        # Arrays take no operators, and `as_tile` says why.
        operands = tuple(as_tile(o) if isinstance(o, ArrayRef) else o for o in operands)
    if isinstance(op, ast.Div | ast.FloorDiv | ast.Mod) and all(map(is_numeric, operands)):
        # Python raises for a divisor of 0, where the language gives what NumPy does.
        operands = (
            operands if is_dynamic(operands) or operands[1] else tuple(map(as_tile, operands))
        )
    return settled(natively(function, *operands))


def store(owner: object, index: object, value: object) -> None:
    if not isinstance(owner, ArrayRef | Tile):
        message = f"only an array can be assigned to, not {describe(owner)}"
        raise Refusal("syntax", message, "build a new tuple instead")
    owner[index] = value


def _truth(value: object) -> bool | Tile:
    if isinstance(value, Tile | ArrayRef):
        value = settled(truth(scalar(value)))
    return value if isinstance(value, Tile) else bool(natively(bool, value))


def _negated(condition: bool | Tile) -> bool | Tile:
    return not condition if isinstance(condition, bool) else logical_not(condition).weakened()


def _equal_tuples(left: Any, right: Any) -> bool | Tile:
    same = as_tile(len(left) == len(right))
    for pair in zip(left, right, strict=False):
        same &= _truth(operate(ast.Eq(), *pair))
    return _truth(same.weakened())


def _contains(items: Any, item: object) -> bool | Tile:
    if not is_dynamic((items, item)):
        return item in items
    found = as_tile(False)
    for candidate in unrolled(items):
        found |= scalar(item) == scalar(candidate)
    return found.weakened()


def item_of(owner: Any, index: object) -> object:
    if owner is None:
        raise Refusal("syntax", "this is None here", "test an optional argument with `is not None`")
    if isinstance(owner, tuple | list | dict | str) and is_dynamic(index):
        message = f"the index of a {type(owner).__name__} must be a constant"
        advice = "loop over it, or over a range of constants; or index a tile.stack"
        raise NotConstant("syntax", message, advice)
    return natively(operator.getitem, owner, index)


def _unpacked(targets: Sequence[ast.expr], value: object) -> Iterator[tuple[ast.expr, object]]:
    items, names = list(unrolled(value)), list(targets)
    for place, target in enumerate(targets):
        if isinstance(target, ast.Starred) and len(items) >= len(targets) - 1:
            rest = slice(place, place + len(items) - len(targets) + 1)
            items[rest], names[place] = [items[rest]], target.value
    if len(items) != len(names):
        raise Refusal("syntax", f"{len(items)} values cannot be unpacked into {len(names)}")
    return zip(names, items, strict=True)
