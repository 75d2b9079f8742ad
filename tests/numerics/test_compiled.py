"""The expansions as backends compile them, with whatever each has its own instructions for."""

import numpy as np
import pytest
from numerics.expansions import (
    BY_HOST,
    assert_same,
    every_code,
    pairs,
    sample,
    special_values,
    true_values,
    ulps,
)
from numerics.test_accuracy import STATED, STATED_FOR_NVIDIA
from numerics.test_casts import around_every_rounding

import tiledsl as tile
from tiledsl import f32, f64, numerics
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import DTYPES

IN_MEMORY = [dtype for dtype in DTYPES.values() if dtype.is_narrow_float and dtype.bits >= 8]


def elementwise(backend, expression, dtype, a, b=None):
    b = a if b is None else b
    source = f"""
        M, N = tile.dims("M N")

        @tile.kernel
        def apply(x: In[{BY_HOST[a.dtype]}, N], y: In[{BY_HOST[b.dtype]}, N], z: Out[{dtype}, N]):
            for n in tile.grid(tile.blocks(N)):
                a, b = x[n], y[n]
                z[n] = {expression}
    """
    return backend(tile.from_source(source).apply)(a, b)


@pytest.mark.parametrize(
    ("dtype", "count"), [(f32, 600), pytest.param(f64, 200, marks=pytest.mark.sweep)]
)
@pytest.mark.parametrize("name", STATED)
def test_the_stated_error_holds(compiled, request, name, dtype, count):
    primitive = numerics.FUNCTIONS[name]
    arguments = sample(primitive, dtype, count, np.random.default_rng(0))
    call = f"tile.{name}({', '.join('ab'[: primitive.arity])})"
    errors = ulps(
        elementwise(compiled, call, dtype, *arguments), *true_values(primitive, *arguments)
    )
    stated = STATED[name][dtype]
    if dtype is f32 and request.node.callspec.params["compiled"] != "cpu":
        stated = STATED_FOR_NVIDIA.get(name, stated)
    assert errors.max() <= stated, [x[errors.argmax()] for x in arguments]


@pytest.mark.parametrize("dtype", IN_MEMORY)
def test_narrow_floats_convert_as_in_ml_dtypes(compiled, dtype):
    codes = every_code(dtype)[:: 17 if dtype.bits == 16 else 1]
    assert_same(elementwise(compiled, "a.astype(f32)", f32, codes), codes.astype(np.float32), codes)
    values = np.append(
        around_every_rounding(dtype, f32)[:: 101 if dtype.bits == 16 else 1], special_values(f32)
    )
    assert_same(
        elementwise(compiled, f"a.astype({dtype})", dtype, values), convert(values, dtype), values
    )


def test_a_float_remainder_is_exact(compiled):
    a, b = pairs(np.append(special_values(f32), np.float32([0.1, -7.3, 1e30, 3e-41])))
    with np.errstate(all="ignore"):
        assert_same(elementwise(compiled, "a % b", f32, a, b), a % b, a, b)
