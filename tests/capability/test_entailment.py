import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tiledsl.capability import DETERMINISTIC, REPRODUCIBLE, demands, entails, shipped_targets
from tiledsl.capability.named import DEFINITIONS

WIDE = "MatMul(64, n, _, t, t, f32, _) where n % {} == 0 and t in {{f16, bf16}}"


@pytest.mark.parametrize(
    ("stronger", "weaker"),
    [
        ("WGMMA & FP8", "WGMMA"),
        ("WGMMA", "WGMMA | MFMA"),
        ("WGMMA | MFMA", "TENSOR_CORES"),
        ("TMA", "ASYNC_COPY"),
        ("REPRODUCIBLE", "DETERMINISTIC"),
        ("MatMul(_, _, _, f8e4m3, f8e5m2, f32, dense)", "FP8"),
        (WIDE.format(16), WIDE.format(8)),
        ("MatMul(_, _, _, t, t, _, _)", "MatMul(_, _, _, a, b, _, _) where a == b or a == f16"),
        ("Hopper", "WGMMA & FP8 & Ampere"),
        ("sapphirerapids", "x86-64-v3"),
    ],
)
def test_entailment_runs_one_way(stronger, weaker):
    assert entails(stronger, weaker)
    assert not entails(weaker, stronger)


def test_a_constraint_splits_over_alternatives():
    either = "MatMul(_, _, _, f16, _, _, _) | MatMul(_, _, _, bf16, _, _, _)"
    among = "MatMul(_, _, _, t, _, _, _) where t in {f16, bf16}"
    assert entails(either, among)
    assert entails(among, either)


def test_two_clauses_may_be_met_by_two_instructions():
    assert not entails("FP4 & SPARSE_2_4", "MatMul(_, _, _, f4e2m1, _, _, sparse)")


def test_no_shipped_target_contradicts_an_entailment_between_names():
    targets = shipped_targets()
    found = [pair for pair in itertools.permutations(DEFINITIONS, 2) if entails(*pair)]
    assert ("FP8", "TENSOR_CORES") in found
    for premise, conclusion in found:
        assert all(target.has(conclusion) for target in targets if target.has(premise))


constraints = st.recursive(
    st.builds("(n - {}) % {} == 0".format, st.integers(0, 20), st.integers(1, 6))
    | st.builds("(n - 9) // {} < {}".format, st.integers(1, 6), st.integers(0, 9)),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or"]), inner)
        | inner.map("not ({})".format)
    ),
    max_leaves=3,
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(constraints, constraints)
def test_z3_agrees_with_enumeration(first, second):
    sets = [eval(f"{{n for n in range(1, 1025) if {each}}}") for each in (first, second)]
    assert entails(f"Cluster(n) where {first}", f"Cluster(n) where {second}") == (
        sets[0] <= sets[1]
    )


@pytest.mark.parametrize(
    ("requires", "deterministic", "reproducible"),
    [
        ([], False, False),
        (["WGMMA", "Hopper"], False, False),
        (["FP8", "deterministic"], True, False),
        (["TMA & REPRODUCIBLE"], True, True),
        (["DETERMINISTIC | REPRODUCIBLE"], True, False),
        (["DETERMINISTIC | WGMMA"], False, False),
    ],
)
def test_a_promise_is_demanded_only_if_there_is_no_way_round_it(
    requires, deterministic, reproducible
):
    assert demands(requires, DETERMINISTIC) is deterministic
    assert demands(requires, REPRODUCIBLE) is reproducible
