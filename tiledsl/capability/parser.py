"""From the text of a capability to a checked expression. Only this module imports lark."""

from __future__ import annotations

import functools
import itertools
import math
from pathlib import Path

import lark
from lark import Token, Tree

from tiledsl.capability.named import DEFINITIONS
from tiledsl.capability.syntax import Apply, Clause, Expression, Junction, Like, Term, Variable
from tiledsl.capability.vocabulary import MAX_SIZE, SIZE, Atom, Kind, Sort, fold, suggestion
from tiledsl.errors import TargetError

MAX_LENGTH = 2000
MAX_DEPTH = 32
MAX_MAGNITUDE = 1 << 62
"""No part of a constraint may reach this, so 64-bit evaluation is exact."""

Node = Tree[Token]

_KINDS = {fold(kind.value): kind for kind in Kind}
_NAMED = {fold(name): text for name, text in DEFINITIONS.items()}


@functools.cache
def _grammar() -> lark.Lark:
    text = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    return lark.Lark(text, parser="lalr", maybe_placeholders=True)


def parse(text: str) -> Expression:
    """Named capabilities are replaced by their definitions. Any other name is left as a table's."""
    if len(text) > MAX_LENGTH:
        raise TargetError(f"a capability has {len(text)} characters, and the limit is {MAX_LENGTH}")
    try:
        return _expression(_tree(text))
    except TargetError as error:
        raise TargetError(f"cannot read the capability {text!r}: {error}") from None


def _tree(text: str) -> Node:
    try:
        tree = _grammar().parse(text)
    except lark.UnexpectedCharacters as error:
        raise TargetError(_unexpected(error.char, error.pos_in_stream)) from None
    except lark.UnexpectedToken as error:
        if error.token.type == "$END":
            raise TargetError("it ends too early") from None
        raise TargetError(_unexpected(error.token, error.token.start_pos)) from None
    level = [tree]
    for _ in range(MAX_DEPTH):
        level = [branch for node in level for branch in _branches(node)]
    if level:
        raise TargetError(f"it is nested more than {MAX_DEPTH} deep")
    return tree


def _unexpected(found: str, offset: int | None) -> str:
    hint = "; capabilities are joined with & and |" if found in ("and", "or", ",") else ""
    return f"unexpected {str(found)!r} at character {(offset or 0) + 1}{hint}"


def _branches(node: Node) -> list[Node]:
    return [child for child in node.children if isinstance(child, Tree)]


def _tokens(node: Node) -> list[str]:
    return [str(child) for child in node.children if isinstance(child, Token)]


def _expression(node: Node) -> Expression:
    match node.data:
        case "name":
            (name,) = _tokens(node)
            if fold(name) in _KINDS:
                raise TargetError(f"{name} takes arguments: {_signature(_KINDS[fold(name)])}")
            return parse(_NAMED[fold(name)]) if fold(name) in _NAMED else Like(name)
        case "clause":
            return _clause(node)
    return Junction(node.data == "all_of", tuple(map(_expression, _branches(node))))


def _signature(kind: Kind) -> str:
    return f"{kind.value}({', '.join(kind.parameters)})"


def _clause(node: Node) -> Clause:
    title, *texts = _tokens(node)
    kind = _KINDS.get(fold(title))
    if kind is None:
        known = suggestion(title, (kind.value for kind in Kind))
        raise TargetError(f"{title} takes no arguments, or is unknown; {known}")
    if len(texts) != len(kind.parameters):
        raise TargetError(
            f"{_signature(kind)} takes {len(kind.parameters)} arguments, not {len(texts)}"
        )
    conditions = [condition for where in _branches(node) for condition in _branches(where)]
    constrained = {text for each in node.find_data("word") for text in _tokens(each)}
    scope = _Scope()
    arguments = tuple(
        scope.argument(text, sort, text in constrained)
        for text, sort in zip(texts, kind.parameters.values(), strict=True)
    )
    constraints = (part for each in conditions for part in _conjuncts(scope.condition(each)))
    return Clause(kind, arguments, tuple(constraints))


def _conjuncts(term: Term) -> list[Term]:
    if isinstance(term, Apply) and term.sign == "and":
        return [part for operand in term.operands for part in _conjuncts(operand)]
    return [term]


def _word(text: str, sort: Sort) -> str:
    if word := sort.word(text):
        return word
    raise TargetError(f"{text} is not a {sort.name}; {suggestion(text, sort.words)}")


def _magnitude(term: Term) -> int:
    """A bound on the absolute value of an arithmetic term."""
    match term:
        case Apply("*", operands):
            return math.prod(map(_magnitude, operands))
        case Apply(_, operands):
            return sum(map(_magnitude, operands))
        case int():
            return term
    return MAX_SIZE


class _Scope:
    """The variables of one clause, which give its constraint their sorts."""

    def __init__(self) -> None:
        self.sorts: dict[str, Sort] = {}
        self.wildcards = itertools.count()

    def argument(self, text: str, sort: Sort, constrained: bool) -> Atom | Variable:
        if text == "_":
            return Variable(f"_ {next(self.wildcards)}")
        if sort is SIZE and text[0].isdecimal():
            if not 1 <= int(text) <= MAX_SIZE:
                raise TargetError(f"a size runs from 1 to {MAX_SIZE}, and {text} does not")
            return int(text)
        # Were any word a variable, a misspelt dtype would match every dtype.
        is_variable = text.isidentifier() and (len(text) == 1 or constrained)
        if sort is SIZE and not is_variable:
            raise TargetError(f"{text} is not a size: write a number, _ or a one-letter variable")
        if sort.word(text) or not is_variable:
            return _word(text, sort)
        if self.sorts.setdefault(text, sort) is not sort:
            raise TargetError(f"{text} is both a {self.sorts[text].name} and a {sort.name}")
        return Variable(text)

    def condition(self, node: Node) -> Term:
        parts = _branches(node)
        match node.data:
            case "either" | "both":
                sign = "or" if node.data == "either" else "and"
                return Apply(sign, tuple(map(self.condition, parts)))
            case "negated":
                return Apply("not", (self.condition(parts[0]),))
            case "comparison":
                links = zip(_tokens(node), itertools.pairwise(parts), strict=True)
                return Apply("and", tuple(self.compare(sign, *pair) for sign, pair in links))
            case "member" | "not_member":
                tests = (self.compare("==", parts[0], member) for member in _branches(parts[1]))
                among = Apply("or", tuple(tests))
                return among if node.data == "member" else Apply("not", (among,))
        raise TargetError("`where` takes comparisons, such as n % 8 == 0")

    def compare(self, sign: str, left: Node, right: Node) -> Term:
        names = [_tokens(side)[0] for side in (left, right) if side.data == "word"]
        sort = next((self.sorts[name] for name in names if name in self.sorts), SIZE)
        if sort is not SIZE and sign not in ("==", "!="):
            raise TargetError(f"a {sort.name} has no order: compare it with ==, != or `in`")
        return Apply(sign, (self.value(left, sort), self.value(right, sort)))

    def value(self, node: Node, sort: Sort) -> Term:
        if node.data == "word":
            (text,) = _tokens(node)
            if self.sorts.get(text) is sort:
                return Variable(text)
            if text in self.sorts:
                raise TargetError(f"{text} is a {self.sorts[text].name}, not a {sort.name}")
            if sort is SIZE:
                raise TargetError(f"{text} is not a variable among the arguments")
            return _word(text, sort)
        if sort is not SIZE or node.data not in ("number", "arithmetic"):
            raise TargetError(f"a {sort.name} is compared with something that is not one")
        term = int(_tokens(node)[0]) if node.data == "number" else self.arithmetic(node)
        if _magnitude(term) >= MAX_MAGNITUDE:
            raise TargetError("its arithmetic may exceed 62 bits")
        return term

    def arithmetic(self, node: Node) -> Term:
        (sign,) = _tokens(node)
        left, right = (self.value(side, SIZE) for side in _branches(node))
        if sign in ("//", "%") and not (isinstance(right, int) and right > 0):
            raise TargetError(f"{sign} takes a positive number on its right")
        return Apply(sign, (left, right))
