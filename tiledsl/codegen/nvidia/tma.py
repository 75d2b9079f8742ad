"""The bulk copy engine: which tiles it can move."""

from __future__ import annotations

from dataclasses import dataclass, field

from tiledsl.capability import ASYNC_COPY, TMA, Target
from tiledsl.codegen.backend import ALIGNMENT
from tiledsl.codegen.gpu.context import Context
from tiledsl.codegen.gpu.facts import SMALL, Facts
from tiledsl.codegen.gpu.lanes import Operand
from tiledsl.codegen.gpu.launch import TensorMap
from tiledsl.codegen.gpu.shared import Swizzled
from tiledsl.codegen.gpu.staged import PaddedAccess
from tiledsl.codegen.nvidia import instructions as nv
from tiledsl.frozen import frozen
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.dtypes import DType, i32
from tiledsl.ir.expr import ONE, Coord, Expr, maximum, minimum

_MAX_RANK = 5
MAX_BOX = 256


@frozen()
class Box:
    """A tile that is a plain rectangle of its array."""

    axes: tuple[int, ...]
    """The array's axes: the one along the tile's rows, the one across them, then the rest."""
    corner: tuple[Expr, ...]


@dataclass
class CopyEngine:
    facts: Facts
    target: Target
    maps: list[TensorMap] = field(default_factory=list)

    @property
    def has_rings(self) -> bool:
        return self.target.has(ASYNC_COPY)

    @property
    def has_producer(self) -> bool:
        return self.target.has(TMA)

    def fence(self) -> nv.FenceAsyncProxy | None:
        """TMA and `wgmma` go through the async proxy, so ordinary stores need this first."""
        return nv.FenceAsyncProxy() if self.target.has(TMA) else None

    def reads_transposed(self, dtype: DType) -> bool:
        return dtype.bits == 16

    def is_box(self, access: PaddedAccess, contiguous: int, bounds: Bounds) -> bool:
        return self.box(access, contiguous, bounds) is not None

    def box(self, access: PaddedAccess, contiguous: int, bounds: Bounds) -> Box | None:
        found = self.box_or_refusal(access, contiguous, bounds)
        return found if isinstance(found, Box) else None

    def box_or_refusal(self, access: PaddedAccess, contiguous: int, bounds: Bounds) -> Box | str:
        array, storage = access.array, self.facts.arrays[access.array.name]
        index = [subscript for subscript in access.index if isinstance(subscript, Expr)]
        if not self.target.has(TMA):
            return f"{self.target} has none"
        if not storage.aligned:
            return f"the rows of {array.name} do not all start at multiples of {ALIGNMENT} bytes"
        if not storage.forward:
            return f"{array.name} is empty, or has a stride that is not positive"
        if not self.facts.small:
            return "a dim is 2**30 or more"
        if access.mask or len(index) != array.rank:
            return "it has a mask, or indices that are data"
        if array.rank > _MAX_RANK or len(access.shape) != 2:
            return f"the tile does not have 2 axes, or the array has more than {_MAX_RANK}"
        corner, axes = list(index), []
        for coord in (Coord(contiguous), Coord(1 - contiguous)):
            moving = [axis for axis, subscript in enumerate(index) if coord in subscript.variables]
            parts = index[moving[0]].split(coord) if len(moving) == 1 else None
            if parts is None or parts[0] != ONE or parts[1].axes:
                return "the tile is not a plain rectangle of its array"
            axes.append(moving[0])
            corner[moving[0]] = parts[1]
        if axes[0] != storage.unit_axis:
            return f"the tile has to be transposed, since another axis of {array.name} has stride 1"
        if bounds.divisor(corner[axes[0]]) * array.dtype.itemsize % ALIGNMENT:
            return f"the tile may not start at a multiple of {ALIGNMENT} bytes"
        axes += [axis for axis in reversed(range(array.rank)) if axis not in axes]
        return Box(tuple(axes), tuple(corner[axis] for axis in axes))

    def tensor_map(self, access: PaddedAccess, box: Box, shared: Swizzled, rows: int) -> int:
        extents = (shared.columns, rows, *[1] * (len(box.axes) - 2))
        wanted = TensorMap(access.array.name, box.axes, extents, shared.width)
        if wanted not in self.maps:
            self.maps.append(wanted)
        return self.maps.index(wanted)


def coordinates(ctx: Context, box: Box) -> list[Operand]:
    """The corner in 32 bits. One that is far outside its array stays outside."""
    far, values = SMALL + SMALL // 2, []
    for expr in box.corner:
        fits = (
            ctx.indices.bounds.exact(expr)
            and max(ctx.indices.bounds.upper(expr), ctx.indices.bounds.upper(-expr)) <= far
        )
        values.append(ctx.indices.value(expr if fits else maximum(minimum(expr, far), -far), i32))
    return values
