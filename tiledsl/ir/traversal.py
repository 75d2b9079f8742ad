"""Generic reading and rewriting of operations, driven by their dataclass fields."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from tiledsl.ir.conditions import Compare, Junction
from tiledsl.ir.expr import Expr, Substitution, Sym
from tiledsl.ir.ops import Access, Bind, Grid, Loop, Op, Region, Spans, Steps
from tiledsl.ir.types import Array, Value

Node = TypeVar("Node")

_DEFINING = ("result", "results", "params")
_NESTED = (Op, Region, Access, Steps, Spans, Compare, Junction, Array)


def _field_names(node: object) -> tuple[str, ...]:
    node_type: Any = type(node)
    return _declared_fields(node_type)


@cache
def _declared_fields(node_type: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(node_type) if field.name != "at")


def _leaves(node: object) -> Iterator[object]:
    """What a node holds, short of the contents of its regions and the values that it defines."""
    if isinstance(node, tuple):
        for item in node:
            yield from _leaves(item)
    elif isinstance(node, _NESTED) and not isinstance(node, Region):
        if isinstance(node, Array):
            yield node
        for name in _field_names(node):
            if name not in _DEFINING:
                yield from _leaves(getattr(node, name))
    else:
        yield node


def results(op: Op) -> tuple[Value, ...]:
    result = getattr(op, "result", None)
    return getattr(op, "results", ()) if result is None else (result,)


def operands(op: Op) -> list[Value]:
    """The values that `op` itself uses. See `free_values` for those of its regions too."""
    return [leaf for leaf in _leaves(op) if isinstance(leaf, Value)]


def regions(op: Op) -> list[Region]:
    fields = (getattr(op, name) for name in _field_names(op))
    return [field for field in fields if isinstance(field, Region)]


def bound_symbols(op: Op) -> tuple[Sym, ...]:
    """The symbols that `op` defines: for its regions or, as a `Bind`, for what follows it."""
    match op:
        case Bind(symbol):
            return (symbol,)
        case Loop(range=Steps() | Spans() as over):
            return over.symbols
        case Grid(ranges):
            return tuple(symbol for over in ranges for symbol in over.symbols)
    return ()


def walk(region: Region) -> Iterator[Op]:
    """Every operation, nested ones included, in source order."""
    for op in region.ops:
        yield op
        for inner in regions(op):
            yield from walk(inner)


def definitions(region: Region) -> dict[Value, Op]:
    return {value: op for op in walk(region) for value in results(op)}


def users(region: Region) -> dict[Value, list[Op]]:
    """The operations that use each value. One that a region yields is used by its owner."""
    found: dict[Value, list[Op]] = {}
    for op in walk(region):
        for value in (*operands(op), *(v for inner in regions(op) for v in inner.yields)):
            found.setdefault(value, []).append(op)
    return found


def use_counts(region: Region) -> Counter[Value]:
    return Counter({value: len(ops) for value, ops in users(region).items()}) + Counter(
        region.yields
    )


def free_values(op: Op) -> list[Value]:
    """The values from outside that `op` or its regions use, in order of first use."""
    found = dict.fromkeys(operands(op))
    for region in regions(op):
        inside = {*region.params, *(value for inner in region.ops for value in results(inner))}
        used = (*(value for inner in region.ops for value in free_values(inner)), *region.yields)
        found.update(dict.fromkeys(value for value in used if value not in inside))
    return list(found)


def free_symbols(op: Op) -> set[Sym]:
    """The symbols from outside that `op`, its types or its regions mention."""
    exprs = [leaf for leaf in _leaves(op) if isinstance(leaf, Expr)]
    exprs += [extent for value in (*results(op), *operands(op)) for extent in value.shape]
    found = {symbol for expr in exprs for symbol in expr.symbols}
    for region in regions(op):
        inside: set[Sym] = set()
        for inner in reversed(region.ops):
            inside -= {inner.symbol} if isinstance(inner, Bind) else set()
            inside |= free_symbols(inner)
        found |= inside
    return found - set(bound_symbols(op))


def expressions(region: Region) -> Iterator[Expr]:
    """Those that its operations hold, nested ones included, but not those in types."""
    return (leaf for op in walk(region) for leaf in _leaves(op) if isinstance(leaf, Expr))


def arrays(op: Op) -> list[Array]:
    """The arrays that `op` or its regions name, in order of first use."""
    leaves = (leaf for inner in walk(Region((op,))) for leaf in _leaves(inner))
    return list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Array)))


def transform(node: Node, change: Callable[[Any], Any]) -> Node:
    """Rebuilds `node` with `change` applied to each `Value`, `Expr` and `Array` in it."""

    def visit(item: Any) -> Any:
        if isinstance(item, Value | Expr):
            return change(item)
        if isinstance(item, tuple):
            parts = tuple(map(visit, item))
            return item if all(a is b for a, b in zip(parts, item, strict=True)) else parts
        if not isinstance(item, _NESTED):
            return item
        changed = {
            name: new
            for name in _field_names(item)
            if (new := visit(old := getattr(item, name))) is not old
        }
        rebuilt = dataclasses.replace(item, **changed) if changed else item
        return change(rebuilt) if isinstance(item, Array) else rebuilt

    return visit(node)  # type: ignore[no-any-return]


def replace_values(node: Node, values: Mapping[Value, Value]) -> Node:
    if not values:
        return node
    return transform(node, lambda item: values.get(item, item) if isinstance(item, Value) else item)


def substitute(node: Node, symbols: Substitution) -> Node:
    """Replaces variables everywhere but in the types of values. See `clone` for those."""
    return transform(
        node, lambda item: item.substitute(symbols) if isinstance(item, Expr) else item
    )


def clone(node: Node, values: dict[Value, Value], symbols: Substitution | None = None) -> Node:
    """A copy of an operation or region that defines new values, which are added to `values`.

    Uses of `values` and of `symbols` are replaced. `symbols` must not be bound inside.
    """
    region = node if isinstance(node, Region) else Region((node,))  # type: ignore[arg-type]
    defined = [*region.params]
    for op in walk(region):
        defined += [*results(op), *(value for inner in regions(op) for value in inner.params)]
    substitution = symbols or {}
    for value in defined:
        shape = tuple(extent.substitute(substitution) for extent in value.shape)
        values[value] = dataclasses.replace(value, shape=shape)

    def change(item: Value | Expr | Array) -> Value | Expr | Array:
        if isinstance(item, Value):
            return values.get(item, item)
        return item.substitute(substitution) if isinstance(item, Expr) else item

    return transform(node, change)


def map_regions(op: Node, change: Callable[[Region], Region]) -> Node:
    changed = {
        name: change(field)
        for name in _field_names(op)
        if isinstance(field := getattr(op, name), Region)
    }
    return dataclasses.replace(op, **changed) if changed else op  # type: ignore[type-var]


def rewrite(region: Region, rule: Callable[[Op], Iterable[Op] | None]) -> Region:
    """Replaces each operation, innermost first, by those that `rule` gives; None keeps it.

    The replacement defines the same results.
    """
    ops: list[Op] = []
    for op in region.ops:
        op = map_regions(op, lambda inner: rewrite(inner, rule))
        replacement = rule(op)
        ops.extend((op,) if replacement is None else replacement)
    return dataclasses.replace(region, ops=tuple(ops))


def pick(values: Sequence[Value], places: Iterable[int]) -> tuple[Value, ...]:
    return tuple(values[place] for place in places)
