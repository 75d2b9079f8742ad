import pytest
from checking.comparison import compare


@pytest.mark.parametrize("count", [60, pytest.param(5000, marks=pytest.mark.sweep)])
def test_verdicts_agree_with_enumeration(count, tmp_path):
    outcomes = [compare(seed, tmp_path) for seed in range(count)]
    assert [(o.source, o.false_proofs) for o in outcomes if o.false_proofs] == []
    assert [(o.source, o.false_errors) for o in outcomes if o.false_errors] == []
    affine = [outcome for outcome in outcomes if outcome.affine]
    assert sum(outcome.unproved for outcome in affine) < 0.02 * len(affine)
    assert 0.2 < sum(outcome.refuted for outcome in outcomes) / count < 0.8
