import numpy as np
import pytest
from ptxas import assemble

import tiledsl as tile
from tiledsl import In, Out, f8e4m3, f8e5m2

M, N = tile.dims("M N")


@tile.kernel
def doubled(x: In[f8e5m2, M, N], y: Out[f8e4m3, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        y[m, n] = (x[m, n].astype(tile.f32) * 2).astype(f8e4m3)


@pytest.mark.parametrize(("target", "native"), [("sm_80", False), ("sm_89", True)])
def test_eight_bit_floats_are_cast_by_the_chip_where_it_can(target, native):
    ptx = doubled.compile(target, np.zeros((64, 256), f8e5m2.numpy)).asm
    assert ("f16x2.e5m2x2" in ptx, "satfinite.e4m3x2.f32" in ptx) == (native, native)
    assert assemble(ptx, target).warnings == ()
