"""Elementwise operations of any dtype on LLVM scalars and vectors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tiledsl.codegen.cpu.chip import Chip
from tiledsl.codegen.cpu.soft_fma import soft_fma
from tiledsl.codegen.cpu.vectors import alike
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.primitives import emit_primitive
from tiledsl.ir import ops
from tiledsl.ir.builder import Builder
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import DType, f4e2m1, f16, f32, nf4
from tiledsl.ir.primitives import CAST, FMA, MAXIMUM, MINIMUM, Primitive
from tiledsl.ir.types import Value
from tiledsl.numerics import SCALE, legalize

_LOOK_UPS = {8: "x86.avx2.permps", 16: "x86.avx512.permvar.sf.512"}
"""By lanes."""


def _is_nibble_to_single(op: ops.Map) -> bool:
    return op.operands[0].dtype in (nf4, f4e2m1) and op.result.dtype is f32


class Arithmetic:
    def __init__(self, f: Function, chip: Chip, scalars: Mapping[Value, ll.Value]) -> None:
        self._f = f
        self._chip = chip
        self._scalars = scalars
        self._legal: dict[ops.Op | ops.Region, ops.Region] = {}

    def map(
        self, op: ops.Map, operands: Sequence[ll.Value], constants: Mapping[Value, ops.Number]
    ) -> ll.Value:
        """`constants` lets an expansion take a shorter way, as `pow` does for a square."""
        if op not in self._legal:
            build = Builder()
            params = tuple(Value(value.dtype) for value in op.operands)
            inputs = (
                build.constant(constants[value], value.dtype) if value in constants else param
                for value, param in zip(op.operands, params, strict=True)
            )
            result = build.map(op.primitive, *inputs, dtype=op.result.dtype)
            region = ops.Region(tuple(build.ops), params, (result,))
            self._legal[op] = legalize(region, self._native)
        return self._run(self._legal[op], operands)[0]

    def apply(self, primitive: Primitive, dtype: DType, *operands: ll.Value) -> ll.Value:
        values = tuple(Value(dtype) for _ in operands)
        return self.map(ops.Map(Value(dtype), primitive, values), operands, {})

    def cast(self, value: ll.Value, source: DType, result: DType) -> ll.Value:
        if source is result:
            return value
        return self.map(ops.Map(Value(result), CAST, (Value(source),)), [value], {})

    def combine(
        self, op: ops.Reduce | ops.Scan, first: Sequence[ll.Value], second: Sequence[ll.Value]
    ) -> list[ll.Value]:
        dtype = op.operands[0].dtype
        primitive = op.primitive if isinstance(op, ops.Reduce) else None
        if primitive in (MAXIMUM, MINIMUM) and dtype.is_float and not dtype.is_narrow_float:
            # Ordering the two zeros would double the cost on x86, and NumPy does not either.
            f, (a, b) = self._f, alike(self._f, *first, *second)
            beats = f.compare("ogt" if primitive is MAXIMUM else "olt", b, a)
            # A number with all its bits set is a NaN, which nothing beats later.
            best, word = f.select(beats, b, a), ll.Int(dtype.bits)
            spoilt = f.resize(f.compare("uno", b, b), word, signed=True)
            bits = f.binary("or", f.cast("bitcast", best, spoilt.type), spoilt)
            return [f.cast("bitcast", bits, a.type)]
        if op.combine not in self._legal:
            self._legal[op.combine] = legalize(op.combine, self._native)
        return self._run(self._legal[op.combine], [*first, *second])

    def fold(
        self,
        vectors: Sequence[ll.Value],
        combine: Callable[[list[ll.Value], list[ll.Value]], list[ll.Value]],
        lanes: int = 1,
    ) -> list[ll.Value]:
        """Combines the halves of vectors until `lanes` are left. One lane comes as a scalar."""
        f, folded = self._f, list(vectors)
        while isinstance(type_ := folded[0].type, ll.Vector) and type_.count > lanes:
            halves = range(type_.count // 2), range(type_.count // 2, type_.count)
            low, high = ([f.shuffle(vector, None, half) for vector in folded] for half in halves)
            folded = [f.splat(value, type_.count // 2) for value in combine(low, high)]
        return [f.extract(vector, 0) for vector in folded] if lanes == 1 else folded

    def _run(self, region: ops.Region, arguments: Sequence[ll.Value]) -> list[ll.Value]:
        values = dict(zip(region.params, arguments, strict=True))

        def get(value: Value) -> ll.Value:
            return values.get(value) or self._scalars[value]

        for op in region.ops:
            if isinstance(op, ops.Constant):
                values[op.result] = ll.element(op.result.dtype, op.number)
            else:
                assert isinstance(op, ops.Map)
                values[op.result] = self._emit(op, alike(self._f, *map(get, op.operands)))
        return [get(value) for value in region.yields]

    def _native(self, build: Builder, op: ops.Map) -> Value | None:
        dtypes = {op.result.dtype, op.operands[0].dtype}
        halves = self._chip.has("f16c") or self._chip.has("neon")
        scales = self._chip.has("avx512f") and self._chip.lanes == 16
        looks_up = self._chip.has("avx2") and self._chip.lanes in _LOOK_UPS
        casts = (dtypes == {f16, f32} and halves) or (_is_nibble_to_single(op) and looks_up)
        if (op.primitive is CAST and casts) or (
            op.primitive is SCALE and dtypes == {f32} and scales
        ):
            build.add(op)
            return op.result
        return None

    def _emit(self, op: ops.Map, operands: list[ll.Value]) -> ll.Value:
        if op.primitive is SCALE:
            return self._by_register(self._scale, operands)
        source, result = op.operands[-1].dtype, op.result.dtype
        if op.primitive is CAST and _is_nibble_to_single(op):
            codes = self._f.resize(operands[0], ll.I32)
            return self._by_register(functools.partial(self._look_up, source), [codes])
        if op.primitive is FMA and result is f32 and not self._chip.has_fma:
            return soft_fma(self._f, *operands)
        return emit_primitive(self._f, op.primitive, operands, source, result, contract=True)

    def _look_up(self, dtype: DType, codes: ll.Value) -> ll.Value:
        """The sixteen values of a 4-bit float lie in one register, or in two."""
        f, lanes = self._f, self._chip.lanes
        numbers = convert(np.arange(16, dtype=np.uint8).view(dtype.numpy), f32)
        values = [ll.constant(ll.FLOAT, number) for number in numbers.tolist()]
        tables = (ll.vector(values[start : start + lanes]) for start in range(0, 16, lanes))
        found = [f.intrinsic(_LOOK_UPS[lanes], table.type, table, codes) for table in tables]
        if len(found) == 1:
            return found[0]
        return f.select(f.compare("slt", f.binary("shl", codes, 28), 0), found[1], found[0])

    def _scale(self, x: ll.Value, power: ll.Value) -> ll.Value:
        every_lane, current_rounding = ll.constant(ll.I16, -1), ll.constant(ll.I32, 4)
        name = "x86.avx512.mask.scalef.ps.512"
        return self._f.intrinsic(name, x.type, x, power, x, every_lane, current_rounding)

    def _by_register(
        self, instruction: Callable[..., ll.Value], operands: list[ll.Value]
    ) -> ll.Value:
        """Applies an instruction that takes exactly one register to any number of lanes."""
        f, lanes, type_ = self._f, self._chip.lanes, operands[0].type
        if not isinstance(type_, ll.Vector):
            return f.extract(instruction(*(f.splat(x, lanes) for x in operands)), 0)
        starts = range(0, type_.count, lanes)
        picks = ([(start + lane) % type_.count for lane in range(lanes)] for start in starts)
        parts = [instruction(*(f.shuffle(x, None, pick) for x in operands)) for pick in picks]
        width = lanes
        while len(parts) > 1:
            width *= 2
            parts = [
                f.shuffle(a, b, range(width)) for a, b in zip(parts[::2], parts[1::2], strict=True)
            ]
        return f.shuffle(parts[0], None, range(type_.count))
