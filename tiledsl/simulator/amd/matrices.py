"""The matrix instructions of one wave."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.capability import Family
from tiledsl.codegen.amd.instructions import MatrixProduct
from tiledsl.ir.dtypes import DType, f32, f64, i32, u32
from tiledsl.simulator.amd import layouts
from tiledsl.simulator.block import Group
from tiledsl.simulator.faults import SimulationError, require
from tiledsl.simulator.program import File, Program, Step, decode

_WAVES = {Family.MFMA: 64, Family.WMMA: 32}
_TF32_BITS = np.uint32(0xFFFFE000)


def _expanded(kept: NDArray[Any], metadata: NDArray[np.uint32]) -> NDArray[np.float64]:
    """Each lane's elements with their zeros. A lane whose places are out of order has NaN."""
    lanes, count = kept.shape
    places = metadata[:, None] >> 2 * np.arange(count) & 3
    dense = np.zeros((lanes, 2 * count))
    np.put_along_axis(dense, np.arange(count) // 2 * 4 + places, kept, axis=1)
    dense[(places[:, ::2] >= places[:, 1::2]).any(axis=1)] = np.nan
    return dense


@decode.register
def _product(op: MatrixProduct, program: Program) -> Step:
    wave, side, bits = program.warp, op.side, op.a_dtype.bits
    dtype = i32 if op.a_dtype.is_integer else f64 if op.a_dtype is f64 else f32
    each = sum(x.dtype.bits for x in op.b) // bits
    repeated = op.family is Family.WMMA and each == op.k
    require(_WAVES.get(op.family) == wave, f"a wave of {wave} has no {op.family}")
    fits = len(op.a) * (2 if op.places else 1) == len(op.b) and bits == op.b_dtype.bits
    require(fits, "the factors differ in size")
    require(not op.places or bits == 16, f"there is no sparse instruction for {op.a_dtype}")
    require(repeated or each * wave == side * op.k, "the registers do not hold a factor")
    require(len(op.results) == len(op.c) == side * side // wave, "the registers do not hold a sum")
    require(all(result.dtype is dtype for result in op.results), f"the sums are {dtype}")
    program.converge(wave)
    a, b = program.reads(op.a), program.reads(op.b)
    c, results = [program.read(x, dtype) for x in op.c], program.writes(op.results)
    metadata = program.read(op.places, u32) if op.places else None
    lines, terms = (
        layouts.sparse_factor(wave, side, op.k)
        if op.places
        else layouts.factor(wave, side, op.k, each, bits)
    )
    rows, columns = layouts.sums(wave, side, dtype.bits, repeated)
    exact = np.int64 if dtype is i32 else np.float64

    def matrices(file: File, group: Group, places: list[int], kind: DType) -> NDArray[Any]:
        """A factor of each wave, as its lines by its terms."""
        data = np.stack([file[place] for place in places], axis=1)
        if repeated:
            halves = data[group.active()].reshape(-1, 2, side, len(places))
            if (halves[:, 0] != halves[:, 1]).any():
                raise SimulationError("undefined", "the halves of a wave differ in a factor")
        if op.tf32:
            data = data.view(np.uint32) & _TF32_BITS
        elements = data.view(kind.numpy)
        if metadata is not None and places is a:
            elements = _expanded(elements, file[metadata])
        found = np.empty((group.width // wave, side, op.k), exact)
        found[:, lines, terms] = elements.reshape(-1, wave, each)
        return found

    def step(file: File, group: Group) -> None:
        left, right = matrices(file, group, a, op.a_dtype), matrices(file, group, b, op.b_dtype)
        products = (left @ right.swapaxes(1, 2))[:, rows, columns].reshape(group.width, -1)
        totals = (products.T + np.array([file[place] for place in c])).astype(dtype.numpy)
        for result, register in zip(results, totals, strict=True):
            file[result] = register

    return step
