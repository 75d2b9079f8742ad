import numpy as np
import pytest
from numerics.expansions import (
    assert_same,
    claims,
    computed,
    evaluate,
    every_code,
    expand,
    nothing_native,
    pairs,
)

from tiledsl import numerics
from tiledsl.errors import Position
from tiledsl.ir import ops, primitives
from tiledsl.ir.builder import Builder
from tiledsl.ir.dtypes import bf16, f16, f32, i4, u4
from tiledsl.ir.expr import as_expr
from tiledsl.ir.primitives import ADD, CAST, MAXIMUM, MUL, Form, Primitive
from tiledsl.ir.traversal import walk
from tiledsl.ir.types import Value
from tiledsl.ir.verifier import verify_region

ROW, COLUMN, TILE = (tuple(map(as_expr, shape)) for shape in [(1, 8), (4, 1), (4, 8)])
ON_FLOATS = [
    p
    for p in vars(primitives).values()
    if isinstance(p, Primitive)
    and f16.kind in p.kinds
    and p.form in (Form.SAME, Form.PREDICATE)
    and p.arity < 3
]


def maps(region):
    return [op for op in walk(region) if isinstance(op, ops.Map)]


def legalized(builder, params, result, native=nothing_native):
    region = numerics.legalize(ops.Region(tuple(builder.ops), params, (result,)), native)
    verify_region(region, (), ())
    return region


@pytest.mark.parametrize("dtype", [f16, bf16])
@pytest.mark.parametrize("primitive", ON_FLOATS)
def test_arithmetic_on_16_bit_floats_is_numpys(primitive, dtype):
    arrays = pairs(every_code(dtype)[1::331])[: primitive.arity]
    with np.errstate(all="ignore"):
        assert_same(computed(primitive, *arrays), primitive.meaning(*arrays), *arrays)


@pytest.mark.parametrize("dtype", [i4, u4])
def test_arithmetic_on_4_bit_integers_wraps(dtype):
    a, b = pairs(every_code(dtype))
    assert_same(computed(MUL, a, b), a * b, a, b)


def test_the_combine_region_of_a_reduction_is_legalized():
    builder, tile = Builder(), Value(bf16, TILE)
    region = legalized(builder, (tile,), builder.reduce(MAXIMUM, tile, 1, -np.inf))
    assert all(map(numerics.is_legal, maps(region)))
    assert [op.result.dtype for op in maps(region) if op.primitive is MAXIMUM] == [f32]


def test_operands_broadcast_and_constants_stay_scalar():
    builder, row, column = Builder(), Value(f16, ROW), Value(f16, COLUMN)
    region = legalized(builder, (row, column), builder.map(numerics.POW, row, column))
    assert region.ops[-1].result.shape == TILE
    assert not any(op.result.shape for op in region.ops if isinstance(op, ops.Constant))


def test_an_expansion_that_is_its_operand_still_fills_the_result():
    builder, row = Builder(), Value(f32, ROW)
    region = legalized(
        builder, (row,), builder.map(numerics.POW, row, builder.constant(1.0, f32, TILE))
    )
    assert evaluate(region, np.float32([3, -2])).tolist() == [3, -2]


def test_expansions_keep_the_source_position():
    at = Position("kernel.py", 3, 5, 2, "f")
    builder, x = Builder(at), Value(f16)
    region = legalized(builder, (x,), builder.map(numerics.EXP, x))
    assert {op.at for op in region.ops} == {at}


def test_native_is_asked_about_what_arises_inside_an_expansion():
    region = expand(numerics.SIGMOID, f32, native=claims(numerics.EXP2, numerics.ROUGH_DIV))
    kept = [op.primitive for op in maps(region) if not numerics.is_legal(op)]
    assert kept == [numerics.EXP2, numerics.ROUGH_DIV]


def test_native_casts_surround_narrow_arithmetic_and_constants_need_none():
    def keeps_casts(builder, op):
        return builder.cast(*op.operands, op.result.dtype) if op.primitive is CAST else None

    region = expand(ADD, bf16, (bf16, 1.5), native=keeps_casts)
    assert [op.primitive for op in maps(region)] == [CAST, ADD, CAST]


def test_native_is_not_asked_about_legal_operations():
    asked = []
    expand(numerics.RSQRT, f32, native=lambda builder, op: asked.append(op.primitive))
    assert asked == [numerics.RSQRT]
