"""Moves narrow elements into and out of the words in which a GPU holds them, as LLVM."""

from __future__ import annotations

from collections.abc import Sequence

from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.types import (
    BFLOAT,
    FLOAT,
    HALF,
    I16,
    I32,
    Float,
    Int,
    Value,
    Vector,
    held_as,
)
from tiledsl.ir.dtypes import DType, bf16, bool_, f16

_NARROW: dict[DType, Float] = {f16: HALF, bf16: BFLOAT}


class Packer:
    """Remembers where elements came from, so that packing them again costs little or nothing."""

    narrow_floats: tuple[DType, ...] = (f16, bf16)
    """Those that it converts to and from `f32`."""

    def __init__(self, f: Function) -> None:
        self._f = f
        self._origins: dict[Value, tuple[Value, int]] = {}
        """The word that each element was unpacked from, and its place there."""
        self._words: dict[tuple[Value, ...], Value] = {}
        self._unrounded: dict[Value, tuple[Value, DType]] = {}

    def to_bits(self, value: Value, dtype: DType) -> Value:
        """An element as the integer that it is in memory."""
        return self._f.cast("zext" if dtype is bool_ else "bitcast", value, Int(8 * dtype.itemsize))

    def from_bits(self, bits: Value, dtype: DType) -> Value:
        """The element in the low bytes of an integer."""
        f = self._f
        bits = f.resize(bits, Int(8 * dtype.itemsize))
        return (
            f.compare("ne", bits, 0) if dtype is bool_ else f.cast("bitcast", bits, held_as(dtype))
        )

    def unpack(self, word: Value, dtype: DType, count: int) -> list[Value]:
        f = self._f
        if count == 1:
            return [self.from_bits(word, dtype)]
        if dtype is f16:
            # The conversion to f32 can read either half of a register.
            halves = f.cast("bitcast", word, Vector(I16, 2))
            parts = [f.extract(halves, half) for half in range(2)]
        else:
            shifted = (f.binary("lshr", word, 8 * dtype.itemsize * i) for i in range(count))
            parts = [self.from_bits(bits, dtype) for bits in shifted]
        if dtype is not bool_:
            self._origins.update((part, (word, place)) for place, part in enumerate(parts))
            self._words[tuple(parts)] = word
        return parts

    def pack(self, parts: Sequence[Value], dtype: DType) -> Value:
        f = self._f
        if len(parts) == 1:
            return self.to_bits(parts[0], dtype)
        if tuple(parts) in self._words:
            return self._words[tuple(parts)]
        sources = [self._unrounded.get(part) for part in parts]
        unrounded = [source[0] for source in sources if source and source[1] is dtype]
        if len(unrounded) == len(parts):
            pairs = zip(unrounded[::2], unrounded[1::2], strict=True)
            parts = [self.narrow_pair(low, high, dtype) for low, high in pairs]
            size = Int(8 * dtype.itemsize * len(unrounded))
            return parts[0] if len(parts) == 1 else f.cast("bitcast", f.join(parts), size)
        joined = f.join([self.to_bits(part, dtype) for part in parts])
        return f.cast("bitcast", joined, Int(8 * dtype.itemsize * len(parts)))

    def narrow(self, value: Value, dtype: DType) -> Value:
        """Rounds an `f32` to one of `narrow_floats`."""
        if dtype in _NARROW:
            bits = self._f.cast("bitcast", self._f.cast("fptrunc", value, _NARROW[dtype]), I16)
        else:
            bits = self.from_bits(self.narrow_pair(value, value, dtype), dtype)
        self._unrounded[bits] = value, dtype
        return bits

    def narrow_pair(self, low: Value, high: Value, dtype: DType) -> Value:
        """Rounds and packs two `f32`, which is one instruction."""
        f = self._f
        pair = f.cast("fptrunc", f.join([low, high]), Vector(_NARROW[dtype], 2))
        return f.cast("bitcast", pair, I32)

    def widen(self, bits: Value, dtype: DType) -> Value:
        """The `f32` that one of `narrow_floats` stands for."""
        f = self._f
        if dtype is f16:
            return f.cast("fpext", f.cast("bitcast", bits, HALF), FLOAT)
        # LLVM merges this shift with the one that unpacked `bits`, if any.
        return f.cast("bitcast", f.binary("shl", f.resize(bits, I32), 16), FLOAT)
