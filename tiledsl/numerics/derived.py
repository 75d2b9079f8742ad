"""Primitives that are defined by an expansion into others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from typing import Any

import numpy as np

from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import Kind
from tiledsl.ir.primitives import FLOATS, Elements, Form, Primitive
from tiledsl.numerics.tracing import Operand, Traced, apply

Expansion = Callable[..., Traced]


@frozen(eq=False, repr=False)
class Derived(Primitive):
    expansion: Expansion = field(kw_only=True)
    """Its operands are `f32`, `f64` or integers of 8 bits or more."""

    def __call__(self, *operands: Operand) -> Traced:
        """Uses the primitive in another's expansion."""
        return apply(self, *operands)


FUNCTIONS: dict[str, Derived] = {}
"""The primitives that a kernel calls as `tile.<name>`."""


def derived(
    meaning: Callable[..., Any],
    kinds: frozenset[Kind] = FLOATS,
    form: Form = Form.SAME,
    *,
    public: bool = True,
) -> Callable[[Expansion], Derived]:
    """Turns an expansion into the primitive of its name, which computes `meaning`."""

    def define(expansion: Expansion) -> Derived:
        name, arity = expansion.__name__.lower(), expansion.__code__.co_argcount
        primitive = Derived(name, arity, kinds, meaning, form, expansion=expansion)
        if public:
            FUNCTIONS[name] = primitive
        return primitive

    return define


def in_f64(formula: Callable[[Elements], Any]) -> Callable[[Elements], Any]:
    """The meaning of a function that NumPy lacks, without a narrow rounding at each step."""
    return lambda x: formula(np.asarray(x, np.float64))
