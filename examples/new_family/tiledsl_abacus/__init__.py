"""A family of imaginary chips whose machine code is the tile IR itself, and which NumPy plays.

kernel.on(tiledsl_abacus.TABLE)(x, y)
"""

import ctypes
import itertools
from pathlib import Path

import numpy as np

from tiledsl.codegen.backend import Backend, Captures, Code, Plan, outermost_grids
from tiledsl.errors import Diagnostic, KernelError
from tiledsl.ir import ops
from tiledsl.ir.expr import Coord
from tiledsl.ir.printer import to_text
from tiledsl.ir.traversal import walk
from tiledsl.ir.types import Value
from tiledsl.schedule.pins import pinned_blocks

TABLE = Path(__file__).with_name("abacus.yaml")


class AbacusBackend(Backend):
    def plan(self, kernel, target, problem, pins):
        for grid in outermost_grids(kernel.body):
            if unknown := next((op for op in (grid, *walk(grid.body)) if not _can(op, grid)), None):
                message = f"{target} does only elementwise arithmetic on blocks of arrays"
                raise KernelError([Diagnostic("capability", message, unknown.at)])
        sizes = {block.size: target.vector_bits // 32 for block in kernel.blocks}
        return Plan(kernel, sizes | pinned_blocks(kernel, target.name, pins))

    def compile(self, plan, target):
        text = to_text(plan.kernel)
        return Code(llvm="", asm=text, binary=text.encode(), launches=[])

    def executor(self, code, plan, target):
        return _Abacus(plan)


def _can(op, grid):
    if isinstance(op, ops.Load | ops.Store):
        access = op.access
        is_masked = access.guarded or access.mask or access.when
        return not is_masked and not any(isinstance(s, Value) for s in access.index)
    if op is grid:
        return all(isinstance(over, ops.Spans) for over in grid.ranges)
    return isinstance(op, ops.Constant | ops.Map)


class _Abacus:
    def __init__(self, plan):
        self._plan = plan

    def prepare(self, number, placements, lengths):
        grid = outermost_grids(self._plan.kernel.body)[number]
        captures = Captures.of(grid, self._plan.kernel)

        def launch(words, stream):
            symbols = self._plan.choices | {s: words[captures.word(s)] for s in captures.symbols}
            values = {
                value: np.array([words[captures.word(value)]]).view(value.dtype.numpy)[0]
                for value in captures.values
            }
            for spans in itertools.product(*(_spans(over, symbols) for over in grid.ranges)):
                here = symbols | {symbol: n for span in spans for symbol, n in span}
                for op in grid.body.ops:
                    _step(op, here, values, lambda array: words[captures.word(array) :])

        return launch


def _spans(over, symbols):
    low, high, size = (end.evaluate(symbols) for end in (over.low, over.high, over.size))
    for number, start in enumerate(range(low, high, size)):
        yield list(zip(over.symbols, (number, start, min(size, high - start)), strict=True))


def _step(op, symbols, values, words_of):
    if isinstance(op, ops.Constant):
        values[op.result] = np.array(op.number, op.result.dtype.numpy)
    elif isinstance(op, ops.Map):
        values[op.result] = op.primitive.evaluate(op.result.dtype, *map(values.get, op.operands))
    else:
        array, shape = op.access.array, [extent.evaluate(symbols) for extent in op.access.shape]
        address, *strides = words_of(array)[: 1 + array.rank]
        tile = np.empty(shape, array.dtype.numpy)
        if isinstance(op, ops.Load):
            values[op.result] = tile
        else:
            tile[...] = values[op.value]
        for place, point in enumerate(np.ndindex(*shape)):
            here = symbols | {Coord(axis): n for axis, n in enumerate(point)}
            index = [subscript.evaluate(here) for subscript in op.access.index]
            offset = int(np.dot(index, strides))
            ends = tile.ctypes.data + place * tile.itemsize, address + offset * tile.itemsize
            ctypes.memmove(*(ends if isinstance(op, ops.Load) else ends[::-1]), tile.itemsize)
