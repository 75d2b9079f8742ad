"""Has the driver encode tensor maps."""

from __future__ import annotations

import ctypes

from tiledsl.codegen.nvidia.tensor_maps import Geometry
from tiledsl.errors import CompilerError
from tiledsl.runtime.cuda import driver

SIZE = 128
_NOWHERE = 256
"""An address for an empty array, whose own may be null."""


def encode(geometry: Geometry, address: int) -> bytes:
    if refusal := next(geometry.refusals(address), None):
        raise CompilerError(f"an array cannot have the tensor map that was planned: {refusal}")
    cuda = driver.bindings()
    # Elements are only moved and zeroed, so their size is all that matters of their type.
    element = f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * geometry.itemsize}"
    swizzle = f"CU_TENSOR_MAP_SWIZZLE_{f'{geometry.swizzle}B' if geometry.swizzle else 'NONE'}"
    encoded = driver.call(
        "cuTensorMapEncodeTiled",
        getattr(cuda.CUtensorMapDataType, element),
        len(geometry.dims),
        _NOWHERE if geometry.empty else address,
        [cuda.cuuint64_t(dim) for dim in geometry.dims],
        # The driver wants an array of strides even for one axis, and then reads none of it.
        [cuda.cuuint64_t(stride) for stride in geometry.strides or (0,)],
        [cuda.cuuint32_t(length) for length in geometry.box],
        [cuda.cuuint32_t(1) for _ in geometry.box],
        cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cuda.CUtensorMapSwizzle, swizzle),
        cuda.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return ctypes.string_at(encoded.getPtr(), SIZE)
