"""Takes NumPy arrays to a GPU and back, for `.on("sm_90")`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tiledsl.frontend.signature import Signature
from tiledsl.runtime.arguments import Call, bind
from tiledsl.runtime.arrays import View, contents
from tiledsl.runtime.arrays.cuda_arrays import DeviceArray, Driver, upload
from tiledsl.runtime.arrays.ndarrays import view_ndarray

_SPARE_BYTES = 1 << 20
"""Beyond its own size, how much a view's gaps may hold before it is compacted for the journey."""


class Staged:
    """Copies of a call's arrays, with the same strides and alignment unless that is wasteful."""

    def __init__(
        self, signature: Signature, arguments: Mapping[str, object], call: Call, library: Driver
    ) -> None:
        aliases = call.binding.aliases
        copies = {
            name: upload(_compacted(view), library)
            for name, view in call.views.items()
            if name not in aliases
        }
        self._copies = copies | {name: copies[first] for name, first in aliases.items()}
        self._original = call
        self.call = replace(bind(signature, {**arguments, **self._copies}), library=library)
        """The same call, on the copies."""

    def bring_back(self, allocated: Mapping[str, DeviceArray]) -> dict[str, Any]:
        """Writes the given arrays, and gives NumPy's copies of the `allocated` ones."""
        arrays = {**{name: self._copies[name] for name in self._original.written}, **allocated}
        # All are fetched before any is written, so that a failure leaves none half done.
        fetched = {name: contents(array.view, 0) for name, array in arrays.items()}
        for name in self._original.written:
            self._original.views[name].as_numpy()[...] = fetched.pop(name)
        return fetched


def _compacted(view: View) -> View:
    low, high = view.span()
    if high - low <= 2 * math.prod(view.shape) * view.itemsize + _SPARE_BYTES:
        return view
    return view_ndarray(np.ascontiguousarray(view.as_numpy()))
