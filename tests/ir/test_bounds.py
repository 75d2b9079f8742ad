import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from tiledsl.ir import ops
from tiledsl.ir.bounds import Bounds
from tiledsl.ir.conditions import at_most, less
from tiledsl.ir.expr import ZERO, Coord, Operator, Sym, apply, as_expr, cdiv

M, N = Sym("M"), Sym("N")
NUMBER, START, LENGTH = Sym("m.number"), Sym("m.start"), Sym("m.length")
DIMS = Bounds().within(M, 0, 2**48).within(N, 0, 96, multiple=8)
BLOCK = DIMS.inside(ops.Spans(NUMBER, START, LENGTH, ZERO, M, as_expr(128)))


def test_a_span_stays_inside_its_range():
    assert BLOCK.over((LENGTH,)).proves(less(START + Coord(0), M))
    assert BLOCK.proves(at_most(1, LENGTH))
    assert not BLOCK.proves(at_most(START + 128, M))


def test_capacities_follow_from_block_sizes_and_size_classes():
    assert [BLOCK.capacity(e) for e in (LENGTH, 8 * LENGTH, cdiv(N, 2), N + LENGTH)] == [
        128,
        1024,
        48,
        224,
    ]


def test_an_assumption_is_used():
    assert (
        BLOCK.assuming(at_most(START + 128, M))
        .over((as_expr(128),))
        .proves(less(START + Coord(0), M))
    )


def test_nothing_is_proved_of_an_expression_that_may_wrap():
    unknown = Sym("shift")
    assert not DIMS.proves(less(unknown, unknown + 1))


def test_divisors():
    assert [BLOCK.divisor(e) for e in (START, N // 2, START + N, LENGTH)] == [128, 4, 8, 1]


exprs = st.recursive(
    st.sampled_from([M, N]) | st.integers(-4, 4).map(as_expr),
    lambda inner: (
        st.builds(lambda a, b: a + b, inner, inner)
        | st.builds(lambda a, b: a * b, inner, inner)
        | st.builds(apply, st.sampled_from(Operator), inner, inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(exprs)
def test_bounds_and_divisors_hold_for_every_value(expr):
    bounds = Bounds().within(M, -4, 8, multiple=2).within(N, M - 3, M + 2)
    for m, gap in itertools.product(range(-4, 9, 2), range(-3, 3)):
        value = expr.evaluate({M: m, N: m + gap})
        assert bounds.lower(expr) <= value <= bounds.upper(expr)
        assert value == 0 or value % bounds.divisor(expr) == 0
