"""Loads, stores and atomics."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.lanes import Operand, Space
from tiledsl.ir.dtypes import DType, bf16, bool_, f16, f32, unsigned_like
from tiledsl.ir.ops import AtomicKind
from tiledsl.ir.primitives import Elements
from tiledsl.simulator.block import Group
from tiledsl.simulator.faults import require
from tiledsl.simulator.memory import WIDEST, check_alignment
from tiledsl.simulator.program import File, Program, Step, decode


def _vector(operands: Sequence[Operand]) -> tuple[DType, int]:
    """The dtype and the total size of what one lane moves."""
    dtype = operands[0].dtype
    size = dtype.itemsize * len(operands)
    require(all(operand.dtype is dtype for operand in operands), "the elements differ in dtype")
    require(WIDEST % size == 0, f"no access moves {size} bytes")
    return dtype, size


@decode.register
def _load(op: lanes.Load, program: Program) -> Step:
    dtype, size = _vector(op.results)
    address, when = program.address(op.address, op.address.space, size), program.predicate(op.when)
    results, shared = program.writes(op.results), op.address.space is Space.SHARED
    place = program.place

    def step(file: File, group: Group) -> None:
        active, block = group.active(when), group.block
        threads, addresses = group.threads[active], address(file)[active]
        if not len(threads):
            data = np.zeros((0, size), np.uint8)
        elif shared:
            data = block.shared.load(threads, addresses, size, place)
        else:
            data = block.arrays.load(threads, addresses, size, place, op.read_only)
        if len(threads) < group.width:
            loaded, data = data, np.zeros((group.width, size), np.uint8)
            data[active] = loaded
        values = data != 0 if dtype is bool_ else data.view(dtype.numpy)
        for result, column in zip(results, values.T.copy(), strict=True):
            file[result] = column

    return step


@decode.register
def _store(op: lanes.Store, program: Program) -> Step:
    _, size = _vector(op.values)
    address, when = program.address(op.address, op.address.space, size), program.predicate(op.when)
    values, shared = program.reads(op.values), op.address.space is Space.SHARED
    place = program.place

    def step(file: File, group: Group) -> None:
        active, block = group.active(when), group.block
        addresses = address(file)[active]
        if not len(addresses):
            return
        data = np.array([file[value] for value in values]).T[active].copy().view(np.uint8)
        memory = block.shared if shared else block.arrays
        memory.store(group.threads[active], addresses, data, place)

    return step


_COMBINE: dict[AtomicKind, Callable[[Elements, Elements], Any]] = {
    AtomicKind.ADD: np.add,
    AtomicKind.MAX: np.maximum,
    AtomicKind.MIN: np.minimum,
    AtomicKind.AND: np.bitwise_and,
    AtomicKind.OR: np.bitwise_or,
    AtomicKind.XOR: np.bitwise_xor,
    AtomicKind.EXCHANGE: lambda old, new: new,
    AtomicKind.COMPARE_EXCHANGE: lambda old, new: new,
}


@decode.register
def _atomic(op: lanes.Atomic, program: Program) -> Step:
    dtype, combine = op.result.dtype, _COMBINE[op.kind]
    compares = op.kind is AtomicKind.COMPARE_EXCHANGE
    require(compares == (op.expected is not None), "only a compare-exchange expects a value")
    shared = op.address.space is Space.SHARED
    is_wide_sum = op.kind is AtomicKind.ADD and dtype.itemsize >= 4
    require(is_wide_sum or not shared, "shared memory has only atomic sums, of 32 or 64 bits")
    address = program.address(op.address, op.address.space, dtype.itemsize)
    when, place = program.predicate(op.when), program.place
    value, expected = program.read(op.value, dtype), program.read(op.expected or op.value, dtype)
    result, bits = program.write(op.result), unsigned_like(dtype).numpy

    def step(file: File, group: Group) -> None:
        waiting = np.arange(group.width)[group.active(when)]
        olds = np.zeros(group.width, dtype.numpy)
        if len(waiting):
            threads, addresses = group.threads[waiting], address(file)[waiting]
            memory = group.block.shared if shared else group.block.arrays
            data, rows = memory.update(threads, addresses, dtype.itemsize, place)
            elements = data.view(dtype.numpy)
        # Lanes that meet at an element take turns.
        while len(waiting):
            targets, first = np.unique(rows, return_index=True)
            turn = waiting[first]
            olds[turn] = old = elements[targets]
            new = combine(old, file[value][turn])
            if compares:
                new = np.where(old.view(bits) == file[expected][turn].view(bits), new, old)
            elements[targets] = new
            waiting, rows = np.delete(waiting, first), np.delete(rows, first)
        file[result] = olds

    return step


@decode.register
def _atomic_run(op: lanes.AtomicRun, program: Program) -> Step:
    dtype, size = _vector(op.values)
    require(dtype in (f32, f16, bf16), f"no instruction adds to a run of {dtype}")
    require(len(op.values) > 1, "a run has several elements")
    address, when = program.address(op.address, Space.GLOBAL, size), program.predicate(op.when)
    steps = []
    for place, value in enumerate(op.values):
        own = replace(op.address, offset=op.address.offset + place * dtype.itemsize)
        single = lanes.Atomic(lanes.Register(dtype), AtomicKind.ADD, own, value, None, op.when)
        steps.append(_atomic(single, program))

    def step(file: File, group: Group) -> None:
        check_alignment(address(file)[group.active(when)], size, "global")
        for each in steps:
            each(file, group)

    return step
