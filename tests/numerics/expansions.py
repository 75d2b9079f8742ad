"""Evaluates the expansion of a primitive with NumPy, and measures its error."""

import mpmath as mp
import numpy as np

from tiledsl import numerics
from tiledsl.ir import ops
from tiledsl.ir.builder import Builder
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import DTYPES, unsigned_like
from tiledsl.ir.types import Value
from tiledsl.ir.verifier import verify_region

BY_HOST = {dtype.numpy: dtype for dtype in DTYPES.values()}


def nothing_native(builder, op):
    return None


def claims(*primitives):
    """A chip that has these primitives for `f32`."""

    def native(builder, op):
        if op.primitive in primitives and op.result.dtype.name == "f32":
            return builder.map(op.primitive, *op.operands)
        return None

    return native


def expand(primitive, *operands, dtype=None, native=nothing_native):
    """The legal region for one operation. An operand is a dtype, or a `(dtype, constant)`."""
    builder = Builder()
    values = [builder.constant(o[1], o[0]) if isinstance(o, tuple) else Value(o) for o in operands]
    params = tuple(v for v, o in zip(values, operands, strict=True) if not isinstance(o, tuple))
    result = builder.map(primitive, *values, dtype=dtype)
    region = numerics.legalize(ops.Region(tuple(builder.ops), params, (result,)), native)
    verify_region(region, (), ())
    return region


def evaluate(region, *arrays):
    values = dict(zip(region.params, arrays, strict=True))
    for op in region.ops:
        if isinstance(op, ops.Constant):
            values[op.result] = convert(np.array(op.number), op.result.dtype)
        else:
            values[op.result] = op.primitive.evaluate(
                op.result.dtype, *(values[operand] for operand in op.operands)
            )
    return np.broadcast_to(values[region.yields[0]], arrays[0].shape)


def computed(primitive, *arrays, dtype=None, native=nothing_native):
    region = expand(primitive, *(BY_HOST[a.dtype] for a in arrays), dtype=dtype, native=native)
    if native is nothing_native:
        assert all(numerics.is_legal(op) for op in region.ops if isinstance(op, ops.Map))
    return evaluate(region, *arrays)


def every_code(dtype):
    return np.arange(1 << dtype.bits).astype(unsigned_like(dtype).numpy).view(dtype.numpy)


def random_codes(dtype, count, rng):
    return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype.numpy)


def special_values(dtype):
    info = np.finfo(dtype.numpy)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 3, 2.5, info.max, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype.numpy)


def pairs(values):
    return [axis.ravel() for axis in np.meshgrid(values, values)]


def assert_same(got, wanted, *inputs):
    """Equal values, with zeros of the same sign and any NaN for a NaN."""
    assert got.dtype == wanted.dtype
    raw = f"u{got.dtype.itemsize}"
    same = got.view(raw) == wanted.view(raw)
    if BY_HOST[got.dtype].is_float:
        same |= np.isnan(convert(got, DTYPES["f64"])) & np.isnan(convert(wanted, DTYPES["f64"]))
    wrong = np.flatnonzero(~same)[:5]
    assert not wrong.size, f"{[x[wrong] for x in inputs]} gave {got[wrong]}, not {wanted[wrong]}"


def ulps(got, nearest, remainder):
    """The error of `got`, where the true value is `nearest` plus `remainder` of its own ulps."""
    with np.errstate(all="ignore"):
        error = np.abs((got.astype(np.float64) - nearest) / _ulp(nearest) - remainder)
    settled = (got == nearest) | np.isnan(got) & np.isnan(nearest)
    return np.where(np.isfinite(error), error, np.where(settled, 0, np.inf))


def true_values(primitive, *arrays):
    """`nearest` and `remainder` for `ulps`: by NumPy in `f64` for `f32`, and else by mpmath."""
    wide = primitive.evaluate(DTYPES["f64"], *(convert(a, DTYPES["f64"]) for a in arrays))
    with np.errstate(all="ignore"):
        nearest = wide.astype(arrays[0].dtype)
        if nearest.dtype != np.float64:
            return nearest, (wide - nearest) / _ulp(nearest)
    remainder = np.zeros_like(nearest)
    with mp.workprec(100):
        for i in np.flatnonzero(np.isfinite(arrays).all(axis=0) & np.isfinite(wide) & (wide != 0)):
            exact = EXACT[primitive.name](*(mp.mpf(a[i]) for a in arrays))
            remainder[i] = (exact - mp.mpf(nearest[i])) / mp.mpf(float(_ulp(nearest[i])))
    return nearest, remainder


def _ulp(x):
    top = np.nextafter(np.finfo(x.dtype).max, x.dtype.type(0))
    return np.spacing(np.minimum(np.abs(x), top)).astype(np.float64)


EXACT = {
    **{name: getattr(mp, name) for name in ("exp", "expm1", "log", "log1p", "sin", "cos")},
    "tanh": lambda x: mp.tanh(mp.mpf(np.clip(float(x), -99, 99))),
    "erf": lambda x: mp.erf(mp.mpf(np.clip(float(x), -99, 99))),
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + mp.exp(-x)),
    "pow": mp.power,
}


def sample(primitive, dtype, count, rng):
    """Arguments of every size, and many where the function does something."""
    info = np.finfo(dtype.numpy)
    reach = 1.05 * (info.nmant - info.minexp)
    if primitive is numerics.POW:
        x = np.concatenate([np.abs(random_codes(dtype, count, rng)), rng.uniform(0.5, 2, count),
                            1 + rng.normal(size=count) * 2.0 ** rng.uniform(-info.nmant, -3, count),
                            rng.uniform(-9, 9, count)], dtype=dtype.numpy)  # fmt: skip
        with np.errstate(all="ignore"):
            y = rng.uniform(-reach, reach, x.size) / np.log2(np.abs(x))
        return x, np.where(x < 0, np.rint(y), y).astype(dtype.numpy)
    spans = [rng.uniform(-span, span, count) for span in (1.2, 6, reach)]
    small = rng.normal(size=count) * 2.0 ** rng.uniform(-info.nmant - 4, 0, count)
    parts = [random_codes(dtype, count, rng), *spans, small, 1 + small, special_values(dtype)]
    return (np.concatenate(parts, dtype=dtype.numpy),)


def worst_error(primitive, *arrays, native=nothing_native):
    return ulps(computed(primitive, *arrays, native=native), *true_values(primitive, *arrays)).max()
