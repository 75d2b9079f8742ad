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
"""The bytes of k that one matrix instruction takes."""
_TF32_BITS = np.uint32(0xFFFFE000)


def swizzled(addresses: Indices, swizzle: int) -> Indices:
    """Xors the number of each 128-byte line into the number of the chunk within the line."""
    return addresses ^ (addresses >> 3 & max(swizzle - CHUNK, 0))


@lru_cache(maxsize=4096)
def described(
    start: int, extent: int, leading: int, stride: int, swizzle: int, transposed: bool
) -> Indices:
    """The addresses of the chunks of a `wgmma` operand with `extent` rows (of A) or columns (of B).

    They come row by row, or if `transposed`, k by k.
    """
    if transposed:
        k, chunk = np.ogrid[: DEPTH // 2, : extent // 8]
        across, within = np.divmod(chunk, swizzle // CHUNK)
        offsets = k // 8 * stride + k % 8 * swizzle + across * leading + within * CHUNK
    else:
        row, chunk = np.ogrid[:extent, : DEPTH // CHUNK]
        offsets = row // 8 * stride + row % 8 * swizzle + chunk * CHUNK
    return swizzled(start + offsets.reshape(-1), swizzle)


def numbers(data: NDArray[Any], dtype: DType) -> NDArray[np.float32]:
    """The bytes of an operand as the tensor cores read them. All are exact in `f32`."""
    if dtype is f32:
        data = data.view(np.uint32) & _TF32_BITS
    return data.view(dtype.numpy).astype(np.float32)


def left_operand(registers: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """From four registers of each lane to 16 rows of 8 words for each warp."""
    halves_rows_warps_groups_quads = registers.reshape(2, 2, -1, 8, 4)
    return halves_rows_warps_groups_quads.transpose(2, 1, 3, 0, 4).reshape(-1, 16, 8)


def right_operand(registers: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """From two registers of each lane to 8 columns of 8 words for each warp."""
    halves_warps_groups_quads = registers.reshape(2, -1, 8, 4)
    return halves_warps_groups_quads.transpose(1, 2, 0, 3).reshape(-1, 8, 8)


def accumulator(matrices: NDArray[Any]) -> NDArray[Any]:
    """From 16 rows for each warp to a register of each lane for every two columns."""
    warps, _, columns = matrices.shape
    warps_rows_groups_octets_quads_pairs = matrices.reshape(warps, 2, 8, columns // 8, 4, 2)
    return warps_rows_groups_octets_quads_pairs.transpose(3, 1, 5, 0, 2, 4).reshape(-1, 32 * warps)
