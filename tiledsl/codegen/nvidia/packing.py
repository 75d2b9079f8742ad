"""Converts 8-bit floats two at a time, on the chips whose tensor cores take them."""

from __future__ import annotations

from tiledsl.codegen.gpu.packing import Packer
from tiledsl.codegen.llvm.types import FLOAT, HALF, I16, Value, Vector
from tiledsl.ir.dtypes import DType, f8e4m3, f8e5m2

_PAIRS: dict[DType, str] = {f8e4m3: "e4m3x2", f8e5m2: "e5m2x2"}


class PtxPacker(Packer):
    narrow_floats = (*Packer.narrow_floats, *_PAIRS)

    def narrow_pair(self, low: Value, high: Value, dtype: DType) -> Value:
        """An 8-bit float saturates, and keeps a NaN but not its sign."""
        if dtype not in _PAIRS:
            return super().narrow_pair(low, high, dtype)
        return self._f.intrinsic(f"nvvm.ff.to.{_PAIRS[dtype]}.rn", I16, high, low)

    def widen(self, bits: Value, dtype: DType) -> Value:
        """LLVM merges the conversions of two elements that were loaded together."""
        if dtype not in _PAIRS:
            return super().widen(bits, dtype)
        f, (word, place) = self._f, self._origins.get(bits, (bits, 0))
        pair = f.resize(f.binary("lshr", word, place // 2 * 16), I16)
        halves = f.intrinsic(f"nvvm.{_PAIRS[dtype]}.to.f16x2.rn", Vector(HALF, 2), pair)
        return f.cast("fpext", f.extract(halves, place % 2), FLOAT)
