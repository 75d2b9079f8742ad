import pytest

from tiledsl.errors import CompilerError
from tiledsl.ir import ops, primitives
from tiledsl.ir.dtypes import f32, i32, i64
from tiledsl.ir.expr import Coord, Sym, as_expr
from tiledsl.ir.types import Array, Role, Value
from tiledsl.ir.verifier import verify_region

FOUR, FIVE = (as_expr(4),), (as_expr(5),)
TILE, COUNT = Value(f32, FOUR), Value(i32, FOUR)
INPUT = ops.Access(Array("x", f32, FOUR, Role.IN), FOUR, (Coord(0),), ())


@pytest.mark.parametrize(
    ("op", "rule"),
    [
        (ops.Map(Value(f32, FOUR), primitives.ADD, (TILE, COUNT)), "types"),
        (ops.Map(Value(f32, FIVE), primitives.NEG, (TILE,)), "types"),
        (ops.Map(Value(f32), primitives.NEG, (Value(f32),)), "not defined"),
        (ops.Index(Value(i64), Sym("n")), "n is not bound"),
        (ops.Index(Value(i64, FOUR), Coord(1)), "types"),
        (ops.Store(INPUT, TILE), "types"),
    ],
)
def test_a_broken_rule_is_named(op, rule):
    with pytest.raises(CompilerError, match=rule):
        verify_region(ops.Region((op,)), [TILE, COUNT], [])
