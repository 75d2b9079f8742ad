import pytest

from benchmarks.harness import Case, Row, Timing, measure, summary


def test_contenders_take_turns_and_the_fastest_peers_median_counts():
    times = {"ours": [2, 100, 1], "slow": [9, 9, 9], "fast": [3, 1, 5]}
    order = []

    def timer(contender):
        order.append(name := contender())
        return times[name].pop()

    peers = {"slow": lambda: "slow", "fast": lambda: "fast"}
    timing = measure(Case("case", lambda: "ours", peers, lambda _: None), timer, rounds=3)
    assert order == ["ours", "slow", "fast"] * 3
    assert (timing.peer, timing.ratio) == ("fast", 1.5)


def test_a_wrong_result_is_never_timed():
    def check(result):
        raise AssertionError(f"got {result}")

    with pytest.raises(AssertionError, match="got 7"):
        measure(Case("case", lambda: 7, {}, check), lambda _: pytest.fail("timed"), rounds=1)


@pytest.mark.parametrize(
    ("ratios", "figure", "met"), [([1, 4], 2, True), ([0.5, 8], 2, False), ([0.9, 0.9], 0.9, False)]
)
def test_a_row_needs_its_mean_and_no_case_far_below(ratios, figure, met):
    timings = [Timing("case", {"tiledsl": 1, "peer": ratio}, 0) for ratio in ratios]
    found = summary(Row("row", must=1, goal=2, cases=list), timings)
    assert (found["figure"], found["met"]) == (pytest.approx(figure), met)
