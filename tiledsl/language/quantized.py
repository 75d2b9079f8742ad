"""Arrays of codes with a scale for each group."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tiledsl.ir import ops
from tiledsl.ir.dtypes import DType, f32, u8
from tiledsl.ir.expr import Expr, cdiv
from tiledsl.ir.primitives import BITCAST
from tiledsl.ir.types import Array, Value
from tiledsl.language.annotations import Quantization
from tiledsl.language.casts import astype
from tiledsl.language.context import trace
from tiledsl.language.elementwise import where
from tiledsl.language.memory import ArrayRef, Place
from tiledsl.language.tile import Tile


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantizedRef(ArrayRef):
    """In the IR it is two arrays: the codes, packed if they have 4 bits, and the scales."""

    quantization: Quantization

    @property
    def parts(self) -> tuple[Array, Array]:
        packed = self.dtype.bits < 8
        codes = self._part("codes", u8 if packed else self.dtype, (2,) * packed)
        return codes, self._part("scales", self.quantization.scale, self.quantization.group)

    def _part(self, name: str, dtype: DType, group: tuple[int, ...]) -> Array:
        shape = map(cdiv, self.array.shape, self._padded(group))
        return replace(self.array, name=f"{self.name}.{name}", dtype=dtype, shape=tuple(shape))

    def _padded(self, group: tuple[int, ...]) -> tuple[int, ...]:
        return (1,) * (self.array.rank - len(group)) + group

    def read(self, place: Place, fill: Tile) -> Tile:
        access, packed = place.access(), self.dtype.bits < 8
        codes, scales = self.parts
        values = self._load(codes, access, (2,) * packed)
        if packed:
            last = _subscript_tile(access.index[-1], access)
            nibbles = where(last % 2 == 0, values & 15, values >> 4)
            values = Tile.of(trace().map(BITCAST, nibbles.value, dtype=self.dtype))
        factors = self._load(scales, access, self.quantization.group)
        return replace(astype(values, f32) * astype(factors, f32), quantized=True)

    def _load(self, array: Array, access: ops.Access, group: tuple[int, ...]) -> Tile:
        index = tuple(
            subscript // size if isinstance(subscript, Expr) else (Tile.of(subscript) // size).value
            for subscript, size in zip(access.index, self._padded(group), strict=True)
        )
        result, fill = Value(array.dtype, access.shape), astype(0, array.dtype).value
        trace().add(ops.Load(result, replace(access, array=array, index=index), fill))
        return Tile.of(result)


def _subscript_tile(subscript: ops.Subscript, access: ops.Access) -> Tile:
    if isinstance(subscript, Expr):
        return Tile.of(trace().index(subscript, access.shape))
    return Tile.of(subscript)
