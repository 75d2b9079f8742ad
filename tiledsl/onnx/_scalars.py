"""Works out, while a graph is built, the elements of the small tensors that describe shapes.

Concat(Unsqueeze(Gather(Shape(x), 0)), [-1])   =>   [batch, -1]
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl import numerics
from tiledsl.graph import algebra as nodes
from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import GraphError, Node, Number
from tiledsl.ir import primitives as prim
from tiledsl.ir.conditions import Compare, Relation
from tiledsl.ir.dtypes import DType, f32, f64, i32, i64
from tiledsl.ir.expr import Expr, as_expr, coords
from tiledsl.onnx._errors import UnsupportedError
from tiledsl.onnx._sizes import Sizes

Scalar = Expr | Number
Place = tuple[int, ...]

MOST_ELEMENTS = 64
"""A graph serves one value of an input that it is shaped by. A longer input is taken for data."""

_EXACT_UP_TO: dict[DType, int] = {i32: 2**31 - 1, i64: 2**63 - 1, f32: 2**24, f64: 2**53}
_RELATIONS = {
    prim.EQ: Relation.EQ,
    prim.NE: Relation.NE,
    prim.LT: Relation.LT,
    prim.LE: Relation.LE,
}


class Scalars:
    def __init__(self, sizes: Sizes, arrays: Mapping[Node, NDArray[Any]]) -> None:
        self._sizes, self._arrays = sizes, arrays
        self._known: dict[tuple[Node, Place], Scalar] = {}
        self.read: set[Node] = set()
        """The inputs whose contents the graph depends on."""

    def elements(self, node: Node) -> list[Scalar]:
        return [self._element(node, place) for place in self._places(node.shape)]

    def _places(self, shape: Sequence[Expr]) -> list[Place]:
        if self._sizes.shown(ix.product(shape)) > MOST_ELEMENTS:
            raise _depends_on_data()
        return list(itertools.product(*(range(self._sizes.fixed(size)) for size in shape)))

    def _element(self, node: Node, place: Place) -> Scalar:
        if (node, place) not in self._known:
            value = self._computed(node, place)
            if isinstance(value, Expr) and value.constant is not None:
                value = value.constant
            self._known[node, place] = value
        return self._known[node, place]

    def _computed(self, node: Node, place: Place) -> Scalar:
        here = dict(zip(coords(node.rank), place, strict=True))
        match node:
            case nodes.Literal(value=value):
                return value
            case nodes.Index(expr=expr):
                return expr.substitute(here)
            case nodes.Constant(array=array):
                return _number(array[place])
            case nodes.Input() if self._arrays[node].size <= MOST_ELEMENTS:
                self.read.add(node)
                return _number(self._arrays[node][place])
            case nodes.View(source=source, index=index):
                return self._picked(source, [each.substitute(here) for each in index])
            case nodes.Gather(source=source, subscripts=subscripts):
                return self._picked(source, [self._element(each, place) for each in subscripts])
            case nodes.Map(primitive=prim.SELECT, arguments=(test, then, otherwise)):
                return self._element(then if self._element(test, place) else otherwise, place)
            case nodes.Map(primitive=primitive, arguments=arguments):
                values = [self._element(each, place) for each in arguments]
                return self._applied(primitive, arguments[0].dtype, node.dtype, values)
            case nodes.Reduce(primitive=primitive, source=source, locates=False):
                rests = self._places(source.shape[node.rank :])
                return functools.reduce(
                    lambda *pair: self._applied(primitive, node.dtype, node.dtype, pair),
                    (self._element(source, place + rest) for rest in rests),
                )
        raise _depends_on_data()

    def _picked(self, source: Node, index: Sequence[Any]) -> Scalar:
        place = tuple(map(self._sizes.fixed, index))
        for position, size in zip(place, source.shape, strict=True):
            if position < 0 or self._sizes.at_most(size, position):
                raise GraphError(f"the index {position} is outside {source}")
        return self._element(source, place)

    def _applied(
        self, primitive: prim.Primitive, given: DType, dtype: DType, values: Sequence[Scalar]
    ) -> Scalar:
        is_whole = all(isinstance(v, Expr) or float(v).is_integer() for v in values)
        if is_whole and any(isinstance(value, Expr) for value in values):
            exprs = [v if isinstance(v, Expr) else as_expr(int(v)) for v in values]
            if primitive in _RELATIONS:
                return self._sizes.holds(Compare(exprs[0], _RELATIONS[primitive], exprs[1]))
            found, limit = self._symbolic(primitive, exprs), _EXACT_UP_TO.get(dtype)
            at_most = self._sizes.at_most
            if found is not None and limit and at_most(found, limit) and at_most(-limit, found):
                return found
        numbers = (self._sizes.fixed(v) if isinstance(v, Expr) else v for v in values)
        operands = (np.asarray(number).astype(given.numpy) for number in numbers)
        return _number(primitive.evaluate(dtype, *operands))

    def _symbolic(self, primitive: prim.Primitive, values: Sequence[Expr]) -> Expr | None:
        match primitive, values:
            case prim.CAST | prim.FLOOR | prim.CEIL | prim.ROUND, [a]:
                return a
            case prim.NEG, [a]:
                return -a
            case prim.ABS, [a]:
                return self._sizes.greatest(a, -a)
            case prim.ADD, [a, b]:
                return a + b
            case prim.SUB, [a, b]:
                return a - b
            case prim.MUL, [a, b]:
                return a * b
            case prim.MINIMUM, [a, b]:
                return self._sizes.least(a, b)
            case prim.MAXIMUM, [a, b]:
                return self._sizes.greatest(a, b)
            case numerics.FLOORDIV, [a, b] if self._sizes.at_most(1, b):
                return ix.floordiv(a, b)
            case numerics.MOD, [a, b] if self._sizes.at_most(1, b):
                return ix.mod(a, b)
        return None


def _number(element: Any) -> Number:
    number: Number = element.item()
    return number


def _depends_on_data() -> UnsupportedError:
    return UnsupportedError("a shape or a branch depends on the contents of a large tensor")
