"""C's `fma` in integers. WebAssembly has no such instruction, and JavaScript no such function."""

from __future__ import annotations

import functools
import math

from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.module import Module

_WIDE = ll.Int(256)
_DIGITS, _BIAS, _LEAST_EXPONENT = 53, 1023, -1074
_PRODUCT_PLACE, _HIGHEST_PLACE = 64, 190
"""Where the terms stand in the wide sum. An addend that would stand below 0 or above the highest
place is put there: the smaller term then only breaks ties, however far away it is."""


def define_fma(module: Module) -> None:
    f = Function(module, "fma", [ll.DOUBLE] * 3, ll.DOUBLE, attributes={"nounwind": None})
    a, b, c = f.parameters
    plain = f.binary("fmul", a, b)
    special = f.binary("or", _is_special(f, a), _is_special(f, b))
    f.return_if(special, f.binary("fadd", plain, c))
    f.return_if(_is_special(f, c), f.select(f.compare("oeq", c, 0), plain, c))

    (x, x_power), (y, y_power), (z, z_power) = (_parts(f, each) for each in f.parameters)
    place = f.add(f.sub(z_power, f.add(x_power, y_power)), _PRODUCT_PLACE)
    power = f.sub(z_power, f.lanewise("smin", place, _long(_HIGHEST_PLACE)))
    addend = f.binary("shl", _wide(f, z), _wide(f, _clamped(f, place, 0, _HIGHEST_PLACE)))
    total = f.add(f.binary("shl", _product(f, x, y), _PRODUCT_PLACE), addend)
    negative = f.compare("slt", total, 0)
    magnitude = _rounded(f, f.select(negative, f.sub(ll.zero(_WIDE), total), total), power)
    f.ret(f.select(negative, f.fneg(magnitude), magnitude))


def _long(number: int) -> ll.Value:
    return ll.constant(ll.I64, number)


def _wide(f: Function, number: ll.Value) -> ll.Value:
    return f.resize(number, _WIDE, signed=True)


def _clamped(f: Function, number: ll.Value, low: int, high: int) -> ll.Value:
    return f.lanewise("smax", f.lanewise("smin", number, _long(high)), _long(low))


def _length(f: Function, number: ll.Value, bits: int) -> ll.Value:
    zeros = f.resize(f.lanewise("ctlz", number, ll.zero(ll.I1)), ll.I64)
    return f.sub(_long(bits), zeros)


def _is_special(f: Function, x: ll.Value) -> ll.Value:
    """Whether it is zero, infinite or NaN."""
    unbounded = f.compare("ueq", f.lanewise("fabs", x), ll.constant(ll.DOUBLE, math.inf))
    return f.binary("or", unbounded, f.compare("oeq", x, 0))


def _parts(f: Function, x: ll.Value) -> tuple[ll.Value, ll.Value]:
    """A signed integer of exactly 53 bits, and the power of two that scales it to `x`."""
    bits, hidden = f.cast("bitcast", x, ll.I64), 1 << _DIGITS - 1
    field = f.binary("and", f.binary("lshr", bits, _DIGITS - 1), 2 * _BIAS + 1)
    leading = f.select(f.compare("ne", field, 0), _long(hidden), 0)
    digits = f.binary("or", f.binary("and", bits, hidden - 1), leading)
    shift = f.sub(_long(_DIGITS), _length(f, digits, 64))
    digits = f.binary("shl", digits, shift)
    power = f.sub(f.add(f.lanewise("smax", field, _long(1)), _LEAST_EXPONENT - 1), shift)
    return f.select(f.compare("slt", bits, 0), f.sub(_long(0), digits), digits), power


def _product(f: Function, x: ll.Value, y: ll.Value) -> ll.Value:
    """By halves, since a wide multiplication would call a library."""
    half = (_DIGITS + 1) // 2
    xs, ys = ((f.binary("and", n, (1 << half) - 1), f.binary("ashr", n, half)) for n in (x, y))
    terms = (
        f.binary("shl", _wide(f, f.mul(left, right)), half * (i + j))
        for i, left in enumerate(xs)
        for j, right in enumerate(ys)
    )
    return functools.reduce(f.add, terms)


def _rounded(f: Function, total: ll.Value, power: ll.Value) -> ll.Value:
    """The float nearest to `total * 2**power`, and of two the even one."""
    excess = f.sub(_length(f, total, _WIDE.bits), _DIGITS)
    dropped = f.lanewise("smax", excess, f.sub(_long(_LEAST_EXPONENT), power))
    dropped = _clamped(f, dropped, 0, _WIDE.bits - 2)
    shift, one = _wide(f, dropped), ll.constant(_WIDE, 1)
    odd = f.binary("and", f.binary("lshr", total, shift), 1)
    nudge = f.binary("lshr", f.add(f.sub(f.binary("shl", one, shift), 1), odd), 1)
    digits = f.resize(f.binary("lshr", f.add(total, nudge), shift), ll.I64)
    power = _clamped(f, f.add(power, dropped), _LEAST_EXPONENT, 2 * _BIAS)
    result, first = f.cast("uitofp", digits, ll.DOUBLE), f.binary("ashr", power, 1)
    for part in (first, f.sub(power, first)):
        scale = f.binary("shl", f.add(part, _BIAS), _DIGITS - 1)
        result = f.binary("fmul", result, f.cast("bitcast", scale, ll.DOUBLE))
    return result
