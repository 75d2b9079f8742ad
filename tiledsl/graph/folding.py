"""Works out small tensors that depend on no input, such as the positions behind a mask."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.graph.algebra import Constant, Index, Literal, Map, Node, Reduce, Scan, View
from tiledsl.graph.views import constant, full
from tiledsl.ir import primitives as prim
from tiledsl.ir.expr import Apply, Atom, Coord, Expr, Operator

_MOST_ELEMENTS = 1 << 18
_MOST_DEPTH = 32
_UFUNCS: dict[object, Any] = {
    prim.ADD: np.add,
    prim.MUL: np.multiply,
    prim.MAXIMUM: np.maximum,
    prim.MINIMUM: np.minimum,
    Operator.FLOORDIV: np.floor_divide,
    Operator.MOD: np.mod,
    Operator.MAX: np.maximum,
    Operator.MIN: np.minimum,
}


class _UnknownError(Exception):
    pass


def folded(node: Node) -> Node:
    """Its value if that can be had cheaply, and else the node itself."""
    try:
        array = _value(node, {}, _MOST_DEPTH)
    except _UnknownError:
        return node
    if (array == array.flat[0]).all():
        return full(node.shape, array.flat[0].item(), node.dtype)
    return constant(array)


def _value(node: Node, known: dict[Node, NDArray[Any]], depth: int) -> NDArray[Any]:
    shape = [size.constant or 0 for size in node.shape]
    # How floats round is left to the kernels.
    if not depth or node.dtype.is_float or not 0 < math.prod(shape) <= _MOST_ELEMENTS:
        raise _UnknownError
    if node not in known:
        operands = [_value(operand, known, depth - 1) for operand in node.operands]
        known[node] = np.broadcast_to(_computed(node, shape, operands), shape).astype(
            node.dtype.numpy
        )
    return known[node]


def _computed(node: Node, shape: list[int], operands: list[NDArray[Any]]) -> Any:
    match node:
        case Constant(array=array):
            return array
        case Literal(value=value):
            return np.asarray(value, node.dtype.numpy)
        case Index(expr=expr):
            return _everywhere(expr, shape)
        case Map(primitive=primitive):
            return primitive.evaluate(node.dtype, *operands)
        case View(index=index):
            pairs = zip(index, operands[0].shape, strict=True)
            return operands[0][tuple(np.clip(_everywhere(i, shape), 0, n - 1) for i, n in pairs)]
        case Reduce(primitive=primitive, locates=False):
            return _UFUNCS[primitive].reduce(operands[0].reshape(*shape, -1), axis=-1)
        case Scan(primitive=primitive):
            return _UFUNCS[primitive].accumulate(operands[0], axis=-1)
    raise _UnknownError


def _everywhere(expr: Expr, shape: list[int]) -> Any:
    def value(atom: Atom) -> Any:
        if isinstance(atom, Coord):
            return np.indices(shape, sparse=True)[atom.axis]
        if isinstance(atom, Apply):
            return _UFUNCS[atom.operator](
                _everywhere(atom.left, shape), _everywhere(atom.right, shape)
            )
        raise _UnknownError

    return sum(math.prod(map(value, atoms), start=factor) for atoms, factor in expr.terms)
