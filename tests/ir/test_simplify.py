from tiledsl.ir import ops, primitives
from tiledsl.ir.builder import Builder
from tiledsl.ir.dtypes import f32
from tiledsl.ir.expr import ONE, ZERO, Coord, Sym, as_expr
from tiledsl.ir.simplify import simplify
from tiledsl.ir.traversal import walk
from tiledsl.ir.types import Array, Role, Value

EIGHT = as_expr(8)
SQUARE = (EIGHT, EIGHT)
ROW, COLUMN = Coord(0), Coord(1)
X = Array("x", f32, SQUARE, Role.INOUT)


def simplified(builder, *yields):
    return simplify(ops.Region(tuple(builder.ops), yields=yields))


def load(builder):
    result = Value(f32, SQUARE)
    builder.add(
        ops.Load(result, ops.Access(X, SQUARE, (ROW, COLUMN), ()), builder.constant(0.0, f32))
    )
    return result


def test_a_transpose_folds_into_its_load():
    b = Builder()
    region = simplified(b, b.view(load(b), SQUARE, (COLUMN, ROW)))
    assert region.ops[-1].access.index == (COLUMN, ROW)


def test_a_load_does_not_move_across_a_store():
    b = Builder()
    before = load(b)
    b.add(ops.Store(ops.Access(X, SQUARE, (ROW, COLUMN), ()), b.constant(1.0, f32)))
    region = simplified(b, b.view(before, SQUARE, (COLUMN, ROW)), load(b))
    kinds = [type(op) for op in region.ops if not isinstance(op, ops.Constant)]
    assert kinds == [ops.Load, ops.Store, ops.View, ops.Load]


def test_adding_a_product_accumulates_in_the_dot():
    b = Builder()
    tile, product = load(b), Value(f32, SQUARE)
    b.add(ops.Dot(product, tile, tile, b.constant(0.0, f32, SQUARE)))
    assert simplified(b, b.map(primitives.ADD, tile, product)).ops[-1].acc is tile


def test_a_comparison_of_positions_becomes_a_condition():
    b = Builder()
    rows = b.view(b.index(Sym("i") + ROW, (EIGHT,)), (EIGHT, ONE), (ROW,))
    columns = b.view(b.index(ROW, (EIGHT,)), (ONE, EIGHT), (COLUMN,))
    (holds,) = simplified(b, b.map(primitives.LE, columns, rows)).ops
    assert str(holds.condition) == "$1 <= $0 + i"


def test_a_carried_value_that_nothing_uses_is_dropped():
    b = Builder()
    params, made, one = (Value(f32), Value(f32)), (Value(f32), Value(f32)), b.constant(1.0, f32)
    with b.nested() as body:
        yields = b.map(primitives.ADD, params[0], one), b.map(primitives.MUL, params[1], params[1])
    steps = ops.Steps(Sym("i"), ZERO, EIGHT, ONE)
    b.add(ops.Loop(made, steps, (one, one), ops.Region(tuple(body), params, yields)))
    region = simplified(b, made[0])
    assert [op.primitive for op in walk(region) if isinstance(op, ops.Map)] == [primitives.ADD]
