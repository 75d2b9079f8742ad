import numpy as np
import pytest
from numerics.expansions import (
    assert_same,
    computed,
    evaluate,
    every_code,
    expand,
    pairs,
    random_codes,
    special_values,
)

from tiledsl import numerics
from tiledsl.ir import ops
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import DTYPES, bf16, f16, f32, f64, i8, i32, integer_range
from tiledsl.ir.primitives import QUOTIENT, REMAINDER, SHL, SHR

INTEGERS = [dtype for dtype in DTYPES.values() if dtype.is_integer and dtype.bits >= 8]
FLOATS = [f16, bf16, f32, f64]
ON_INTEGERS = {
    numerics.FLOORDIV: np.floor_divide,
    numerics.MOD: np.mod,
    numerics.SHIFT_LEFT: np.left_shift,
    numerics.SHIFT_RIGHT: np.right_shift,
}


def edge_values(dtype):
    rng = np.random.default_rng(0)
    if dtype.bits == 8:
        return every_code(dtype)
    if dtype.is_float:
        parts = (
            special_values(f32 if dtype is bf16 else dtype),
            rng.normal(size=40) * 10,
            np.arange(-9.0, 9) / 10,
        )
    else:
        low, high = integer_range(dtype)
        parts = np.array([low, low + 1, high - 1, high], dtype.numpy), np.arange(-9, 67)
    return np.concatenate([*(convert(part, dtype) for part in parts), random_codes(dtype, 60, rng)])


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("primitive", ON_INTEGERS)
def test_integer_division_and_shifts_give_numpys_values(primitive, dtype):
    a, b = pairs(edge_values(dtype))
    with np.errstate(all="ignore"):
        assert_same(computed(primitive, a, b), ON_INTEGERS[primitive](a, b), a, b)


@pytest.mark.parametrize("primitive", ON_INTEGERS)
def test_the_machines_undefined_cases_are_never_reached(primitive):
    region = expand(primitive, i8, i8)
    a, b = pairs(every_code(i8))
    risky = [
        op for op in region.ops
        if isinstance(op, ops.Map) and op.primitive in (QUOTIENT, REMAINDER, SHL, SHR)
    ]  # fmt: skip
    assert risky
    for op in risky:
        second = evaluate(ops.Region(region.ops, region.params, op.operands[1:]), a, b)
        defined = (
            (second >= 0) & (second < 8)
            if op.primitive in (SHL, SHR)
            else ~np.isin(second, (0, -1))
        )
        assert defined.all()


@pytest.mark.parametrize("constant", [-8, -1, 0, 1, 2, 3, 7, 8, 64])
@pytest.mark.parametrize("primitive", [*ON_INTEGERS, numerics.POW])
def test_a_constant_operand_gives_the_same_values(primitive, constant):
    a = every_code(i8)
    wanted = computed(primitive, a, np.full_like(a, constant))
    assert_same(evaluate(expand(primitive, i8, (i8, constant)), a), wanted, a)


@pytest.mark.parametrize("primitive", [*ON_INTEGERS, numerics.POW])
def test_a_constant_two_costs_one_operation(primitive):
    assert sum(isinstance(op, ops.Map) for op in expand(primitive, i32, (i32, 2)).ops) == 1


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("primitive", "function"), [(numerics.FLOORDIV, np.floor_divide), (numerics.MOD, np.mod)]
)
def test_float_division_is_numpys_to_the_bit(primitive, function, dtype):
    a, b = pairs(edge_values(dtype))
    with np.errstate(all="ignore"):
        assert_same(computed(primitive, a, b), function(a, b), a, b)


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS)
@pytest.mark.parametrize("name", ["sign", "isnan", "isinf"])
def test_signs_and_classes_are_numpys(name, dtype):
    x = edge_values(dtype)
    with np.errstate(all="ignore"):
        wanted = getattr(np, name)(x.astype(np.float32) if dtype is bf16 else x)
    wanted = convert(wanted, dtype) if name == "sign" else wanted
    assert_same(computed(numerics.FUNCTIONS[name], x), wanted, x)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_powers_wrap_as_numpys_do(dtype):
    a, b = pairs(edge_values(dtype))
    a, b = a[b >= 0], b[b >= 0]
    assert_same(computed(numerics.POW, a, b), np.power(a, b), a, b)


def test_a_negative_integer_power_is_rounded_toward_zero():
    a, b = np.int32([1, -1, -1, 2, -5, 0]), np.int32([-3, -3, -4, -1, -2, -1])
    assert computed(numerics.POW, a, b).tolist() == [1, -1, 1, 0, 0, 0]
    assert numerics.POW.evaluate(i32, a, b).tolist() == [1, -1, 1, 0, 0, 0]
