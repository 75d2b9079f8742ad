"""Functions that kernels lack, written in terms of those that they have."""

from __future__ import annotations

import math

from tiledsl.graph import maps
from tiledsl.graph.algebra import Node
from tiledsl.graph.maps import absolute, cast, exp, expm1, log, log1p, sqrt, where

_LARGE = 2.0**12
"""From here on, two terms of the series for `asinh` and `acosh` are as good as `f64`."""


def truncated_quotient(a: Node, b: Node) -> Node:
    """Of integers, rounded toward zero."""
    floor = maps.floor_divide(a, b)
    inexact = cast(maps.not_equal(maps.remainder(a, b), 0), a.dtype)
    return where((a < 0) ^ (b < 0), floor + inexact, floor)


def truncated_remainder(a: Node, b: Node) -> Node:
    """C's `fmod`, which has the sign of `a`."""
    if not a.dtype.is_float:
        return a - truncated_quotient(a, b) * b
    return _with_sign_of(a, maps.remainder(absolute(a), absolute(b)))


def tan(x: Node) -> Node:
    return maps.sin(x) / maps.cos(x)


def sinh(x: Node) -> Node:
    return where(absolute(x) < 1, (expm1(x) - expm1(-x)) * 0.5, _half_exp(x) - _half_exp(-x))


def cosh(x: Node) -> Node:
    return _half_exp(x) + _half_exp(-x)


def asinh(x: Node) -> Node:
    size = absolute(x)
    near = log1p(size + size * size / (1 + sqrt(1 + size * size)))
    return _with_sign_of(x, where(size < _LARGE, near, _log_of_twice(size, 1)))


def acosh(x: Node) -> Node:
    over = x - 1
    return where(x < _LARGE, log1p(over + sqrt(over) * sqrt(x + 1)), _log_of_twice(x, -1))


def atanh(x: Node) -> Node:
    return (log1p(x) - log1p(-x)) * 0.5


def _half_exp(x: Node) -> Node:
    """It is finite wherever the half is."""
    root = exp(x * 0.5)
    return root * 0.5 * root


def _log_of_twice(x: Node, sign: int) -> Node:
    """`log(x + sqrt(x * x + sign))`, for a large `x` whose square may overflow."""
    return log(x) + math.log(2) + (0.25 * sign) / (x * x)


def _with_sign_of(x: Node, size: Node) -> Node:
    return where(x < 0, -size, size)
