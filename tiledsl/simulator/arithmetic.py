"""The instructions that touch only registers."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tiledsl.codegen.gpu import lanes
from tiledsl.ir import primitives
from tiledsl.ir.dtypes import DType, bf16, bool_, f16, f32, i32, u32
from tiledsl.ir.primitives import Elements, Form, Primitive
from tiledsl.simulator.block import Group
from tiledsl.simulator.faults import SimulationError, require
from tiledsl.simulator.program import File, Program, Step, decode


@decode.register
def _read_special(op: lanes.ReadSpecial, program: Program) -> Step:
    require(op.result.dtype is i32, "a special register is i32")
    result = program.write(op.result)

    def step(file: File, group: Group) -> None:
        match op.special:
            case lanes.Special.THREAD:
                file[result] = group.threads.astype(np.int32)
            case lanes.Special.BLOCK:
                file[result] = np.full(group.width, group.block.number, np.int32)
            case lanes.Special.BLOCK_COUNT:
                file[result] = np.full(group.width, group.block.grid.blocks, np.int32)

    return step


@decode.register
def _read_word(op: lanes.ReadWord, program: Program) -> Step:
    require(0 <= op.word < program.launch.words, f"the launch has no word {op.word}")
    result, host = program.write(op.result), op.result.dtype.numpy

    def step(file: File, group: Group) -> None:
        word = np.array([group.block.grid.words[op.word]], np.int64)
        file[result] = word.view(host)[:1].repeat(group.width)

    return step


def _fused_single(a: Elements, b: Elements, c: Elements) -> Elements:
    wide = a.astype(np.float64)
    wide *= b
    wide += c
    return wide.astype(np.float32)


def _is_plain_cast(source: DType, result: DType) -> bool:
    """Whether NumPy's own cast, which is far quicker than `convert`, rounds once and is right."""
    if source.is_float or result.is_float:
        return {source, result} in ({f32, f16}, {f32, bf16})
    return min(source.bits, result.bits) >= 8


@cache
def _function(primitive: Primitive, result: DType, sources: tuple[DType, ...]) -> Any:
    """The quickest callable that means `primitive` for these dtypes."""
    first = sources[-1]
    expected = {
        Form.SAME: (first, (first,) * primitive.arity),
        Form.PREDICATE: (bool_, (first,) * primitive.arity),
        Form.SELECT: (first, (bool_, first, first)),
        Form.CONVERT: (result, (first,)),
    }[primitive.form]
    fits = (result, sources) == expected and first.kind in primitive.kinds
    if primitive is primitives.BITCAST:
        fits &= result.itemsize == first.itemsize
    require(fits, f"{primitive} does not take {sources} to {result}")

    meaning: Callable[..., Elements] = primitive.meaning
    host = result.numpy
    if primitive is primitives.FMA and result is f32:
        return _fused_single
    if primitive is primitives.CAST and _is_plain_cast(first, result):
        return lambda value: value.astype(host)
    if primitive.form is Form.CONVERT:
        return lambda value: meaning(value, result).astype(host, copy=False)
    if meaning(*(np.ones(1, source.numpy) for source in sources)).dtype == host:
        return meaning
    return lambda *values: meaning(*values).astype(host)


@decode.register
def _compute(op: lanes.Compute, program: Program) -> Step:
    function = _function(op.primitive, op.result.dtype, tuple([x.dtype for x in op.operands]))
    sources, result = program.reads(op.operands), program.write(op.result)
    a, b, c = (*sources, 0, 0)[:3]

    if op.primitive in (primitives.QUOTIENT, primitives.REMAINDER):

        def step(file: File, group: Group) -> None:
            if not file[b][group.active()].all():
                raise SimulationError("undefined", "an integer division by zero")
            file[result] = function(file[a], file[b])

    elif len(sources) == 1:

        def step(file: File, group: Group) -> None:
            file[result] = function(file[a])

    elif len(sources) == 2:

        def step(file: File, group: Group) -> None:
            file[result] = function(file[a], file[b])

    else:

        def step(file: File, group: Group) -> None:
            file[result] = function(file[a], file[b], file[c])

    return step


@decode.register
def _assign(op: lanes.Assign, program: Program) -> Step:
    require(len(op.results) == len(op.sources), "there must be one source for each result")
    require(all(result.variable for result in op.results), "only variables can be assigned")
    sources = [program.read(x, y.dtype) for x, y in zip(op.sources, op.results, strict=True)]
    results = program.writes(op.results)

    def step(file: File, group: Group) -> None:
        # `asarray` returns a vector as it is, and makes one that is still in flight say so.
        values = [np.asarray(file[source]) for source in sources]
        for result, value in zip(results, values, strict=True):
            file[result] = value

    return step


@decode.register
def _pack(op: lanes.Pack, program: Program) -> Step:
    source = op.parts[0].dtype
    narrow = op.rounded or source
    require(op.result.dtype is u32, "a packed value is u32")
    require(len(op.parts) * narrow.itemsize == 4, "the parts must fill 32 bits")
    require(op.rounded is None or (source is f32 and narrow in (f16, bf16)), "no such rounding")
    parts = list(enumerate(program.read(part, source) for part in op.parts))
    result, host = program.write(op.result), narrow.numpy

    def step(file: File, group: Group) -> None:
        packed = np.empty((group.width, len(parts)), host)
        for place, part in parts:
            packed[:, place] = file[part]
        file[result] = packed.view(np.uint32)[:, 0]

    return step


@decode.register
def _shuffle(op: lanes.Shuffle, program: Program) -> Step:
    warp = program.warp
    program.converge(warp)
    value, lane = program.read(op.value, op.result.dtype), program.read(op.lane)
    result = program.write(op.result)

    def step(file: File, group: Group) -> None:
        own, other = group.threads - group.first, file[lane] & (warp - 1)
        file[result] = file[value].take(own ^ other if op.butterfly else own & -warp | other)

    return step
