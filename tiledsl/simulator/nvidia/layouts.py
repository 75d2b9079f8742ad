"""Where the matrix instructions and the copy engine find each element.

In a warp, lane `4 * group + quad` holds parts of the rows `group` and `group + 8` of 16.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.ir.dtypes import DType, f32
from tiledsl.simulator.clocks import Indices

CHUNK = 16
"""The bytes that a swizzle keeps together."""
DEPTH = 32
"""The bytes of k that a `wgmma` takes of A. A sparse one takes twice as many of B."""
_TF32_BITS = np.uint32(0xFFFFE000)


def swizzled(addresses: Indices, swizzle: int) -> Indices:
    """Xors the number of each 128-byte line into the number of the chunk within the line."""
    return addresses ^ (addresses >> 3 & max(swizzle - CHUNK, 0))


@lru_cache(maxsize=4096)
def described(
    start: int, extent: int, leading: int, stride: int, swizzle: int, transposed: bool, depth: int
) -> Indices:
    """The addresses of the chunks of a `wgmma` operand with `extent` rows (of A) or columns (of B).

    They come row by row, or if `transposed`, k by k. `depth` is the bytes of k.
    """
    if transposed:
        k, chunk = np.ogrid[: depth // 2, : extent // 8]
        across, within = np.divmod(chunk, swizzle // CHUNK)
        offsets = k // 8 * stride + k % 8 * swizzle + across * leading + within * CHUNK
    else:
        row, chunk = np.ogrid[:extent, : depth // CHUNK]
        offsets = row // 8 * stride + row % 8 * swizzle + chunk * CHUNK
    return swizzled(start + offsets.reshape(-1), swizzle)


def numbers(data: NDArray[Any], dtype: DType) -> NDArray[np.float32]:
    """The bytes of an operand as the tensor cores read them. All are exact in `f32`."""
    if dtype is f32:
        data = data.view(np.uint32) & _TF32_BITS
    return data.view(dtype.numpy).astype(np.float32)


def operand(registers: NDArray[np.uint32], lines: int) -> NDArray[np.uint32]:
    """From each lane's registers to each warp's `lines` rows of A, or columns of B, in words."""
    steps = len(registers) * 8 // lines
    steps_octets_warps_groups_quads = registers.reshape(steps, lines // 8, -1, 8, 4)
    return steps_octets_warps_groups_quads.transpose(2, 1, 3, 0, 4).reshape(-1, lines, 4 * steps)


def expanded(
    kept: NDArray[np.float32], metadata: NDArray[np.uint32], selector: int
) -> NDArray[np.float32]:
    """Each warp's 16 rows of a sparse A, with their zeros. A row whose places are amiss is NaN."""
    warps, _, count = kept.shape
    quads = np.ascontiguousarray(metadata).reshape(warps, 8, 4)
    if count == 16:
        # Two lanes of a quad give one half of k each: the upper row low, the lower row high.
        halves = quads.view(np.uint16).reshape(warps, 8, 2, 2, 2)[:, :, selector]
        fields, each = halves.transpose(0, 3, 1, 2).astype(np.uint32), 8
    else:
        # Even lanes give the upper row and odd ones the lower; the first two the first half of k.
        fields, each = quads.reshape(warps, 8, 2, 2).transpose(0, 3, 1, 2), 16
    places = (fields[..., None] >> 2 * np.arange(each) & 3).reshape(warps, 16, count)
    dense = np.zeros((warps, 16, 2 * count), np.float32)
    np.put_along_axis(dense, np.arange(count) // 2 * 4 + places, kept, axis=2)
    dense[(places[..., ::2] >= places[..., 1::2]).any(axis=2)] = np.nan
    return dense


def accumulator(matrices: NDArray[Any]) -> NDArray[Any]:
    """From 8 or 16 rows for each warp to a register of each lane for every two columns."""
    warps, _, columns = matrices.shape
    warps_rows_groups_octets_quads_pairs = matrices.reshape(warps, -1, 8, columns // 8, 4, 2)
    return warps_rows_groups_octets_quads_pairs.transpose(3, 1, 5, 0, 2, 4).reshape(-1, 32 * warps)
