"""Codes with a scale, and perhaps a zero point, for each group."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tiledsl.errors import ArgumentError
from tiledsl.formats import arrays
from tiledsl.formats.arrays import Array, cast, dtype_of, library, viewed
from tiledsl.formats.codes import decoded, encoded, limits, packed, unpacked
from tiledsl.ir.dtypes import DType, Kind, f4e2m1, f8e8m0, f32, u8
from tiledsl.language.annotations import Form, Quantization
from tiledsl.language.context import Refusal

Group = int | tuple[int, ...]


class Quantized:
    """An array whose elements are `(code - zero) * scale`. It shares the arrays that it is given.

    `dtype` is that of the codes. If it has 4 bits, `codes` packs them into integers along its last
    axis, low bits first, and `length` tells how many a row has if they do not fill it.
    """

    def __class_getitem__(cls, arguments: object) -> Form:
        return Form("Quantized")[arguments]

    def __init__(
        self,
        codes: Array,
        scales: Array,
        zeros: Array | None = None,
        *,
        group: Group,
        dtype: DType | None = None,
        length: int | None = None,
    ) -> None:
        optional = {} if zeros is None else {"zeros": zeros}
        codes, scales, *points = arrays.given(codes=codes, scales=scales, **optional)
        self._format = _format(
            dtype or dtype_of(codes), group, dtype_of(scales), tuple(codes.shape)
        )
        self.dtype, self.group = self._format.codes, self._format.group
        self.shape = _shape(codes, self.dtype, length)
        is_packed = self.dtype.bits < 8
        self.codes = viewed(codes, u8)[..., : (self.shape[-1] + 1) // 2] if is_packed else codes
        self.scales = self._one_for_each_group("scales", scales)
        self.zeros = self._zero_points(*points) if points else None
        # It has the shape and no memory, and stands for the whole in a call.
        xp = library(codes)
        self._outline = xp.broadcast_to(
            xp.zeros((), dtype=xp.uint8, device=codes.device), self.shape
        )

    def dense(self) -> Array:
        """The values, as `f32`, in the library and on the device of the codes."""
        if self.dtype.bits < 8:
            values = decoded(unpacked(self.codes)[..., : self.shape[-1]], self.dtype)
        else:
            values = decoded(viewed(self.codes, u8), self.dtype)
        groups = _grouped(values, self._format)
        if self.zeros is not None:
            groups = groups - _for_groups(self.zeros)
        return _ungrouped(groups * _for_groups(self.scales), self.shape)

    def __repr__(self) -> str:
        return f"<{self._format} of shape {self.shape}{' with zeros' * (self.zeros is not None)}>"

    def _one_for_each_group(self, name: str, array: Array) -> Array:
        if tuple(array.shape) != (wanted := _counts(self.shape, self._format)):
            raise ArgumentError(
                f"`{name}` must have the shape {wanted}, since `codes` holds {self.shape} elements "
                f"of {self.dtype} in groups of {self._format.written_group}, "
                f"but has {tuple(array.shape)}"
            )
        return array

    def _zero_points(self, zeros: Array) -> Array:
        _must_take_zeros(self._format)
        found, scale = dtype_of(zeros), self._format.scale
        if not (found.is_integer or found is scale):
            raise ArgumentError(f"`zeros` must be integers, or {scale} as `scales` is, not {found}")
        return cast(self._one_for_each_group("zeros", zeros), scale)


def quantize(
    w: Array,
    dtype: DType,
    group: Group = 128,
    *,
    scale: DType | None = None,
    zeros: bool | None = None,
) -> Quantized:
    """Rounds each element of `w` to the nearest code, with a scale that fits its group's range.

    Scales are `f32`, or `f8e8m0` for `f4e2m1`, which makes MXFP4. Unsigned codes get zero points
    unless `zeros` is False, and signed integers if it is True.
    """
    (w,) = arrays.given(w=w)
    if not dtype_of(w).is_float:
        raise ArgumentError(f"`w` must hold floats, not {dtype_of(w)}")
    xp, shape = library(w), tuple(w.shape)
    format = _format(dtype, group, scale or (f8e8m0 if dtype is f4e2m1 else f32), shape)
    if dtype is f8e8m0:
        raise ArgumentError("f8e8m0 has neither a sign nor a zero, so it serves only for scales")
    if zeros := dtype.kind is Kind.UNSIGNED if zeros is None else zeros:
        _must_take_zeros(format)
    with np.errstate(over="ignore"):
        values = cast(w, f32)
        if place := arrays.first_true(~xp.isfinite(values)):
            raise ArgumentError(f"w{place} is {float(w[*place])}, which no code stands for")
        groups, (least, greatest) = _grouped(values, format), limits(dtype)
        within = tuple(range(1, groups.ndim, 2))
        low, high = (xp.clip(xp.amax(side, within), 0, None) for side in (-groups, groups))
        if zeros:
            scales = _scales(low / 2 + high / 2, (greatest - least) / 2, format.scale)
        else:
            scales = _scales(xp.maximum(low, high), greatest, format.scale)
    steps = xp.where(cast(scales, f32) == 0, 1, cast(scales, f32))
    groups, points = groups / _for_groups(steps), None
    if zeros:
        points = cast(xp.clip(xp.round(low / steps) + least, least, greatest), format.scale)
        groups = groups + _for_groups(points)
    codes = encoded(_ungrouped(groups, shape), dtype)
    codes = packed(codes) if dtype.bits < 8 else viewed(codes, dtype)
    return Quantized(codes, scales, points, group=group, dtype=dtype, length=shape[-1])


def _scales(reach: Array, greatest: float, dtype: DType) -> Array:
    """Those that take each `reach` to the `greatest` code."""
    xp = library(reach)
    if dtype is f8e8m0:
        # As in OCP's Microscaling formats, the exponents are matched and the rest may saturate.
        biased = xp.frexp(reach)[1] - math.frexp(greatest)[1] + 127
        return viewed(cast(xp.where(reach == 0, 0, xp.clip(biased, 0, 254)), u8), dtype)
    scales = cast(reach / greatest, dtype)
    if place := arrays.first_true(~xp.isfinite(cast(scales, f32))):
        raise ArgumentError(f"the scale of group {place} is too great for {dtype}")
    return scales


def _format(codes: Any, group: object, scale: object, shape: tuple[int, ...]) -> Quantization:
    sizes = arrays.integers("group", group)
    try:
        format = Quantization.of(codes, sizes[0] if len(sizes) == 1 else sizes, scale)
    except Refusal as refusal:
        raise ArgumentError(str(refusal)) from None
    if len(format.group) > len(shape):
        raise ArgumentError(f"an array of shape {shape} has too few axes for groups of {group}")
    return format


def _must_take_zeros(format: Quantization) -> None:
    if not format.takes_zeros:
        raise ArgumentError(
            f"`zeros` needs integer codes and scales of 16 bits or more, which {format} has not"
        )


def _shape(codes: Array, dtype: DType, length: int | None) -> tuple[int, ...]:
    found, (*rows, words) = dtype_of(codes), codes.shape
    if not (found.is_integer if dtype.bits < 8 else found is dtype):
        wanted = f"integers that pack {dtype}" if dtype.bits < 8 else dtype
        raise ArgumentError(f"`codes` must be {wanted}, but is {found}")
    count = found.bits // dtype.bits
    length = None if length is None else arrays.integer("length", length)
    if length is not None and (length < 0 or -(-length // count) != words):
        raise ArgumentError(f"`length` is {length}, but a row of `codes` holds {words * count}")
    return (*rows, words * count if length is None else length)


def _counts(shape: tuple[int, ...], format: Quantization) -> tuple[int, ...]:
    return tuple(-(-n // size) for n, size in zip(shape, format.along(len(shape)), strict=True))


def _grouped(values: Array, format: Quantization) -> Array:
    """Each axis becomes two: which group, and where in it."""
    shape = tuple(values.shape)
    sizes = (min(size, n or 1) for size, n in zip(format.along(len(shape)), shape, strict=True))
    pairs = list(zip(_counts(shape, format), sizes, strict=True))
    whole = arrays.padded(values, tuple(count * size for count, size in pairs))
    return whole.reshape([n for pair in pairs for n in pair])


def _ungrouped(groups: Array, shape: tuple[int, ...]) -> Array:
    pairs = zip(groups.shape[::2], groups.shape[1::2], strict=True)
    whole = groups.reshape([count * size for count, size in pairs])
    return arrays.contiguous(whole[tuple(map(slice, shape))])


def _for_groups(array: Array) -> Array:
    return cast(array, f32).reshape([n for count in array.shape for n in (count, 1)])
