"""The meaning of a cast, on NumPy arrays."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tiledsl.ir.dtypes import DType, f8e8m0, i4, integer_range, nf4, u4

NF4_VALUES = np.array(
    [
        -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
        -0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0,
        0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
        0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
    ],
    np.float32,
)  # fmt: skip
"""The value of each `nf4` code: quantiles of the normal distribution (arXiv 2305.14314)."""

NF4_BOUNDARIES = (NF4_VALUES[:-1] + NF4_VALUES[1:]) / 2
"""The greatest number that rounds to each code but the last."""


def convert(value: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """Floats saturate into integers and into floats of 8 bits or fewer. Integers wrap."""
    value = np.asarray(value)
    if value.dtype == dtype.numpy:
        return value
    with np.errstate(all="ignore"):
        return np.asarray(_from_standard(_to_standard(value), dtype))


def _to_standard(value: NDArray[Any]) -> NDArray[Any]:
    """The same numbers in one of NumPy's own dtypes, since few pairs of the others convert."""
    if value.dtype == nf4.numpy:
        return np.asarray(NF4_VALUES[value.view(np.uint8) & 15])
    if value.dtype in (i4.numpy, u4.numpy):
        return value.astype(np.int8)
    return value if issubclass(value.dtype.type, np.number | np.bool_) else value.astype(np.float32)


def _from_standard(value: NDArray[Any], dtype: DType) -> NDArray[Any]:
    if dtype.is_integer and value.dtype.kind == "f":
        low, high = integer_range(dtype)
        wide = np.nan_to_num(np.trunc(value.astype(np.float64)))
        too_high = wide >= float(high)
        inside = np.where(too_high, 0, np.maximum(wide, low)).astype(dtype.numpy)
        return np.where(too_high, np.array(high, dtype.numpy), inside)
    if dtype.is_narrow_float:
        value = _round_to_odd(value) if value.dtype == np.float64 else value.astype(np.float32)
    if dtype is nf4:
        codes = np.searchsorted(NF4_BOUNDARIES, np.nan_to_num(value))
        return np.asarray(codes, np.uint8).view(nf4.numpy)
    if dtype.is_float and dtype.bits <= 8:
        limits = ml_dtypes.finfo(dtype.numpy)
        value = np.clip(value, float(limits.min), float(limits.max))
    if dtype is f8e8m0:
        # Some releases of ml_dtypes round every subnormal up, even the least power of two itself.
        return np.where(value < 1.5 * 2.0**-127, limits.min, value.astype(dtype.numpy))
    return np.asarray(value).astype(dtype.numpy)


def _round_to_odd(value: NDArray[Any]) -> NDArray[Any]:
    """An `f32` that any narrower float rounds as it would round the `f64`."""
    nearest = value.astype(np.float32)
    toward_zero = nearest.view(np.int32) - (np.abs(nearest) > np.abs(value))
    return np.asarray(toward_zero | (nearest != value)).view(np.float32)
