"""An `f32` fused multiply-add, for chips that would call a library for each lane."""

from __future__ import annotations

from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function


def soft_fma(f: Function, a: ll.Value, b: ll.Value, c: ll.Value) -> ll.Value:
    """The product is exact in `f64`, and the sum rounds to odd, so only the last step counts."""
    if b in (ll.constant(b.type, 1), ll.constant(b.type, -1)) or c == ll.constant(c.type, -0.0):
        return f.binary("fadd", f.binary("fmul", a, b), c)
    wide, words = ll.DOUBLE.like(a.type), ll.I64.like(a.type)
    x, y, addend = (f.cast("fpext", value, wide) for value in (a, b, c))
    product = f.binary("fmul", x, y)
    total = f.binary("fadd", product, addend)
    # Knuth's two-sum gives what that rounding lost, or NaN if the sum is not finite.
    taken = f.binary("fsub", total, product)
    lost = (
        f.binary("fsub", product, f.binary("fsub", total, taken)),
        f.binary("fsub", addend, taken),
    )
    error = f.binary("fadd", *lost)
    bits = f.cast("bitcast", total, words)
    overshot = f.binary("lshr", f.binary("xor", bits, f.cast("bitcast", error, words)), 63)
    odd = f.binary("or", f.sub(bits, overshot), 1)
    rounded = f.select(f.compare("one", error, 0), odd, bits)
    return f.cast("fptrunc", f.cast("bitcast", rounded, wide), a.type)
