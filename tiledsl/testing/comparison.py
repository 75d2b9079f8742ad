"""Decides whether an array agrees with what the reference gave."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import ml_dtypes
import numpy as np

from tiledsl.errors import TileError
from tiledsl.frozen import frozen
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import DType, f32, f64
from tiledsl.ir.primitives import Elements
from tiledsl.testing.guarded import poison
from tiledsl.testing.traits import epsilon

SUM_ULPS = 128
"""What reordering a sum of some hundred terms may cost, in ulps of a typical result."""

SENSITIVITY_FACTOR = 4


class Mismatch(TileError, AssertionError):
    """A kernel failed a property test. The message gives the smallest failing call."""


@frozen()
class Tolerance:
    """If neither is given, the tolerance follows from the dtypes and the data."""

    rtol: float | None = None
    atol: float | None = None


@frozen()
class Comparison:
    name: str
    dtype: DType
    got: Elements
    expected: Elements

    def verify(
        self,
        tolerance: Tolerance,
        narrow_rounding: float,
        sensitivities: Callable[[], Mapping[str, Elements]],
    ) -> None:
        """`sensitivities` tells how far a rounding of the inputs moves each expected element."""
        if self.expected.shape != self.got.shape:
            raise Mismatch(
                f"`{self.name}` has the shape {self.got.shape}, "
                f"but the reference gave {self.expected.shape}"
            )
        if not self.dtype.is_float:
            wrong = self.got != self.expected
        elif tolerance != Tolerance():
            size = np.abs(convert(self.expected, f64))
            wrong = self._exceeds((tolerance.atol or 0) + (tolerance.rtol or 0) * size)
        elif (wrong := self._exceeds(allowed := self._rounding(narrow_rounding))).any():
            wrong = self._exceeds(allowed + SENSITIVITY_FACTOR * sensitivities()[self.name])
        if (wrong := wrong & ~(self._unwritten() & (self.expected == 0))).any():
            first = tuple(np.argwhere(wrong)[0].tolist())
            raise Mismatch(
                f"{self.name}[{', '.join(map(str, first)) or '()'}] is {self.got[first]!s}, "
                f"but the reference gave {self.expected[first]!s} "
                f"({np.count_nonzero(wrong)} of {wrong.size} elements differ)"
            )

    def _rounding(self, narrow_rounding: float) -> Elements:
        size = np.nan_to_num(np.abs(convert(self.expected, f64)), posinf=0)
        typical = float(np.sum(size / max(size.size, 1)))
        summing = (
            SUM_ULPS
            * epsilon(f64 if self.dtype is f64 else f32)
            * np.maximum(size, max(typical, 1))
        )
        least = float(ml_dtypes.finfo(self.dtype.numpy).smallest_subnormal)
        own = (epsilon(self.dtype) + narrow_rounding) * size + least
        return np.asarray(own + summing + narrow_rounding * typical)

    def _exceeds(self, allowed: Elements) -> Elements:
        got, expected = convert(self.got, f64), convert(convert(self.expected, self.dtype), f64)
        close = np.isfinite(expected) & (np.abs(got - expected) <= allowed)
        return np.asarray(~(close | (got == expected) | np.isnan(got) & np.isnan(expected)))

    def _unwritten(self) -> Elements:
        """A kernel that need not cover its output is called on zeros."""
        raw = f"u{self.dtype.itemsize}"
        return np.asarray(self.got.view(raw) == poison(self.dtype).view(raw))
