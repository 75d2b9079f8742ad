"""Kernels made from a few lines of text, for tests of the language."""

import textwrap

import numpy as np
import pytest

from translating import translate_defaults
import tiledsl as tile
from tiledsl.capability import load_target
from tiledsl.ir.dtypes import DTYPES
from tiledsl.ir.verifier import verify

DTYPE_OF = {dtype.numpy: dtype for dtype in DTYPES.values()}
SIGNED = (tile.i8, tile.i16, tile.i32, tile.i64)
UNSIGNED = (tile.u8, tile.u16, tile.u32, tile.u64)
INTEGERS = SIGNED + UNSIGNED
FLOATS = (tile.f16, tile.bf16, tile.f32, tile.f64)
NUMBERS = INTEGERS + FLOATS
FLOAT8 = (tile.f8e4m3, tile.f8e5m2, tile.f8e4m3fnuz, tile.f8e5m2fnuz, tile.f8e8m0)
EPSILON = {tile.f16: 2.0**-10, tile.bf16: 2.0**-7, tile.f32: 2.0**-23, tile.f64: 2.0**-52}
DIMS = dict(zip("KMNX", tile.dims("K M N *X"), strict=True))


def sample(dtype, *shape, seed=0):
    """Random elements. Integers cover their whole range."""
    rng = np.random.default_rng(seed)
    if dtype.is_float:
        return (rng.standard_normal(shape) * 2).astype(dtype.numpy)
    if dtype is tile.bool_:
        return rng.random(shape) < 0.5
    limits = np.iinfo(dtype.numpy)
    return rng.integers(limits.min, limits.max, shape, dtype.numpy, endpoint=True)


def assert_close(actual, expected, ulps=0, what=""):
    """Floats may be `ulps` apart, measured at 1 for those that are smaller."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    dtype = DTYPE_OF[expected.dtype]
    if not dtype.is_float:
        return np.testing.assert_array_equal(actual, expected, err_msg=what)
    tolerance = ulps and ulps * EPSILON[dtype]
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=what)


def on_numpy(texts, **inputs):
    """What NumPy itself gives for each expression, with `np` in the place of `tile`."""
    with np.errstate(all="ignore"):
        return {text: eval(text, {"tile": np, **inputs}) for text in texts}


def agree(backend, expected, *, ulps=0, scope=None, constant=(), **inputs):
    """Asserts that each expression of `expected`, on tiles of `inputs`, has that type and value.

    They share one kernel. Its extents are dims, known only at run time, unless they are `constant`.
    """
    expected = {text: np.asarray(value) for text, value in expected.items()}
    sizes = sorted({size for array in inputs.values() for size in array.shape} - {1, *constant})
    dims = {f"D{size}": tile.dims(f"D{size}") for size in sizes}

    def form(role, array, axis):
        return f"{role}[{DTYPE_OF[array.dtype]}, {', '.join(map(axis, array.shape)) or '()'}]"

    def named(size):
        return f"D{size}" if size in sizes else str(size)

    parameters = [f"{name}_: {form('In', array, named)}" for name, array in inputs.items()]
    lines = [f"{name} = {name}_[...]" for name in inputs]
    for number, (text, array) in enumerate(expected.items()):
        parameters.append(f"out{number}: {form('Out', array, named)}")
        lines += [
            f"result = {text}",
            f"assert result.dtype is out{number}.dtype and result.ndim == {array.ndim}, {text!r}",
            f"out{number}[...] = result",
        ]
    where = ", ".join(f"D{size} == {size}" for size in sizes)
    body = "\n".join(["for _ in tile.grid(1):", *(f"    {line}" for line in lines)])
    kernel = define(", ".join(parameters), body, f"where=[{where}]", {**dims, **(scope or {})})
    translated(kernel)
    results = backend(kernel)(*inputs.values())
    results = results if isinstance(results, tuple) else (results,)
    for (text, array), result in zip(expected.items(), results, strict=True):
        assert_close(result, array, ulps, text)


def define(parameters, body, options="", scope=None):
    """A kernel whose body starts at line 3. It sees the dims K, M, N and *X."""
    indented = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    text = f"@tile.kernel({options})\ndef probe({parameters}):\n{indented}\n"
    return tile.from_source(text, DIMS | (scope or {})).probe


def translated(kernel, target="sm_90", **choices):
    ir = translate_defaults(kernel, load_target(target), **choices)
    verify(ir)
    return ir


def refusals(kernel, **choices):
    with pytest.raises(tile.KernelError) as raised:
        translated(kernel, **choices)
    return raised.value.diagnostics


def program(body, parameters="x: In[f32, M, N], y: InOut[f32, M, N]", options=""):
    """A kernel with `body` inside a grid over `m`. The body starts at line 4."""
    indented = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return define(parameters, f"for m in tile.grid(tile.blocks(M)):\n{indented}", options)


def assert_refused(kernel, code, words):
    """There is one error, with this code, and `words` are in its message or its help."""
    (found,) = refusals(kernel)
    assert found.code == code, str(found)
    assert words in f"{found.message}\n{found.help}", str(found)
    return found
