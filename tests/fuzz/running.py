"""Runs a random program on several targets, compares them, and reduces a failure."""

import operator
import re
import traceback
from dataclasses import dataclass, replace

import numpy as np
import pytest
from cpus import foreign
from every_gpu import GPUS
from fuzz.kernels import generate
from fuzz.writing import SIZES

import tiledsl as tile
from tiledsl.capability import shipped_targets
from tiledsl.errors import KernelError

INSTRUCTION_SETS = [target.name for target in shipped_targets() if target.backend == "cpu"]
TARGETS = {
    "cpu": lambda kernel: kernel.on("cpu"),
    "simulator": lambda kernel: kernel.on("sm_90", simulate=True),
    "gpu": lambda kernel: kernel.on("sm_90"),
    **{name: operator.methodcaller("on", name, simulate=True) for name in GPUS},
}
TOO_LARGE = "too large"
"""The one refusal that a well-typed program may get."""


@dataclass(frozen=True)
class Failure:
    target: str
    kind: str
    """Equal for failures that probably have one cause."""
    detail: str


def run(program, targets):
    """How each target that does not agree with the reference mode failed."""
    try:
        kernel = tile.from_source(program.source).fuzzed
        expected = _results(kernel.on("numpy"), program)
    except Exception as error:
        return [_failure("numpy", error)]
    failures = []
    for target in targets:
        try:
            with pytest.MonkeyPatch.context() as patch:
                _compare(_scheduled_results(_on(target, kernel, patch), program), expected)
        except Exception as error:
            failures.append(_failure(target, error))
    return failures


def reduce(recipe, failure):
    """A smaller program that fails in the same way."""

    def still_fails(candidate):
        return any(
            f.kind == failure.kind for f in run(generate(candidate), {failure.target} - {"numpy"})
        )

    tried = set()
    while untried := [path for path in generate(recipe).nodes if path not in tried]:
        tried.add(untried[0])
        if still_fails(candidate := replace(recipe, pruned=recipe.pruned | {untried[0]})):
            recipe = candidate
    for dim in generate(recipe).dims:
        for size in (size for size in SIZES[dim][::3] if size < generate(recipe).sizes[dim]):
            if still_fails(candidate := replace(recipe, sizes=(*recipe.sizes, (dim, size)))):
                recipe = candidate
                break
    return recipe


def describe(program, failures):
    sizes = {dim: program.sizes[dim] for dim in program.dims}
    strides = {
        name: g.array.strides
        for name, g in program.placed().items()
        if not g.array.flags.c_contiguous
    }
    facts = {
        "sizes": sizes,
        "scalars": program.scalars,
        "schedule": program.pins,
        "strides": strides,
    }
    lines = [f"# seed {program.recipe.seed}", program.source]
    lines += [f"# {name}: {fact}" for name, fact in facts.items() if fact]
    return "\n".join(lines + [f"# on {failure.target}: {failure.detail}" for failure in failures])


def _on(target, kernel, patch):
    if target in INSTRUCTION_SETS:
        return kernel.on(foreign.runnable(target, patch))
    return TARGETS[target](kernel)


def _scheduled_results(kernel, program):
    """A random schedule may well not fit, and then the compiler's own is used."""
    try:
        return _results(kernel.schedule(**program.pins), program)
    except KernelError as error:
        if not (program.pins and _is_too_large(error)):
            raise
    return _results(kernel, program)


def _is_too_large(error):
    return isinstance(error, KernelError) and {d.code for d in error.diagnostics} == {"resource"}


def _results(kernel, program):
    placed = program.placed()
    kernel(**program.arguments(placed))
    for name, guarded in placed.items():
        assert not guarded.changed_outside(), f"memory outside {name} was written"
    return {name: guarded.array for name, guarded in placed.items()}


def _compare(results, expected):
    for name, wanted in expected.items():
        if len(wrong := np.argwhere(results[name] != wanted)):
            first = tuple(wrong[0].tolist())
            raise AssertionError(
                f"wrong values\n{name}{list(first)} is {results[name][first]}, not {wanted[first]} "
                f"({len(wrong)} of {wanted.size} differ)"
            )


def _failure(target, error):
    if _is_too_large(error):
        return Failure(target, TOO_LARGE, str(error))
    place = traceback.extract_tb(error.__traceback__)[-1].name
    summary = re.sub(r"\d+", "#", (str(error).splitlines() or [""])[0])[:70]
    detail = "".join(traceback.format_exception(error, limit=-6))
    return Failure(target, f"{type(error).__name__} in {place}: {summary}", detail)
