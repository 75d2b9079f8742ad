"""Arrays with odd strides, inside memory that shows any stray access."""

from __future__ import annotations

import math
from collections.abc import Iterable
from types import EllipsisType

import numpy as np
from hypothesis import strategies as st

from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType
from tiledsl.ir.primitives import Elements
from tiledsl.runtime.arrays.view import from_numpy_dtype

MARGIN = 256
"""The bytes before and after an array. A stray vector access lands in them."""


def poison(dtype: DType) -> Elements:
    """What fills the memory around an array. A NaN spreads to any result that reads it."""
    if dtype.is_float:
        return np.array(np.nan, np.float32).astype(dtype.numpy)
    return np.array(0x5A5A5A5A5A5A5A5A).astype(dtype.numpy)


@frozen()
class Layout:
    order: tuple[int, ...]
    """The axes, from the slowest to the fastest."""
    steps: tuple[int, ...]
    """For each axis: 2 skips every second element, -1 reverses it, and 0 broadcasts it."""
    padding: int = 0
    """The elements between one row and the next."""
    offset: int = 0
    """The elements from an aligned address to the start."""

    @staticmethod
    def contiguous(rank: int) -> Layout:
        return Layout(tuple(range(rank)), (1,) * rank)


def layouts(rank: int, may_broadcast: bool) -> st.SearchStrategy[Layout]:
    step = st.sampled_from((1, 1, 1, 1, 2, -1, 0)[: 6 + may_broadcast])
    odd = st.builds(
        Layout,
        st.permutations(range(rank)).map(tuple),
        st.tuples(*[step] * rank),
        st.sampled_from((0, 1, 8)),
        st.sampled_from((0, 1)),
    )
    return st.just(Layout.contiguous(rank)) | odd


class GuardedArray:
    """`array` holds `values`, or only the first of them along an axis that is broadcast."""

    def __init__(self, values: Elements, layout: Layout) -> None:
        dtype = from_numpy_dtype(values.dtype)
        assert isinstance(dtype, DType)
        self.dtype, self._shape, self._layout = dtype, values.shape, layout
        self._room = [n * abs(step) or 1 for n, step in zip(self._shape, layout.steps, strict=True)]
        if layout.order:
            self._room[layout.order[-1]] += layout.padding
        margin = MARGIN // dtype.itemsize
        self._memory = np.full(math.prod(self._room) + 3 * margin + 1, poison(dtype))
        misalignment = self._memory.ctypes.data % MARGIN // dtype.itemsize
        self._start = 2 * margin - misalignment + layout.offset
        self._own(self._memory)[...] = _sliced(
            values, (slice(None if s else 1) for s in layout.steps)
        )
        self._before = self._memory.copy()
        own = self._own(self._memory)
        self.array: Elements = own if all(layout.steps) else np.broadcast_to(own, self._shape)

    def changed(self) -> bool:
        return self._memory.tobytes() != self._before.tobytes()

    def changed_outside(self) -> bool:
        memory = self._memory.copy()
        self._own(memory)[...] = self._own(self._before)
        return memory.tobytes() != self._before.tobytes()

    def _own(self, memory: Elements) -> Elements:
        order, steps = self._layout.order, self._layout.steps
        block = memory[self._start :][: math.prod(self._room)]
        block = block.reshape([self._room[axis] for axis in order]).transpose(np.argsort(order))
        spread = _sliced(block, (slice(None, None, step or 1) for step in steps))
        sizes = (n if step else min(n, 1) for n, step in zip(self._shape, steps, strict=True))
        return _sliced(spread, map(slice, sizes))


def _sliced(array: Elements, slices: Iterable[slice]) -> Elements:
    """The ellipsis keeps an array of rank 0 a view."""
    index: tuple[slice | EllipsisType, ...] = (*slices, ...)
    return array[index]
