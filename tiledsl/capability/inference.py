"""The least that a target must provide for a kernel to be accepted there."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable

from tiledsl.capability.matching import Product
from tiledsl.capability.named import Capability
from tiledsl.capability.requirement import entails
from tiledsl.capability.stored import parsed
from tiledsl.capability.syntax import Clause, holds
from tiledsl.ir import ops, traversal


def weakest_requirement(kernel: ops.Kernel) -> str:
    """What it states or inherits, and the instructions that its bound `dot`s need, without the
    parts that the others entail. It is empty for a portable kernel.
    """
    products = (Product.of(op) for op in traversal.walk(kernel.body) if isinstance(op, ops.Dot))
    needed = (_instruction(product) for product in products if _is_bound(product))
    parts = list(dict.fromkeys((*(text for text, _ in kernel.requires), *needed)))
    # Of two parts that say the same, the later one goes, so the user's own words stay.
    for part in reversed(parts.copy()):
        others = [other for other in parts if other != part]
        if others and entails(_conjunction(others), part):
            parts = others
    return _conjunction(parts) if parts else ""


def _conjunction(texts: Iterable[str]) -> str:
    return str(functools.reduce(operator.and_, map(Capability, texts)))


def _is_bound(product: Product) -> bool:
    """Whether its requirements fail without a matrix unit, whatever else a target has."""
    return not all(
        holds(parsed(text), lambda leaf: not (isinstance(leaf, Clause) and leaf.kind.is_matrix))
        for text in product.requires
    )


def _instruction(product: Product) -> str:
    rest = f"{product.acc}, {'_' if product.sparse else 'dense'}"
    if product.tf32:
        return f"MatMul(_, _, _, t, t, {rest}) where t in {{tf32, f32}}"
    return f"MatMul(_, _, _, {product.a}, {product.b}, {rest})"
