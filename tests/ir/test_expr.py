from hypothesis import given, settings
from hypothesis import strategies as st

from tiledsl.ir.expr import Coord, Operator, Sym, apply, as_expr, cdiv, minimum

M, N = Sym("M"), Sym("N")


def test_equal_polynomials_compare_equal():
    assert (M + 1) * (M - 1) == M * M - 1
    assert M + N - N == M
    assert minimum(M, N) == minimum(N, M)
    assert (M - M).constant == 0


def test_division_rounds_as_python_does_and_gives_zero_for_zero():
    assert [(M // N).evaluate({M: -7, N: n}) for n in (2, -2, 0)] == [-4, 3, 0]
    assert [(M % N).evaluate({M: -7, N: n}) for n in (2, -2, 0)] == [1, -1, 0]
    assert cdiv(M, 4).evaluate({M: 9}) == 3


def test_split_finds_the_slope_of_a_linear_variable_only():
    assert (2 * N * Coord(0) + M).split(Coord(0)) == (2 * N, M)
    assert (M * M).split(M) is None
    assert (M + M // 2).split(M) is None


def test_expressions_print_as_python():
    assert str(2 * M - N + 1) == "2 * M + 1 - N"
    assert str(-M) == "-M"
    assert str((M + 1) // 2) == "((M + 1) // 2)"


exprs = st.recursive(
    st.sampled_from([M, N]) | st.integers(-4, 4).map(as_expr),
    lambda inner: (
        st.builds(lambda a, b: a + b, inner, inner)
        | st.builds(lambda a, b: a * b, inner, inner)
        | st.builds(apply, st.sampled_from(Operator), inner, inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(exprs, exprs, st.integers(-9, 9), st.integers(-9, 9))
def test_substituting_agrees_with_evaluating(outer, inner, m, n):
    values = {M: m, N: n}
    assert outer.substitute({M: inner}).evaluate(values) == outer.evaluate(
        {M: inner.evaluate(values), N: n}
    )
