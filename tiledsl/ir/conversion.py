"""The meaning of a cast, on NumPy arrays."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tiledsl.ir.dtypes import DType, integer_range


def convert(value: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """Floats saturate into integers and into floats of 8 bits or fewer. Integers wrap."""
    value = np.asarray(value)
    if value.dtype == dtype.numpy:
        return value
    if dtype.is_integer and value.dtype.kind not in "biu":
        low, high = integer_range(dtype)
        wide = np.nan_to_num(np.trunc(value.astype(np.float64)))
        too_high = wide >= float(high)
        inside = np.where(too_high, 0, np.maximum(wide, low)).astype(dtype.numpy)
        return np.where(too_high, np.array(high, dtype.numpy), inside)
    if dtype.is_float and dtype.bits <= 8:
        limits = ml_dtypes.finfo(dtype.numpy)
        value = np.clip(value.astype(np.float32), float(limits.min), float(limits.max))
    return np.asarray(value).astype(dtype.numpy)
