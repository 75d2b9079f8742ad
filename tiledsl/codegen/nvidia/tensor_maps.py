"""What the driver is told of an array, so that the bulk copy engine can address it."""

from __future__ import annotations

from collections.abc import Iterator

from tiledsl.codegen.backend import Placement
from tiledsl.codegen.gpu.launch import TensorMap
from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType

_ALIGNMENT = 16


@frozen()
class Geometry:
    """The arguments of `cuTensorMapEncodeTiled`, innermost axis first."""

    itemsize: int
    dims: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, for all axes but the first."""
    box: tuple[int, ...]
    swizzle: int
    contiguous: bool
    """Whether the first axis has unit stride, as the engine assumes."""
    empty: bool
    """The driver takes no empty axis, so this describes one element that no copy may use."""

    @staticmethod
    def of(tensor_map: TensorMap, dtype: DType, placement: Placement) -> Geometry:
        empty = not all(placement.shape)
        dims = tuple(1 if empty else placement.shape[axis] for axis in tensor_map.axes)
        steps = [placement.strides[axis] * dtype.itemsize for axis in tensor_map.axes]
        # An axis of one element may have any stride, but the driver checks it all the same.
        strides = tuple(_ALIGNMENT if n == 1 else step for n, step in zip(dims, steps, strict=True))
        contiguous = dims[0] == 1 or steps[0] == dtype.itemsize
        box, swizzle = tensor_map.box, tensor_map.swizzle
        return Geometry(dtype.itemsize, dims, strides[1:], box, swizzle, contiguous, empty)

    def refusals(self, address: int) -> Iterator[str]:
        """Each limit of the driver or the engine that this breaks."""
        width = self.box[0] * self.itemsize
        if not 1 <= len(self.dims) <= 5 or len(self.box) != len(self.dims):
            yield f"a box {self.box} for the dims {self.dims}, of which there can be 1 to 5"
        if address % _ALIGNMENT and not self.empty:
            yield f"its address is not a multiple of {_ALIGNMENT}"
        if not self.contiguous:
            yield "its innermost axis does not have unit stride"
        if max(self.dims) > 2**32:
            yield f"its dims {self.dims} exceed 2**32"
        if any(stride % _ALIGNMENT or not 0 <= stride < 2**40 for stride in self.strides):
            yield f"its strides of {self.strides} bytes are not multiples of 16 below 2**40"
        if not all(1 <= length <= 256 for length in self.box):
            yield f"the sides of the box {self.box} are not from 1 to 256"
        if width % _ALIGNMENT:
            yield f"a row of the box has {width} bytes, which is not a multiple of {_ALIGNMENT}"
        if self.swizzle not in (0, 32, 64, 128) or 0 < self.swizzle < width:
            yield f"a row of the box has {width} bytes, and the swizzle is {self.swizzle}"
