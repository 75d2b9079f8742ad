"""Takes NumPy arrays to a GPU and back, for `.on("sm_90")`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tiledsl.runtime.arguments import Call
from tiledsl.runtime.arrays import View, contents
from tiledsl.runtime.arrays.cuda_arrays import DeviceArray, Driver, upload
from tiledsl.runtime.arrays.ndarrays import view_ndarray

_SPARE_BYTES = 1 << 20
"""Beyond its own size, how much a view's gaps may hold before it is compacted for the journey."""


class Staged:
    """Copies of a call's arrays, with the same strides and alignment unless that is wasteful."""

    def __init__(self, call: Call, device: int) -> None:
        self._call = call
        self.library = Driver(device, 0)
        self.arrays: dict[str, DeviceArray] = {}
        for name, view in call.views.items():
            if name not in call.binding.aliases:
                self.arrays[name] = upload(_compacted(view), self.library)
        self.arrays |= {name: self.arrays[first] for name, first in call.binding.aliases.items()}

    def bring_back(self, allocated: Mapping[str, DeviceArray]) -> dict[str, Any]:
        """Writes the given arrays, and gives NumPy's copies of the `allocated` ones."""
        arrays = {**{name: self.arrays[name] for name in self._call.written}, **allocated}
        # All are fetched before any is written, so that a failure leaves none half done.
        fetched = {name: contents(array.view, 0) for name, array in arrays.items()}
        for name in self._call.written:
            self._call.views[name].as_numpy()[...] = fetched.pop(name)
        return fetched


def _compacted(view: View) -> View:
    low, high = view.span()
    if high - low <= 2 * math.prod(view.shape) * view.itemsize + _SPARE_BYTES:
        return view
    return view_ndarray(np.ascontiguousarray(view.as_numpy()))
