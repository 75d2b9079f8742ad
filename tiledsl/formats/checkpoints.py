"""The packed weights of other libraries' checkpoints, as `Quantized` arrays of shape [out, in]."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tiledsl.errors import ArgumentError
from tiledsl.formats import arrays
from tiledsl.formats.arrays import Array, cast, contiguous, dtype_of, library, viewed
from tiledsl.formats.codes import packed, unpacked
from tiledsl.formats.quantized import Quantized
from tiledsl.ir.dtypes import DType, f4e2m1, f8e8m0, f32, i4, i32, nf4, u8, u32

_PER_WORD = 8
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]
"""Which nibble of its word each of eight neighbouring columns is."""
_MX_GROUP = 32


def from_gptq(
    qweight: Array,
    qzeros: Array,
    scales: Array,
    g_idx: Array | None = None,
    *,
    group: int = 128,
    version: int = 1,
) -> Quantized:
    """A 4-bit GPTQ layer, as `Quantized[i4, group]`. Version 1 stores its zero points less 1."""
    order = {} if g_idx is None else {"g_idx": g_idx}
    qweight, qzeros, scales, *groups = arrays.given(
        qweight=qweight, qzeros=qzeros, scales=scales, **order
    )
    if version not in (1, 2):
        raise ArgumentError(f"`version` must be 1 or 2, not {version!r}")
    codes = unpacked(_words("qweight", qweight).T)
    group = _fitting_group(tuple(codes.shape), group, qzeros, scales)
    for g_idx in groups:
        _must_have("g_idx", g_idx, tuple(codes.shape[1:]), "`qweight`")
        if (g_idx != arrays.beside(g_idx, np.arange(len(g_idx)) // group)).any():
            raise ArgumentError(
                "`g_idx` does not put neighbouring inputs in one group, as it does without "
                "`desc_act`; such a layer is not supported"
            )
    # The subtraction wrapped, so a stored 15 means 0.
    return _signed(codes, (unpacked(qzeros) + (version == 1)) & 15, scales, group)


def from_awq(qweight: Array, qzeros: Array, scales: Array, *, group: int = 128) -> Quantized:
    """A 4-bit AWQ layer in the GEMM layout, as `Quantized[i4, group]`."""
    qweight, qzeros, scales = arrays.given(qweight=qweight, qzeros=qzeros, scales=scales)

    def columns(words: Array) -> Array:
        height, width = words.shape
        nibbles = unpacked(words).reshape(height, width, _PER_WORD)
        return nibbles[..., _AWQ_PLACES].reshape(height, width * _PER_WORD)

    codes = columns(_words("qweight", qweight)).T
    group = _fitting_group(tuple(codes.shape), group, qzeros, scales)
    return _signed(codes, columns(qzeros), scales, group)


def from_bitsandbytes(
    weight: Array, absmax: Array, shape: Sequence[int], *, group: int = 64
) -> Quantized:
    """An NF4 weight, as `Quantized[nf4, group]`. `group` is what bitsandbytes calls `blocksize`."""
    weight, absmax = arrays.given(weight=weight, absmax=absmax)
    shape, group = arrays.integers("shape", shape), arrays.integer("group", group)
    if any(size < 0 for size in shape):
        raise ArgumentError(f"`shape` cannot be negative, but is {shape}")
    size = math.prod(shape)
    if dtype_of(absmax) is not f32:
        raise ArgumentError(
            f"`absmax` must be f32, but is {dtype_of(absmax)}; if it is itself quantized, pass "
            "dequantize_blockwise(state.absmax, state.state2) + state.offset"
        )
    if not shape or group < 2 or group % 2 or shape[-1] % group:
        raise ArgumentError(f"`group` must be even and divide the rows of {shape}, but is {group}")
    octets = viewed(weight.reshape(-1), u8)
    if 2 * len(octets) != size:
        raise ArgumentError(f"`weight` holds {2 * len(octets)} codes, but {shape} has {size}")
    _must_have("absmax", absmax, (size // group,), f"{shape} in groups of {group}")
    # It puts the first of two codes in the high bits.
    codes = (octets >> 4 | octets << 4).reshape(*shape[:-1], shape[-1] // 2)
    scales = absmax.reshape(*shape[:-1], shape[-1] // group)
    return Quantized(codes, scales, group=group, dtype=nf4)


def from_mxfp4(blocks: Array, scales: Array) -> Quantized:
    """`blocks[..., G, 16]` and `scales[..., G]`, as `Quantized[f4e2m1, 32, f8e8m0]`."""
    blocks, scales = arrays.given(blocks=blocks, scales=scales)
    _must_be("blocks", blocks, u8)
    _must_be("scales", scales, u8, f8e8m0)
    if not scales.ndim:
        raise ArgumentError("`scales` must have an axis for the groups of a row")
    _must_have("blocks", blocks, (*scales.shape, _MX_GROUP // 2), "`scales`")
    codes = blocks.reshape(*scales.shape[:-1], scales.shape[-1] * _MX_GROUP // 2)
    return Quantized(codes, viewed(scales, f8e8m0), group=_MX_GROUP, dtype=f4e2m1)


def _signed(codes: Array, zeros: Array, scales: Array, group: int) -> Quantized:
    """Codes and zero points both lose 8, so a symmetric layer is left with no zero points."""
    points = contiguous(cast(zeros, i32).T - 8)
    return Quantized(
        contiguous(packed(codes ^ 8)),
        contiguous(cast(scales, f32).T),
        points if library(points).any(points) else None,
        group=group,
        dtype=i4,
        length=codes.shape[1],
    )


def _fitting_group(shape: tuple[int, ...], group: int, qzeros: Array, scales: Array) -> int:
    (outputs, inputs), group = shape, arrays.integer("group", group)
    if group < 1 and group != -1:
        raise ArgumentError(f"`group` must be positive, or -1 for whole rows, but is {group}")
    group = max(inputs, 1) if group == -1 else group
    count, reason = -(-inputs // group), f"4-bit `qweight` in groups of {group}"
    if outputs % _PER_WORD:
        raise ArgumentError(f"`qweight` has {outputs} outputs, which {_PER_WORD} must divide")
    if not dtype_of(scales).is_float:
        raise ArgumentError(f"`scales` must hold floats, not {dtype_of(scales)}")
    _must_have("scales", scales, (count, outputs), reason)
    _must_have("qzeros", _words("qzeros", qzeros), (count, outputs // _PER_WORD), reason)
    return group


def _words(name: str, array: Array) -> Array:
    _must_be(name, array, i32, u32)
    if array.ndim != 2:
        raise ArgumentError(f"`{name}` must be a matrix, but has the shape {tuple(array.shape)}")
    return array


def _must_be(name: str, array: Array, *dtypes: DType) -> None:
    if (found := dtype_of(array)) not in dtypes:
        raise ArgumentError(f"`{name}` must be {' or '.join(map(str, dtypes))}, but is {found}")


def _must_have(name: str, array: Array, shape: tuple[int, ...], reason: str) -> None:
    if (found := tuple(array.shape)) != shape:
        raise ArgumentError(
            f"`{name}` must have the shape {shape} to fit {reason}, but has {found}"
        )
