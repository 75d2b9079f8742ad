"""The instructions of a whole warpgroup: `wgmma` and `setmaxnreg`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tiledsl.codegen.gpu.lanes import Space
from tiledsl.codegen.nvidia import instructions as ptx
from tiledsl.ir.dtypes import DType, bool_
from tiledsl.simulator.block import Block, Group
from tiledsl.simulator.faults import SimulationError, require
from tiledsl.simulator.nvidia import layouts, matrices
from tiledsl.simulator.program import File, Gate, Program, Step, decode

WARPGROUP = 128
_ROWS = 64
_REGISTERS_OF_A_CORE = 65536
_DESCRIPTOR_LIMIT = 2**18


class _InFlight:
    """Stands in the register file for the sums of a `wgmma`, and refuses to be read.

    So no other instruction has to ask whether its operands are ready.
    """

    def __init__(self, places: list[int], start: NDArray[Any] | None, product: NDArray[Any]):
        self.places, self.start, self.product = places, start, product
        self.time = 0

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        message = "an accumulator is read before a wait that covers its wgmma and names it"
        raise SimulationError("in flight", message)

    __array__ = __array_ufunc__ = __getattr__ = __getitem__ = __add__ = __and__ = _refuse
    __sub__ = __mul__ = __lt__ = __rtruediv__ = _refuse


@dataclass
class _Queue:
    """A warpgroup's `wgmma`s. Their time is the number of the group that they belong to."""

    agent: int
    committed: int = 0
    awaited: int = 0
    fenced: dict[int, object] | None = None
    """What the registers held at the last fence."""
    sums: list[_InFlight] = field(default_factory=list)
    operands: list[tuple[int, list[int], list[object]]] = field(default_factory=list)
    """For each operand in registers: its time, its places and what they must hold."""

    def check_fenced(self, file: File, places: list[int], what: str) -> None:
        if self.fenced is None or not _holds(file, places, [self.fenced[p] for p in places]):
            raise SimulationError("wgmma fence", f"no fence follows the last write to {what}")

    def check_untouched(self, file: File, sums: _InFlight) -> None:
        if not _holds(file, sums.places, [sums] * len(sums.places)):
            raise SimulationError("in flight", "an accumulator was written during its wgmma")


def _holds(file: File, places: list[int], values: list[object]) -> bool:
    return all(map(operator.is_, map(file.__getitem__, places), values))


class _TensorCores:
    def __init__(self, block: Block) -> None:
        self.queues = {
            first: _Queue(block.clocks.new_agent(f"a wgmma of the threads from {first} on"))
            for first in range(0, block.threads, WARPGROUP)
        }

    def finish(self) -> None:
        for queue in self.queues.values():
            if any(sums.time > queue.awaited for sums in queue.sums):
                raise SimulationError("in flight", "the block ends during a wgmma")


def _queue(group: Group) -> _Queue:
    return group.block.unit(_TensorCores).queues[group.first]


def _uniform(values: NDArray[Any], what: str) -> int:
    if np.count_nonzero(values != values[0]):
        raise SimulationError("undefined", f"the lanes of a warpgroup differ in {what}")
    return int(values[0])


def _shared_operand(
    program: Program,
    matrix: ptx.SharedMatrix,
    extent: int,
    dtype: DType,
    depth: int = layouts.DEPTH,
) -> Callable[[File, Group], NDArray[np.float32]]:
    """Gives `extent` rows of `depth` bytes."""
    offsets = matrix.leading_offset, matrix.stride_offset
    require(matrix.swizzle in (32, 64, 128), f"there is no swizzle of {matrix.swizzle} bytes")
    require(not matrix.transposed or dtype.itemsize == 2, f"{dtype} cannot be transposed")
    require(matrix.transposed or matrix.swizzle >= depth, "a row must lie within one swizzle")
    fits = all(0 <= n < _DESCRIPTOR_LIMIT and n % layouts.CHUNK == 0 for n in offsets)
    require(fits, f"a descriptor cannot hold the offsets {offsets}")
    address = program.address(matrix.start, Space.SHARED, layouts.CHUNK)
    program.fences = True

    def read(file: File, group: Group) -> NDArray[np.float32]:
        start, block, queue = _uniform(address(file), "a descriptor"), group.block, _queue(group)
        if start % (8 * matrix.swizzle) >= 128:
            message = f"a matrix at {start} does not begin in the first line of its swizzle"
            raise SimulationError("address", message)
        chunks = layouts.described(
            start, extent, *offsets, matrix.swizzle, matrix.transposed, depth
        )
        rows, knows = block.shared.rows(chunks, layouts.CHUNK), block.clocks.common(group.threads)
        block.shared.shadow.read_later(knows, rows, layouts.CHUNK, queue.agent, queue.committed + 1)
        values = layouts.numbers(block.shared.get(rows, layouts.CHUNK), dtype)
        return values.reshape(-1, extent).T if matrix.transposed else values.reshape(extent, -1)

    return read


def _registers_of_a(
    program: Program, places: list[int]
) -> Callable[[File, Group], NDArray[np.uint32]]:
    """Its values or its metadata, which the unit may read at any time until the wait."""
    program.watched.update(dict.fromkeys(places))

    def read(file: File, group: Group) -> NDArray[np.uint32]:
        queue, values = _queue(group), matrices.words(file, places)
        queue.check_fenced(file, places, "the registers of A")
        queue.operands.append((queue.committed + 1, places, [file[place] for place in places]))
        return values

    return read


def _left_operand(program: Program, op: ptx.Wgmma) -> Callable[[File, Group], NDArray[np.float32]]:
    """Gives 16 rows for each warp, with the zeros of a sparse one."""
    if isinstance(op.a, ptx.SharedMatrix):
        values = _shared_operand(program, op.a, _ROWS, op.a_dtype)
    else:
        held = _registers_of_a(program, matrices.fragment(program, op.a, 4))

        def values(file: File, group: Group, /) -> NDArray[np.float32]:
            return layouts.numbers(layouts.operand(held(file, group), 16), op.a_dtype)

    if (metadata := op.metadata) is None:
        return lambda file, group: values(file, group).reshape(4, 16, -1)
    places = _registers_of_a(program, matrices.metadata_place(program, metadata, op.a_dtype))
    return lambda file, group: layouts.expanded(
        values(file, group).reshape(4, 16, -1), places(file, group), metadata.selector
    )


@decode.register
def _wgmma(op: ptx.Wgmma, program: Program) -> Step:
    dtype, n = matrices.sum_dtype(op.a_dtype, op.b_dtype), 2 * len(op.results)
    step_of_n = 16 if op.a_dtype.is_integer and n > 24 else 8
    require(8 <= n <= 256 and n % step_of_n == 0, f"there is no wgmma of {op.a_dtype} for n={n}")
    require(all(x.variable and x.dtype is dtype for x in op.results), f"sums are {dtype} variables")
    program.converge(WARPGROUP)
    a = _left_operand(program, op)
    b = _shared_operand(program, op.b, n, op.b_dtype, layouts.DEPTH * (2 if op.metadata else 1))
    accumulate, places = program.read(op.accumulate, bool_), program.writes(op.results)
    program.watched.update(dict.fromkeys(places))

    def step(file: File, group: Group) -> None:
        queue, adds = _queue(group), _uniform(file[accumulate], "whether to accumulate")
        # One product for each warp is too small for BLAS to wake its threads.
        product = a(file, group) @ b(file, group).T
        product = product.astype(dtype.numpy, copy=False)
        sums = file[places[0]]
        if isinstance(sums, _InFlight) and sums.places == places:
            queue.check_untouched(file, sums)
            if adds:
                sums.product += product
            else:
                sums.start, sums.product = None, product
        else:
            held = [file[place] for place in places]
            if _InFlight in map(type, held):
                raise SimulationError("in flight", "wgmmas of two shapes share an accumulator")
            queue.check_fenced(file, places, "the accumulator")
            sums = _InFlight(places, np.array(held) if adds else None, product)
            queue.sums.append(sums)
            for place in places:
                file[place] = sums
        sums.time = queue.committed + 1

    return step


@decode.register
def _fence(op: ptx.WgmmaFence, program: Program) -> Step:
    program.converge(WARPGROUP)
    program.reads(op.results)

    def step(file: File, group: Group) -> None:
        _queue(group).fenced = {place: file[place] for place in program.watched}

    return step


@decode.register
def _commit(op: ptx.WgmmaCommit, program: Program) -> Step:
    program.converge(WARPGROUP)

    def step(file: File, group: Group) -> None:
        _queue(group).committed += 1

    return step


@decode.register
def _wait(op: ptx.WgmmaWait, program: Program) -> Step:
    program.converge(WARPGROUP)
    named = set(program.reads(op.results))

    def step(file: File, group: Group) -> None:
        queue = _queue(group)
        queue.awaited = max(queue.awaited, queue.committed - op.pending)
        group.block.clocks.learn(group.threads, queue.agent, queue.awaited)
        for _, places, values in queue.operands:
            if not _holds(file, places, values):
                raise SimulationError("in flight", "a register of A was written during its wgmma")
        queue.operands = [operand for operand in queue.operands if operand[0] > queue.awaited]
        # The compiler may move a use of sums above a wait that does not name them.
        for sums in [s for s in queue.sums if s.time <= queue.awaited and named >= set(s.places)]:
            queue.check_untouched(file, sums)
            queue.sums.remove(sums)
            registers = layouts.accumulator(sums.product)
            if sums.start is not None:
                registers = registers + sums.start
            for place, register in zip(sums.places, registers, strict=True):
                file[place] = register

    return step


class _RegisterPool:
    """What each warpgroup's threads hold of the registers that the block was launched with."""

    def __init__(self, block: Block) -> None:
        launch = block.grid.program.launch
        share = _REGISTERS_OF_A_CORE // (launch.threads * launch.blocks_per_core)
        self.held = dict.fromkeys(range(0, block.threads, WARPGROUP), min(share, 255) // 8 * 8)
        self.free = 0

    def finish(self) -> None:
        """Nothing has to be given back."""


@decode.register
def _set_max_registers(op: ptx.SetMaxRegisters, program: Program) -> None:
    require(24 <= op.count <= 256 and op.count % 8 == 0, f"{op.count} is no count of registers")
    program.converge(WARPGROUP)

    def passing(file: File, group: Group) -> bool:
        pool = group.block.unit(_RegisterPool)
        held = pool.held[group.first]
        if op.count < held if op.increase else op.count > held:
            message = f"setmaxnreg goes the wrong way, from {held} registers to {op.count}"
            raise SimulationError("undefined", message)
        if op.count - held > pool.free:
            return False
        pool.free -= op.count - held
        pool.held[group.first] = op.count
        return True

    program.wait(Gate(passing, lambda file, group: f"for {op.count} registers each"))
