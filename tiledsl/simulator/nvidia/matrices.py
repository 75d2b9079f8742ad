"""The matrix instructions of one warp: `ldmatrix`, `stmatrix` and `mma.sync`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tiledsl.codegen.gpu.lanes import Operand, Space
from tiledsl.codegen.nvidia import instructions as ptx
from tiledsl.ir.dtypes import DType, bf16, f8e4m3, f8e5m2, f16, f32, i8, i32, u8, u32
from tiledsl.simulator.block import Group
from tiledsl.simulator.clocks import Indices
from tiledsl.simulator.faults import require
from tiledsl.simulator.nvidia import layouts
from tiledsl.simulator.program import File, Program, Step, decode

WARP = 32
_FAMILIES = ({f16}, {bf16}, {f32}, {f8e4m3, f8e5m2}, {i8, u8})
_MMA_SHAPES = {1: ["m8n8k16", "m16n8k32"], 2: ["m16n8k8", "m16n8k16"], 4: ["m16n8k8"]}
"""The dense ones, by the bytes of a factor's element."""


def sum_dtype(a: DType, b: DType) -> DType:
    require(any({a, b} <= family for family in _FAMILIES), f"no instruction takes {a} and {b}")
    return f32 if a.is_float else i32


def fragment(program: Program, operands: Sequence[Operand], count: int) -> list[int]:
    """The places of an operand that lies in `count` registers of 32 bits."""
    fits = len(operands) == count and all(x.dtype.itemsize == 4 for x in operands)
    require(fits, f"the operand must be {count} registers of 32 bits")
    return program.reads(operands)


def words(file: File, places: Sequence[int]) -> NDArray[np.uint32]:
    return np.array([file[place].view(np.uint32) for place in places])


def _row_owners(group: Group, count: int) -> tuple[Indices, Indices]:
    """The running lanes, and those that give addresses: eight of a warp for each matrix."""
    running = np.arange(group.width)[group.active()]
    return running, running.reshape(-1, WARP)[:, : 8 * count].reshape(-1)


@decode.register
def _load_matrix(op: ptx.LoadMatrix, program: Program) -> Step:
    count = len(op.results)
    require(count in (1, 2, 4) and all(x.dtype is u32 for x in op.results), "1, 2 or 4 u32 fit")
    program.converge(WARP)
    address = program.address(op.address, Space.SHARED, layouts.CHUNK)
    results, place = program.writes(op.results), program.place

    def step(file: File, group: Group) -> None:
        running, owners = _row_owners(group, count)
        threads, addresses = group.threads[owners], address(file)[owners]
        rows = group.block.shared.load(threads, addresses, layouts.CHUNK, place)
        matrices = rows.view(np.uint16).reshape(-1, count, 8, 8).swapaxes(0, 1)
        if op.transposed:
            matrices = matrices.swapaxes(2, 3)
        registers = np.zeros((count, group.width), np.uint32)
        registers[:, running] = matrices.copy().view(np.uint32).reshape(count, -1)
        for result, register in zip(results, registers, strict=True):
            file[result] = register

    return step


@decode.register
def _store_matrix(op: ptx.StoreMatrix, program: Program) -> Step:
    count = len(op.values)
    require(count in (1, 2, 4), "stmatrix stores 1, 2 or 4 matrices")
    program.converge(WARP)
    address = program.address(op.address, Space.SHARED, layouts.CHUNK)
    values, place = fragment(program, op.values, count), program.place

    def step(file: File, group: Group) -> None:
        running, owners = _row_owners(group, count)
        registers = words(file, values).take(running, axis=1)
        matrices = registers.view(np.uint16).reshape(count, -1, 8, 8).swapaxes(0, 1)
        if op.transposed:
            matrices = matrices.swapaxes(2, 3)
        rows = matrices.copy().view(np.uint8).reshape(-1, layouts.CHUNK)
        group.block.shared.store(group.threads[owners], address(file)[owners], rows, place)

    return step


def metadata_place(program: Program, metadata: ptx.Metadata, dtype: DType) -> list[int]:
    require(dtype.itemsize <= 2, f"no instruction takes a 2:4 matrix of {dtype}")
    require(0 <= metadata.selector < dtype.itemsize, f"{dtype} has no such sparsity selector")
    return fragment(program, [metadata.register], 1)


@decode.register
def _mma(op: ptx.Mma, program: Program) -> Step:
    dtype, rows, metadata = sum_dtype(op.a_dtype, op.b_dtype), 4 * len(op.c), op.metadata
    shapes = ["m16n8k32", "m16n8k64"] if metadata else _MMA_SHAPES[op.a_dtype.itemsize]
    require(op.shape in shapes, f"there is no such mma as {op.shape} on {op.a_dtype}")
    require(len(op.results) == len(op.c), "the sums differ in their number of registers")
    require(all(result.dtype is dtype for result in op.results), f"the sums are {dtype}")
    program.converge(WARP)
    b = fragment(program, op.b, 4 if metadata else len(op.b))
    a = fragment(program, op.a, 4 if metadata else len(op.b) * rows // 8)
    places = metadata_place(program, metadata, op.a_dtype) if metadata else []
    c, results = [program.read(x, dtype) for x in op.c], program.writes(op.results)

    def step(file: File, group: Group) -> None:
        left = layouts.numbers(layouts.operand(words(file, a), rows), op.a_dtype)
        right = layouts.numbers(layouts.operand(words(file, b), 8), op.b_dtype)
        if metadata:
            left = layouts.expanded(left, words(file, places), metadata.selector)
        sums = layouts.accumulator(left @ right.swapaxes(1, 2)).astype(dtype.numpy)
        sums += np.array([file[place] for place in c])
        for result, register in zip(results, sums, strict=True):
            file[result] = register

    return step
