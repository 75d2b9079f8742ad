"""Runs a kernel on drawn arguments, and holds it to a reference."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st

from tiledsl.capability import load_target
from tiledsl.errors import ArgumentError
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import f32, f64
from tiledsl.ir.primitives import Elements
from tiledsl.ir.types import Role
from tiledsl.runtime.kernel import Kernel
from tiledsl.testing.comparison import Comparison, Mismatch, Tolerance
from tiledsl.testing.examples import Example, Examples, Undrawable
from tiledsl.testing.guarded import GuardedArray
from tiledsl.testing.references import Function, Reference, ReferenceMode
from tiledsl.testing.traits import epsilon

NUDGES = 8
"""How many times the inputs are nudged to see how far rounding can move the results."""


def strategy(
    kernel: Kernel, *, given: Mapping[str, object] | None = None
) -> st.SearchStrategy[dict[str, object]]:
    """Draws `arguments` for `kernel(**arguments)`, from its signature and `where`.

    `given` is as for `check`.
    """
    varied = [parameter.name for parameter in kernel.definition.signature.parameters]
    calls = Examples(kernel.definition, load_target("cpu"), given or {}, varied, may_stray=False)
    return calls.strategy().map(lambda example: example.arguments(example.placed()))


def check(
    kernel: Kernel,
    reference: Callable[..., Any] | None = None,
    *,
    on: str | None = None,
    simulate: bool = False,
    given: Mapping[str, object] | None = None,
    examples: int = 40,
    seed: int = 0,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Raises `Mismatch`, with the smallest failing call, unless `kernel` agrees with `reference`.

    `reference` takes the kernel's arguments less its `Out`s, and returns those. Without one, the
    kernel is held to its own reference mode. `given` maps a dim, type variable, scalar or constant
    to a value or a strategy, and an array to a function `(rng, shape) -> array`.
    """
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"`check` takes a kernel first, not {kernel!r}")
    if examples < 1:
        raise ArgumentError(f"`examples` must be at least 1, but is {examples}")
    if simulate and on is None:
        raise ArgumentError("`simulate` needs a target, as in on='sm_90'")
    definition = kernel.definition
    source = Function(reference, definition.signature) if reference else ReferenceMode(kernel)
    target = load_target("cpu" if on in (None, "numpy") else on)
    calls = Examples(definition, target, given or {}, source.takes, may_stray=not reference)
    subject = kernel if on is None else kernel.on(on, simulate=simulate)
    failures: list[Exception] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink),
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(calls.strategy())
    def agrees(example: Example) -> None:
        try:
            _try(subject, source, example, Tolerance(rtol, atol))
        except Mismatch as mismatch:
            failures.append(Mismatch(f"{definition.name}: {mismatch}, with\n{example}"))
            raise failures[-1] from None
        except Exception as error:
            error.add_note(f"while testing {definition.name} with\n{example}")
            failures.append(error)
            raise

    try:
        agrees()
    except hypothesis.errors.Unsatisfiable:
        raise Undrawable(f"no sizes that were tried suit {definition.name}, so give some") from None
    except hypothesis.errors.FlakyFailure:
        failures[-1].add_note("It does not fail every time, which suggests a race.")
        raise failures[-1] from None


def _try(kernel: Kernel, reference: Reference, example: Example, tolerance: Tolerance) -> None:
    placed = example.placed()
    kernel(**example.arguments(placed))
    _verify_memory(placed, example)
    try:
        expected = reference(_admitted(reference, example), example.others)
    except (ValueError, ZeroDivisionError):
        # NumPy refuses the maximum of nothing, where a kernel has the identity.
        if all(array.size for array in example.arrays.values()):
            raise
        return
    sensitivities = cache(lambda: _sensitivities(reference, example, expected))
    with np.errstate(all="ignore"):
        for name, wanted in expected.items():
            Comparison(name, placed[name].dtype, placed[name].array, wanted).verify(
                tolerance, example.traits.narrow_rounding, sensitivities
            )


def _verify_memory(placed: Mapping[str, GuardedArray], example: Example) -> None:
    inputs = {array.name for array in example.traits.kernel.arrays if array.role is Role.IN}
    for name, guarded in placed.items():
        if guarded.changed_outside():
            raise Mismatch(f"memory outside `{name}` was written")
        if name in inputs and guarded.changed():
            raise Mismatch(f"the input `{name}` was written")


def _admitted(reference: Reference, example: Example) -> dict[str, Elements]:
    return {name: reference.admit(array) for name, array in example.arrays.items()}


def _sensitivities(
    reference: Reference, example: Example, expected: Mapping[str, Elements]
) -> dict[str, Elements]:
    """How far each result moves when the inputs move by the kernel's own rounding.

    A result that comes of cancellation is owed no more accuracy than that.
    """
    rng = np.random.default_rng(0)
    dtypes = {name: guarded.dtype for name, guarded in example.placed().items()}
    moved = {name: np.zeros(wanted.shape) for name, wanted in expected.items()}
    for _ in range(NUDGES):
        arrays = _admitted(reference, example)
        for name, array in arrays.items():
            if dtypes[name].is_float:
                step = example.traits.narrow_rounding or 2 * epsilon(
                    f64 if dtypes[name] is f64 else f32
                )
                array[...] = convert(array, f64) * (1 + step * rng.uniform(-1, 1, array.shape))
        for name, result in reference(arrays, example.others).items():
            change = np.abs(convert(result, f64) - convert(expected[name], f64))
            moved[name] = np.fmax(moved[name], np.where(np.isinf(change), 0, change))
    return moved
