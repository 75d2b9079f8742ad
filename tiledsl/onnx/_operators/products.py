"""Matrix products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tiledsl import graph as g
from tiledsl.graph import GraphError, Node
from tiledsl.graph import indexing as ix
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr
from tiledsl.onnx._operators.table import Context, lowers, unsupported

Labels = list[str]


@lowers("MatMul")
def matmul(at: Context, a: Node, b: Node) -> Node:
    if a.rank and b.rank:
        at.sizes.match(a.shape[-1], b.shape[-min(2, b.rank)], "the inner sizes")
        at.sizes.broadcast_shape(a.shape[:-2], b.shape[:-2])
    if a.dtype.is_float or min(a.rank, b.rank) < 2:
        return g.matmul(a, b)
    return g.sum(g.expand_dims(a, -2) * g.expand_dims(g.transpose(b), -3), -1)


@lowers("Gemm")
def _gemm(
    at: Context,
    a: Node,
    b: Node,
    c: Node | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Node:
    product = matmul(at, g.transpose(a) if transA else a, g.transpose(b) if transB else b)
    if c is None or beta == 0:
        return _scaled(product, alpha)
    at.sizes.broadcast(product, c)
    return _scaled(product, alpha) + _scaled(c, beta)


def _scaled(x: Node, factor: float) -> Node:
    if not (x.dtype.is_float or factor.is_integer()):
        raise unsupported("alpha or beta, for integers", factor)
    return x * factor


@lowers("Einsum")
def _einsum(at: Context, *operands: Node, equation: str) -> Node:
    terms, result = _parsed(equation, operands)
    sizes: dict[str, Expr] = {}
    for labels, x in zip(terms, operands, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            (sizes[label],) = at.sizes.broadcast_shape((sizes.get(label, ONE),), (size,))

    def arranged(x: Node, labels: Labels, *groups: Labels) -> Node:
        """An axis for each group, summed over the labels in none. A repeat takes the diagonal."""
        kept = [label for group in groups for label in group]
        order = kept + [label for label in dict.fromkeys(labels) if label not in kept]
        pairs = zip(labels, x.shape, strict=True)
        index = [ZERO if size == ONE else Coord(order.index(label)) for label, size in pairs]
        x = g.sum(g.view(x, [sizes[label] for label in order], index), range(len(kept), len(order)))
        return g.reshape(x, [ix.product(sizes[label] for label in group) for group in groups])

    x, labels = operands[0], terms[0]
    for place, (y, theirs) in enumerate(zip(operands[1:], terms[1:], strict=True), 2):
        needed = set(result).union(*terms[place:])
        shared = [label for label in dict.fromkeys(labels) if label in theirs]
        batch, inner = ([s for s in shared if (s in needed) == kept] for kept in (True, False))
        rows, columns = (
            [label for label in dict.fromkeys(own) if label in needed and label not in shared]
            for own in (labels, theirs)
        )
        a, b = arranged(x, labels, batch, rows, inner), arranged(y, theirs, batch, inner, columns)
        labels = batch + rows + columns
        x = g.reshape(matmul(at, a, b) if inner else a * b, [sizes[label] for label in labels])
    return arranged(x, labels, *([label] for label in result))


def _parsed(equation: str, operands: Sequence[Node]) -> tuple[list[Labels], Labels]:
    """The axes that `...` stands for get labels too, counted from the last."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    spans = [
        x.rank - len(text.replace("...", "")) for text, x in zip(texts, operands, strict=False)
    ]

    def labelled(text: str, span: int) -> Labels:
        before, dots, after = text.partition("...")
        return [*before, *(f".{n}" for n in range(span if dots else 0, 0, -1)), *after]

    terms = list(map(labelled, texts, spans))
    counts = Counter(left.replace("...", "").replace(",", ""))
    implied = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    result = labelled(right if arrow else implied, max(spans))
    fits = len(texts) == len(operands) and list(map(len, terms)) == [x.rank for x in operands]
    if not fits or len(set(result) & set().union(*terms)) < len(result):
        raise GraphError(f"{equation!r} does not fit {operands}")
    return terms, result
