"""The memory that one thread keeps its tiles in.

Capacities are run-time numbers, so the same code serves tiles of any size. The function works out
where each buffer is when it is entered.
"""

from __future__ import annotations

from tiledsl.codegen.cpu.chip import CACHE_LINE, Chip
from tiledsl.codegen.cpu.memory import MAX_WINDOW, Memory
from tiledsl.codegen.cpu.symbols import Symbols
from tiledsl.codegen.llvm import types as ll
from tiledsl.ir.dtypes import DType
from tiledsl.ir.expr import ONE, ZERO, Expr, Sym, as_expr, cdiv
from tiledsl.ir.types import Shape

_MARGIN = 8 * MAX_WINDOW


def capacity(extent: Expr) -> Expr:
    """What `extent` never exceeds. The plan gives each such symbol its value."""
    if extent.constant is not None:
        return as_expr(max(extent.constant, 1))
    return Sym(f"<capacity of {extent}>")


def last_axis(shape: Shape) -> int | None:
    """The last axis that may have more than one element."""
    return max((axis for axis, extent in enumerate(shape) if extent != ONE), default=None)


class Workspace:
    def __init__(self, symbols: Symbols, chip: Chip, base: ll.Value) -> None:
        self._symbols = symbols
        self._lanes = chip.lanes
        self._base = base
        self._sizes: dict[ll.Value, Expr] = {}
        self._free: list[ll.Value] = []
        self._end = as_expr(_MARGIN)

    @property
    def size(self) -> Expr:
        """In bytes."""
        return self._end + _MARGIN if self._sizes else ZERO

    def buffer(self, dtype: DType, shape: Shape, axis: int | None) -> Memory:
        """Room for a tile, in which elements along `axis` are adjacent."""
        strides, size = [ZERO] * len(shape), ONE
        if axis is not None:
            strides[axis], size = ONE, self._pitch(dtype, capacity(shape[axis]))
        for other in reversed(range(len(shape))):
            if other != axis and shape[other] != ONE:
                strides[other], size = self.fixed(size), size * capacity(shape[other])
        return Memory(self.take(size * dtype.itemsize), dtype, tuple(strides), self.fixed(size))

    def matrix(self, dtype: DType, rows: int, columns: Expr) -> Memory:
        """A buffer of rows, given its capacities."""
        pitch = self._pitch(dtype, columns)
        base = self.take(rows * pitch * dtype.itemsize)
        return Memory(base, dtype, (self.fixed(pitch), ONE), rows * pitch)

    def _pitch(self, dtype: DType, length: Expr) -> Expr:
        """An odd number of cache lines keeps a column from falling into a few sets of the cache."""
        unit = max(CACHE_LINE // dtype.itemsize, self._lanes)
        return (cdiv(length, unit) // 2 * 2 + 1) * unit

    def take(self, size: Expr) -> ll.Value:
        """`size` bytes, which something else may have had before."""
        for base in reversed(self._free):
            if self._sizes[base] == size:
                self._free.remove(base)
                return base
        return self.reserve(size)

    def reserve(self, size: Expr) -> ll.Value:
        """`size` bytes that nothing has had, so that they can be kept from program to program."""
        f = self._symbols.f
        with f.inside(f.entry):
            base = f.offset(self._base, self._symbols.emit(self._end))
        self._sizes[base] = size
        self._end += cdiv(size, CACHE_LINE) * CACHE_LINE
        return base

    def release(self, base: ll.Value) -> None:
        self._free.append(base)

    def fixed(self, expr: Expr) -> Expr:
        """An expression of capacities, computed when the function is entered."""
        with self._symbols.f.inside(self._symbols.f.entry):
            return self._symbols.computed(expr)
