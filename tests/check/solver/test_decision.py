import itertools
import random

import pytest

from tiledsl.check.solver import Answer, Solver, Values, decision
from tiledsl.ir.conditions import Compare, Relation, all_of, any_of, at_most, equal, less
from tiledsl.ir.expr import Sym, as_expr, maximum, minimum

X, Y, Z, N = map(Sym, "xyzN")


def expression(rng, depth):
    if not depth:
        return rng.choice([X, Y, Z, as_expr(rng.randint(-4, 4))])
    a, b = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    k = rng.randint(-3, 5)
    linear = a + b, a - b, a * k + b, a // k, a % k, minimum(a, b), maximum(a, b)
    return rng.choice([*linear, a * b, a // b, a % b])


def condition(rng):
    def compare():
        return Compare(expression(rng, 2), rng.choice(list(Relation)), expression(rng, 1))

    return rng.choice([compare(), any_of(compare(), all_of(compare(), compare()))])


@pytest.mark.parametrize("effort", [4000, 0], ids=["elimination", "z3"])
def test_answers_agree_with_enumeration(monkeypatch, effort):
    monkeypatch.setattr(decision, "_EFFORT", effort)
    rng = random.Random(1)
    box = [all_of(at_most(-2, v), at_most(v, 3)) for v in (X, Y, Z)]
    points = [
        dict(zip((X, Y, Z), p, strict=True)) for p in itertools.product(range(-2, 4), repeat=3)
    ]
    impossible = 0
    for _ in range(120 if effort else 50):
        facts = [condition(rng) for _ in range(3)]
        answer = Solver().decide(facts + box)
        if isinstance(answer, Values):
            assert all(fact.evaluate(answer) for fact in facts + box), facts
        else:
            impossible += 1
            assert answer is Answer.IMPOSSIBLE, facts
            assert not any(all(fact.evaluate(p) for fact in facts) for p in points), facts
    assert impossible >= 5


@pytest.mark.parametrize(
    "facts",
    [
        [equal(2 * X, 2 * Y + 1)],
        [equal(6 * X + 10 * Y, 15 * Z + 1), equal(X % 5, 0)],
        [less(X, Y), at_most(0, Z), less(Z, N), at_most(Y * N, X * N + Z)],
        [at_most(1, N), equal(X % N, 0), at_most(0, Y), less(Y, X), at_most(N, Y // (X // N))],
    ],
)
def test_divisibility_and_products_need_no_z3(facts):
    assert Solver().decide(facts, quick=True) is Answer.IMPOSSIBLE


def test_a_problem_that_is_too_hard_is_undecided_not_impossible():
    cubes = [equal(X * X * X + Y * Y * Y + Z * Z * Z, 33)]
    assert Solver().decide(cubes, quick=True) is Answer.UNDECIDED
