"""The tensor algebra: what a model computes, with symbolic shapes and no word of hardware.

Nodes are immutable, and are made by the functions that `tiledsl.graph` exports, which broadcast,
check and fold. Each symbol in a shape or an index is an integer of at least 0.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import field, fields, replace
from typing import Any

from numpy.typing import NDArray

from tiledsl.errors import TileError
from tiledsl.forks import cached_property
from tiledsl.frozen import frozen
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import DType
from tiledsl.ir.expr import ONE, Expr, Sym
from tiledsl.ir.primitives import Primitive

Shape = tuple[Expr, ...]
Size = Expr | int
Number = bool | int | float


class GraphError(TileError):
    """The operands do not fit an operation of the algebra, or it cannot express them."""


def _operator(primitive: Primitive, swapped: bool = False) -> Callable[..., Node]:
    def method(*operands: Operand) -> Node:
        from tiledsl.graph.maps import apply

        return apply(primitive, *(operands[::-1] if swapped else operands))

    return method


@frozen(eq=False, repr=False)
class Node:
    """A tensor. `==` is identity; the other operators are NumPy's, within one dtype."""

    shape: Shape
    dtype: DType
    serial: int = field(default_factory=itertools.count().__next__, kw_only=True)
    """The order in which nodes were made is the order in which they had best run."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> Expr:
        return math.prod(self.shape, start=ONE)

    @cached_property
    def operands(self) -> tuple[Node, ...]:
        parts = (getattr(self, each.name) for each in fields(self)[3:])
        flat = (item for part in parts for item in (part if isinstance(part, tuple) else (part,)))
        return tuple(item for item in flat if isinstance(item, Node))

    def __repr__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    __add__, __radd__ = _operator(prim.ADD), _operator(prim.ADD, swapped=True)
    __sub__, __rsub__ = _operator(prim.SUB), _operator(prim.SUB, swapped=True)
    __mul__, __rmul__ = _operator(prim.MUL), _operator(prim.MUL, swapped=True)
    __truediv__, __rtruediv__ = _operator(prim.DIV), _operator(prim.DIV, swapped=True)
    __and__, __or__, __xor__ = _operator(prim.AND), _operator(prim.OR), _operator(prim.XOR)
    __lt__, __gt__ = _operator(prim.LT), _operator(prim.LT, swapped=True)
    __le__, __ge__ = _operator(prim.LE), _operator(prim.LE, swapped=True)
    __neg__, __invert__ = _operator(prim.NEG), _operator(prim.NOT)


Operand = Node | Expr | Number


@frozen(eq=False, repr=False)
class Input(Node):
    strides: Shape
    """In elements."""


@frozen(eq=False, repr=False)
class Constant(Node):
    array: NDArray[Any]
    """Row-major."""


@frozen(eq=False, repr=False)
class Literal(Node):
    value: Number


@frozen(eq=False, repr=False)
class Index(Node):
    """Each element is an expression of its own coordinates."""

    expr: Expr


@frozen(eq=False, repr=False)
class Map(Node):
    """Its arguments have its shape. Narrow floats may keep the precision of `f32` until a cast."""

    primitive: Primitive
    arguments: tuple[Node, ...]


@frozen(eq=False, repr=False)
class View(Node):
    """Element `c` is `source[index(c)]`: any reshape, transpose, slice, broadcast or window."""

    source: Node
    index: tuple[Expr, ...]
    partial: bool = False
    """The index may leave the source, for elements that a selection then discards."""


@frozen(eq=False, repr=False)
class Gather(Node):
    """Element `c` is `source[subscripts[0][c], ...]`."""

    source: Node
    subscripts: tuple[Node, ...]


@frozen(eq=False, repr=False)
class Reduce(Node):
    """Combines the axes of `source` that follow those of its own shape."""

    primitive: Primitive
    source: Node
    locates: bool = False
    """It gives the row-major position of the first extreme, not its value."""


@frozen(eq=False, repr=False)
class Scan(Node):
    """The running sums or products along the last axis."""

    primitive: Primitive
    source: Node


@frozen(eq=False, repr=False)
class Contract(Node):
    """`[..., M, K] @ [..., K, N]`."""

    left: Node
    right: Node
    tf32: bool = False


@frozen(eq=False, repr=False)
class Attention(Node):
    """Of `[B, H, S, D]`, `[B, H, L, D]` and `[B, H, L, E]`, giving `[B, S, H, E]`.

    `bias` and each of `masks` are `[B, H, S, L]`. A query that sees no key gives zeros.
    """

    queries: Node
    keys: Node
    values: Node
    scale: float
    bias: Node | None
    masks: tuple[Node, ...]
    diagonal: Expr | None
    """Query `i` sees no key after `i + diagonal`."""
    last: Node | None
    """Of shape `[B, H, S]`: the last key that each query may see."""


@frozen(eq=False, repr=False)
class Normalizer(Node):
    """For each query, as `[B, S, H]`, the logarithm of the sum of its unnormalized weights."""

    attention: Attention


@frozen(eq=False, repr=False)
class Reweighed(Node):
    """Sums `values` by attention's weights, or by their gradients, which it computes again.

    All its matrices are `[B, H, length, D]`, and it is `[B, S, H, D]`. Rows are queries and columns
    keys, or the reverse if it `is_turned`. `totals` and `means` have an element for each query.

        weights = exp(rows @ columns.T * scale - totals)
        weights *= left @ right.T - means        # if there are `slopes = left, right, means`
    """

    rows: Node
    columns: Node
    values: Node
    totals: Node
    slopes: tuple[Node, ...]
    scale: float
    is_causal: bool
    """Query `i` sees no key after `i`."""
    is_turned: bool


@frozen(eq=False, repr=False)
class Scatter(Node):
    """`base`, with each `values[c]` put at, or combined into, `[subscripts[0][c], ...]`."""

    base: Node
    subscripts: tuple[Node, ...]
    values: Node
    primitive: Primitive | None


@frozen()
class Graph:
    inputs: tuple[Input, ...]
    outputs: tuple[Node, ...]
    """Each becomes a new row-major array."""
    updates: tuple[tuple[Input, Node], ...] = ()
    """Inputs that are overwritten, once all that reads them has run."""
    hints: Mapping[Sym, int] = field(default_factory=dict)
    """Likely values of symbols. They guide fusion, and no result depends on them."""

    @property
    def roots(self) -> list[Node]:
        return [*self.outputs, *(value for _, value in self.updates)]


def walk(roots: Iterable[Node]) -> Iterator[Node]:
    """Every node that `roots` need, each after its operands."""
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            yield node
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(operand, False) for operand in reversed(node.operands)]


def rewritten(graph: Graph, rule: Callable[[Node], Node]) -> Graph:
    """Gives `rule` each node, with its operands already replaced by what `rule` made of them."""
    chosen: dict[Node, Node] = {}

    def renewed(part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple(map(renewed, part))
        return chosen[part] if isinstance(part, Node) else part

    for old in walk(graph.roots):
        new = old
        if any(chosen[operand] is not operand for operand in old.operands):
            new = replace(old, **{f.name: renewed(getattr(old, f.name)) for f in fields(old)[3:]})
        chosen[old] = rule(new)
    updates = tuple((target, chosen[value]) for target, value in graph.updates)
    return replace(graph, outputs=renewed(graph.outputs), updates=updates)


def deduplicated(graph: Graph) -> Graph:
    """Makes one node of all that compute the same."""
    known: dict[tuple[object, ...], Node] = {}

    def first_like(node: Node) -> Node:
        if isinstance(node, Input | Constant):
            return node
        parts = (getattr(node, each.name) for each in fields(node) if each.name != "serial")
        # As numbers, the two zeros are equal.
        key = type(node), *parts, isinstance(node, Literal) and repr(node.value)
        return known.setdefault(key, node)

    return rewritten(graph, first_like)
