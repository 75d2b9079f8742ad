"""Shifts and bitwise operations, in terms of arithmetic.

    a << s   ->   a * 2**s           a | b   ->   a + b - (a & b)
    a >> s   ->   a // 2**s          a ^ b   ->   a + b - 2 * (a & b)

Small operands are followed exactly, which is what a witness needs. Of large ones, only bounds are.
"""

from __future__ import annotations

import functools
import itertools
import operator

from tiledsl import numerics
from tiledsl.check.model.indices import ratio
from tiledsl.check.model.intervals import Interval
from tiledsl.check.model.logic import either, within
from tiledsl.check.model.vocabulary import Unknown, Vocabulary
from tiledsl.frozen import frozen
from tiledsl.ir import primitives
from tiledsl.ir.conditions import at_most, equal, less
from tiledsl.ir.expr import ZERO, Apply, Expr, Operator, Sum, as_expr, maximum, minimum

_COMMON_BITS = {primitives.AND: None, primitives.OR: 1, primitives.XOR: 2}
"""How often the bits that both operands have are taken off their sum."""
OPERATIONS = (*_COMMON_BITS, numerics.SHIFT_LEFT, numerics.SHIFT_RIGHT, numerics.POW)

_MOST_RUNS = 3
_MOST_EXPONENTS = 16
_NARROW_BITS = 5
_FEW = 3
"""How many exponents, or low bits, are followed where the operands are not small."""


@frozen()
class _Power:
    """The function `2**n`, held to `range`. So two of different ranges need not agree."""

    range: Interval


class Bits:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._powers: set[Expr] = set()
        """Terms that are always a power of two."""

    def result(self, primitive: primitives.Primitive, a: Expr, b: Expr, width: int) -> Expr | None:
        """A term that wraps to the result, for integers of `width` bits."""
        if primitive in _COMMON_BITS:
            common, times = self._common(a, b), _COMMON_BITS[primitive]
            return common and (a + b - times * common if times else common)
        if not self._is_plain(b) or (primitive is numerics.POW and a.constant != 2):
            return None
        scale = self._power(b, width)
        self._powers.add(scale)
        if primitive is numerics.POW:
            return scale
        return a * scale if primitive is numerics.SHIFT_LEFT else a // scale

    def _is_plain(self, *terms: Expr) -> bool:
        """Following the bits of what is unknown anyway would only slow the solver."""
        return all(isinstance(u.source, _Power) for u in self._vocabulary.unknowns(terms).values())

    def _power(self, exponent: Expr, width: int) -> Expr:
        """`2**exponent`. Outside the width it is `2**width`, which shifts every bit out."""
        vocabulary = self._vocabulary
        low, high = vocabulary.interval(exponent)
        if low < 0 or high >= width:
            known = self._power_between(exponent, 0, width - 1)
            return vocabulary.choose(within(exponent, 0, width), known, as_expr(1 << width))
        if (step := exponent.offset) > 0 and step <= low:
            return self._power_between(exponent - step, low - step, high - step) * (1 << step)
        return self._power_between(exponent, low, high)

    def _power_between(self, exponent: Expr, low: int, high: int) -> Expr:
        if low == high:
            return as_expr(1 << low)
        if high - low < _MOST_EXPONENTS:
            middle = (low + high + 1) // 2
            greater = self._power_between(exponent, middle, high)
        else:
            middle = low + _FEW
            range = Interval(1 << middle, 1 << high)
            greater = self._vocabulary.unknown(Unknown(_Power(range), (exponent,), range))
        lesser = self._power_between(exponent, low, middle - 1)
        return self._vocabulary.choose(less(exponent, middle), lesser, greater)

    def _common(self, a: Expr, b: Expr) -> Expr | None:
        """`a & b`"""
        for term, mask in ((a, b), (b, a)):
            if mask.constant is not None:
                return _masked(term, mask.constant)
        for term, mask in ((a, b), (b, a)):
            if mask in self._powers:
                return term // mask % 2 * mask
            if mask + 1 in self._powers:
                return term % (mask + 1)
            match mask:
                case Apply(Operator.MOD, _, unit) if unit in self._powers and ratio(term, unit):
                    return ZERO
        shared = self._possible(a) & self._possible(b)
        if shared and not self._is_plain(a, b):
            return None
        if 0 <= shared < 1 << _NARROW_BITS:
            return self._low_bits(a, b, shared.bit_length())
        scale = 1 << _FEW
        return self._low_bits(a, b, _FEW) + scale * self._bounded(a // scale, b // scale)

    def _possible(self, term: Expr) -> int:
        """A mask of the bits that `term` can have."""
        masks = [self._spanned(Sum((addend,))) for addend in term.terms]
        union = functools.reduce(operator.or_, masks, 0)
        carries = any(a & b for a, b in itertools.combinations(masks, 2))
        return self._spanned(term) if carries else union

    def _spanned(self, term: Expr) -> int:
        """A mask from the lowest bit that `term` can have to the highest."""
        low, high = self._vocabulary.interval(term)
        lowest = min(factor & -factor for _, factor in term.terms)
        return -lowest & ((1 << high.bit_length()) - 1 if low >= 0 else -1)

    def _low_bits(self, a: Expr, b: Expr, count: int) -> Expr:
        common = ZERO
        for place in range(count):
            common += self._vocabulary.choose(equal(a % 2, 1), b % 2, ZERO) * (1 << place)
            a, b = a // 2, b // 2
        return common

    def _bounded(self, a: Expr, b: Expr) -> Expr:
        """Of `a & b`, only that it lies between 0 and each operand that is not negative."""
        vocabulary = self._vocabulary
        reach = 1 << max(abs(end) for t in (a, b) for end in vocabulary.interval(t)).bit_length()
        range = Interval(-reach, reach)
        common: Expr = vocabulary.unknown(Unknown((primitives.AND, range), (a, b), range))
        for term in (a, b):
            clamped = minimum(maximum(common, 0), term)
            common = vocabulary.choose(at_most(0, term), clamped, common)
        return vocabulary.choose(either(equal(a, 0), equal(b, 0)), ZERO, common)


def _masked(term: Expr, mask: int) -> Expr | None:
    """`term & mask`, if the mask's ones, or its zeros, are a few runs."""
    if mask < 0:
        dropped = _masked(term, ~mask)
        return dropped and term - dropped
    common = ZERO
    for _ in range(_MOST_RUNS):
        if lowest := mask & -mask:
            run = mask & ~(mask + lowest)
            common += term // lowest % (run // lowest + 1) * lowest
            mask -= run
    return None if mask else common
