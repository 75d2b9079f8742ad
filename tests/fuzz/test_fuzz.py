import inspect
import operator

import pytest
from fuzz import running
from fuzz.kernels import generate
from fuzz.writing import Recipe

import tiledsl as tile


def assert_agrees(seed, targets):
    program = generate(Recipe(seed))
    failures = [f for f in running.run(program, targets) if f.kind != running.TOO_LARGE]
    assert not failures, running.describe(program, failures)


@pytest.mark.parametrize("seed", range(16))
def test_a_random_program_is_right_on_the_cpu_and_in_the_simulator(seed):
    assert_agrees(seed, ["cpu", "simulator"])


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(25))
def test_a_random_program_is_right_on_a_gpu(seed):
    assert_agrees(seed, ["gpu"])


def test_a_seed_always_gives_the_same_program_and_arguments():
    first, second = generate(Recipe(7)), generate(Recipe(7))
    assert first.source == second.source != generate(Recipe(8)).source
    for ours, theirs in zip(first.placed().values(), second.placed().values(), strict=True):
        assert ours.array.tobytes() == theirs.array.tobytes()


def test_a_planted_fault_is_found_and_reduced(monkeypatch):
    """The faulty target subtracts where it should take a maximum."""

    def faulty(kernel):
        source = inspect.getsource(kernel.definition.fn).replace("tile.maximum(", "subtract(")
        return tile.from_source(source, kernel.definition.fn.__globals__ | helpers).fuzzed.on(
            "numpy"
        )

    helpers = {"subtract": operator.sub}
    monkeypatch.setitem(running.TARGETS, "faulty", faulty)
    programs = (generate(Recipe(seed)) for seed in range(500))
    suspects = (p for p in programs if "tile.maximum(" in p.source and len(p.lines) > 15)
    program, failure = next((p, f) for p in suspects for f in running.run(p, ["faulty"]))
    reduced = generate(running.reduce(program.recipe, failure))
    assert "wrong values" in failure.kind
    assert "tile.maximum(" in reduced.source
    assert len(reduced.lines) < len(program.lines)
