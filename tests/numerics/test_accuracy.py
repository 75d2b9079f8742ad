"""Holds each math function to the error that spec/numerics.md states for it."""

import re
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from numerics import fit
from numerics.expansions import (
    assert_same,
    computed,
    evaluate,
    every_code,
    expand,
    pairs,
    sample,
    special_values,
    true_values,
    ulps,
    worst_error,
)

from tiledsl import numerics
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import bf16, f16, f32, f64
from tiledsl.ir.primitives import FLOATS, Primitive
from tiledsl.numerics import coefficients

SPEC = (Path(__file__).parents[2] / "spec" / "numerics.md").read_text()
ROWS = re.findall(r"^\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \| ?([\d.]*) \|", SPEC, re.MULTILINE)
STATED = {name: {f32: float(single), f64: float(double)} for name, single, double, _ in ROWS}
STATED_FOR_NVIDIA = {name: float(error) for name, _, _, error in ROWS if error}
EXACT = {"sign", "isnan", "isinf"}
UNARY = [name for name in STATED if numerics.FUNCTIONS[name].arity == 1]


def test_the_spec_has_a_row_for_every_function():
    assert set(STATED) == set(numerics.FUNCTIONS) - EXACT


@pytest.mark.parametrize(("dtype", "count"), [(f32, 15_000), (f64, 400)])
@pytest.mark.parametrize("name", STATED)
def test_the_stated_error_holds_and_is_not_padded(name, dtype, count):
    primitive = numerics.FUNCTIONS[name]
    worst = worst_error(primitive, *sample(primitive, dtype, count, np.random.default_rng(0)))
    assert STATED[name][dtype] - 1.25 < worst <= STATED[name][dtype]


@pytest.mark.sweep
@pytest.mark.parametrize(("dtype", "count"), [(f32, 50_000), (f64, 500)])
@pytest.mark.parametrize("name", STATED)
def test_the_stated_error_holds_on_many_arguments(name, dtype, count):
    primitive, rng = numerics.FUNCTIONS[name], np.random.default_rng(1)
    worst = max(worst_error(primitive, *sample(primitive, dtype, count, rng)) for _ in range(30))
    print(f"{name} {dtype}: {worst:.2f} ulps")
    assert worst <= STATED[name][dtype]


def two_ulps_off(builder, op):
    """A chip whose instructions are as far from the nearest float as NVIDIA's may be."""
    if op.primitive not in (numerics.EXP2, numerics.RSQRT, numerics.ROUGH_DIV):
        return None

    def meaning(*operands):
        result = op.primitive.meaning(*(x.astype(np.float64) for x in operands)).astype(np.float32)
        steps = np.random.default_rng(len(operands)).choice((-2, 2), result.shape).astype(np.int32)
        ordinary = (np.abs(result) > 1e-44) & (np.abs(result) < 3.4e38)
        return np.where(ordinary, result.view(np.int32) + steps, result.view(np.int32)).view(
            np.float32
        )

    return builder.map(Primitive("rough", op.primitive.arity, FLOATS, meaning), *op.operands)


@pytest.mark.parametrize("name", STATED_FOR_NVIDIA)
def test_a_chips_own_instructions_shorten_the_expansion_and_keep_it_accurate(name):
    primitive = numerics.FUNCTIONS[name]
    assert len(expand(primitive, f32, native=two_ulps_off).ops) < len(expand(primitive, f32).ops)
    arguments = sample(primitive, f32, 15_000, np.random.default_rng(0))
    assert worst_error(primitive, *arguments, native=two_ulps_off) <= STATED_FOR_NVIDIA[name]


@pytest.mark.parametrize("dtype", [f32, f64])
@pytest.mark.parametrize("name", STATED)
def test_zeros_infinities_and_nan_come_out_exactly(name, dtype):
    primitive, special = numerics.FUNCTIONS[name], special_values(dtype)
    arguments = pairs(special) if primitive.arity == 2 else [special]
    wanted, remainder = true_values(primitive, *arguments)
    got = computed(primitive, *arguments)
    limit = (wanted == 0) | ~np.isfinite(wanted) | np.isin(arguments, (0, np.inf, -np.inf)).any(0)
    assert_same(got[limit], wanted[limit], *(x[limit] for x in arguments))
    assert ulps(got, wanted, remainder).max() <= STATED[name][dtype]


@pytest.mark.parametrize("dtype", [f16, bf16])
@pytest.mark.parametrize("name", UNARY)
def test_every_16_bit_argument_gives_the_nearest_value_or_its_neighbour(name, dtype):
    primitive, x = numerics.FUNCTIONS[name], every_code(dtype)
    got, wanted = computed(primitive, x), convert(primitive.evaluate(f64, convert(x, f64)), dtype)
    both_nan = np.isnan(convert(got, f32)) & np.isnan(convert(wanted, f32))
    steps = np.abs(got.view(np.uint16).astype(int) - wanted.view(np.uint16))[~both_nan]
    assert steps.max() <= 1
    assert steps.mean() < 0.001


def nearest_to_quarter_turns(dtype):
    """For each exponent, the float that continued fractions find nearest to a multiple of pi/2."""
    info, found = np.finfo(dtype.numpy), []
    with mp.workprec(1400):
        for exponent in range(-info.nmant, info.maxexp - info.nmant):
            rest, before, best = int(mp.ldexp(2 / mp.pi, exponent + 300)) % 2**300, 0, 1
            whole = 2**300
            while (following := whole // rest * best + before) < 2 ** (info.nmant + 1):
                whole, rest, before, best = rest, whole % rest, best, following
            found.append(float(best) * 2.0**exponent)
    return np.array(found, dtype.numpy)


@pytest.mark.parametrize("dtype", [f32, f64])
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_angles_nearest_to_quarter_turns_keep_their_digits(name, dtype):
    angles = nearest_to_quarter_turns(dtype)
    assert np.abs(np.cos(angles.astype(float))).min() < 2.0 ** -(np.finfo(dtype.numpy).nmant + 5)
    assert worst_error(numerics.FUNCTIONS[name], angles) <= STATED[name][dtype]


def test_large_arguments_reach_the_limits():
    assert computed(numerics.TANH, np.float32([100, -200])).tolist() == [1, -1]
    assert computed(numerics.SIGMOID, np.float32([-200, 200])).tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [f32, f64])
def test_powers_of_two_are_exact_both_ways(dtype):
    info = np.finfo(dtype.numpy)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(dtype.numpy.type(1), exponents)
    assert_same(computed(numerics.EXP2, exponents.astype(dtype.numpy)), powers)
    assert_same(computed(numerics.LOG2, powers), exponents.astype(dtype.numpy))


@pytest.mark.parametrize("exponent", [0.0, 1.0, 2.0, 3.0, 4.0, 0.5, -1.0])
def test_a_constant_exponent_keeps_the_power_accurate(exponent):
    (x,) = sample(numerics.EXP, f32, 2000, np.random.default_rng(0))
    got = evaluate(expand(numerics.POW, f32, (f32, exponent)), x)
    assert ulps(got, *true_values(numerics.POW, x, np.full_like(x, exponent))).max() <= 2


@pytest.mark.sweep
def test_the_coefficients_are_what_the_fit_gives():
    assert Path(coefficients.__file__).read_text() == fit.module_text()
