"""Every matrix instruction that NVIDIA's tables have, and the backend drives."""

import dataclasses

import numpy as np
import pytest
from gpu_plans import on_hopper, wide
from ptxas import assemble

import tiledsl as tile
from tiledsl import TENSOR_CORES, In, Out, Sparse24
from tiledsl.capability import load_target
from tiledsl.codegen.nvidia.backend import NvidiaBackend
from tiledsl.ir.ops import Precision

K, M, N = tile.dims("K M N")


def every_unit():
    """Each on the first chip that has it."""
    seen = set()
    for chip in ("sm_75", "sm_80", "sm_89", "sm_90"):
        for unit in filter(NvidiaBackend.driven, load_target(chip).matrix_units):
            name = "-".join(map(str, (unit.family, *unit.shape, unit.a, unit.b, unit.sparse)))
            if name not in seen:
                seen.add(name)
                yield pytest.param(chip, unit, id=name)


def product_of(unit):
    left, right, total = Sparse24[unit.a] if unit.sparse else unit.a, unit.b, unit.acc
    precision = "tf32" if unit.precision is Precision.TF32 else "fast"

    @tile.kernel(requires=[TENSOR_CORES])
    def product(a: In[left, M, K], b: In[right, N, K], c: Out[total, M, N]):
        for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
            acc = tile.zeros((m, n), total)
            for k in tile.blocks(K):
                acc = tile.dot(a[m, k], b[n, k].T, acc, precision=precision)
            c[m, n] = acc

    return product.schedule(m=64, n=32, k=64, splits=1)


@pytest.mark.sweep
@on_hopper
@pytest.mark.parametrize(("chip", "unit"), list(every_unit()))
def test_each_unit_multiplies_exactly_and_assembles(chip, unit, simulate):
    target = dataclasses.replace(load_target(chip), matrix_units=(unit,))
    rng, kernel = np.random.default_rng(0), product_of(unit)
    a, b = (
        rng.integers(-4, 5, (rows, 160)).astype(dtype.numpy)
        for rows, dtype in ((70, unit.a), (20, unit.b))
    )
    given = tile.prune24(a) if unit.sparse else a
    expected = wide(given.dense() if unit.sparse else a) @ wide(b).T
    np.testing.assert_array_equal(kernel.on(target, simulate)(given, b), expected)
    if simulate:
        ptx = kernel.compile(target, given, b).asm
        assert unit.instruction.replace("nN", "n32") in ptx
        assert not assemble(ptx, target.llvm.cpu).warnings
