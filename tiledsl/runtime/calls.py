"""Carries out a call whose arguments have been bound."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from tiledsl import frontend
from tiledsl.capability import Target
from tiledsl.codegen.backend import Placement, Plan, Problem
from tiledsl.errors import ArgumentError, Diagnostic
from tiledsl.forks import delays_forks
from tiledsl.formats.passing import put_together
from tiledsl.formats.quantized import Quantized
from tiledsl.frontend import Binding, Definition
from tiledsl.frozen import frozen
from tiledsl.ir.expr import Sym
from tiledsl.runtime import stages
from tiledsl.runtime.arguments import Call
from tiledsl.runtime.arrays import contents, view_of
from tiledsl.runtime.host import HostPart
from tiledsl.runtime.memo import Memo
from tiledsl.runtime.preconditions import unmet
from tiledsl.runtime.processors import Processor, host_target
from tiledsl.runtime.promises import is_checked, verify_promises
from tiledsl.runtime.scalars import element, is_positive, word
from tiledsl.runtime.script import Script
from tiledsl.runtime.stages import Specialization
from tiledsl.runtime.winners import Pins, winning_plan

MOST_SPECIALIZATIONS = 256
MOST_PROBLEMS = 2048


class Specializations:
    """Those of one definition. The kernels that `.on` and `.schedule` derive share them."""

    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        self._memo: Memo[Hashable, Specialization] = Memo(MOST_SPECIALIZATIONS)
        self._warned: set[str] = set()

    def get(self, binding: Binding, target: Target, checked: bool) -> Specialization:
        key = binding, target.fingerprint, checked
        build = functools.partial(stages.specialize, self.definition, binding, target, checked)
        found = self._memo.get(key, build)
        if found.watch.changed():
            self._memo.clear()
            found = self._memo.get(key, build)
        for diagnostic in found.warnings:
            self._warn_once(diagnostic)
        return found

    def _warn_once(self, diagnostic: Diagnostic) -> None:
        if (text := f"{diagnostic.position}{diagnostic.message}") not in self._warned:
            stages.warn(diagnostic)
            self._warned.add(text)


@dataclass
class _Planned:
    plan: Plan
    host: HostPart
    script: Script | None = None
    """The latest."""


@frozen()
class Prepared:
    """All that is left of a call is to allocate and launch."""

    call: Call
    specialization: Specialization
    processor: Processor
    script: Script
    words: Mapping[str, int]
    """The bits of each scalar."""
    checked: bool

    def allocate(self) -> tuple[dict[str, int], dict[str, Any]]:
        """The inputs of the script, and the outputs and hidden arrays that it allocated."""
        call, special = self.call, self.specialization
        inputs = {**self.words, **{name: view.address for name, view in call.views.items()}}
        arrays, allocate = {}, call.library.allocate
        for name, output in call.missing.items():
            zeroed = name in special.uncovered
            arrays[name], inputs[name] = allocate(output.shape, output.dtype, zeroed)
        for array in special.sites.arrays:
            shape = (array.shape[0].offset,)
            arrays[array.name], inputs[array.name] = allocate(shape, array.dtype, zeroed=True)
        return inputs, arrays

    def run(self) -> dict[str, Any]:
        """Gives the outputs that it allocated."""
        call, sites = self.call, self.specialization.sites
        with self.processor.scope():
            stream = call.stream()
            inputs, arrays = self.allocate()
            mark_written(call)
            self.script.run(inputs, call.library, stream)
            if not call.is_ordered_on(stream):
                call.library.api.synchronize(stream)
            views = {each.name: view_of(each.name, arrays.pop(each.name)) for each in sites.arrays}
            sites.report({name: contents(view, stream) for name, view in views.items() if view})
        return arrays


class Planner:
    """Remembers the plan for each problem that one schedule has met."""

    def __init__(self, specializations: Specializations, pins: Pins, use_winners: bool = True):
        self._specializations, self._pins, self._use_winners = specializations, pins, use_winners
        self._planned: Memo[Hashable, _Planned] = Memo(MOST_PROBLEMS)

    @delays_forks
    def prepare(self, call: Call, processor: Processor) -> Prepared:
        checked = is_checked()
        special = self._specializations.get(call.binding, processor.target, checked)
        problem = problem_of(call, special)
        key = (
            special,
            processor,
            *problem.sizes.values(),
            *problem.arrays.values(),
            problem.positive,
        )
        planned = self._planned.get(key, lambda: self._plan(special, problem))
        words = scalar_words(call, special)
        if (script := planned.script) is None or not script.serves(words):
            trace = planned.host.trace(call.sizes, problem.arrays, call.numbers)
            with processor.scope():
                script = Script(trace, lambda: processor.executor(special, planned.plan), words)
            planned.script = script
        if checked:
            with processor.scope():
                verify_promises(self._specializations.definition.signature, call)
        return Prepared(call, special, processor, script, words, checked)

    def plan(self, special: Specialization, problem: Problem) -> Plan:
        winner = winning_plan(special, problem, self._pins) if self._use_winners else None
        return winner or special.plan(problem, self._pins)

    def _plan(self, special: Specialization, problem: Problem) -> _Planned:
        plan = self.plan(special, problem)
        return _Planned(plan, HostPart(plan.kernel))


def problem_of(call: Call, special: Specialization) -> Problem:
    """Also tests the `where` of the kernel's helpers, which is known only once it is translated."""
    kernel, numbers = special.kernel, call.numbers
    dims = {dim: call.sizes[dim] for dim in kernel.dims}
    integers = {symbol: int(numbers[symbol.name]) for symbol in kernel.integers}
    values: dict[Sym, int] = dims | integers
    for condition in kernel.where:
        if not condition.evaluate(values):
            raise unmet(
                condition, {s.name: n for s, n in values.items() if s in condition.variables}
            )
    floats = (value for value in kernel.scalars if value.dtype.is_float)
    return Problem(
        dims | {s: number for s, number in integers.items() if s in special.shaping_integers},
        {
            array.name: call.placements.get(array.name) or Placement.fresh((array.shape[0].offset,))
            for array in kernel.arrays
        },
        frozenset(v.name for v in floats if is_positive(float(element(numbers[v.name], v.dtype)))),
    )


def scalar_words(call: Call, special: Specialization) -> dict[str, int]:
    kernel, numbers = special.kernel, call.numbers
    words = {symbol.name: int(numbers[symbol.name]) for symbol in kernel.integers}
    return words | {v.name: word(element(numbers[v.name], v.dtype)) for v in kernel.scalars}


def mark_written(call: Call) -> None:
    for name in call.written:
        view = call.views[name]
        view.library.mark_written(view.array)


def interpret(definition: Definition, call: Call, pins: Mapping[str, int]) -> dict[str, Any]:
    """Runs the function itself as Python, unproved. Gives the arrays that it allocated."""
    if call.library.device is not None:
        raise ArgumentError(
            f'`{next(iter(call.views))}` must be on the CPU for `.on("numpy")`, '
            f"but is on GPU {call.library.device}"
        )
    if checked := is_checked():
        verify_promises(definition.signature, call)
    outputs = {
        name: call.library.allocate(output.shape, output.dtype, zeroed=True)[0]
        for name, output in call.missing.items()
    }
    views = {**call.views, **{name: view_of(name, array) for name, array in outputs.items()}}
    arguments = {**call.numbers, **{name: v.as_numpy() for name, v in views.items() if v}}
    formatted = put_together(definition.signature, arguments)
    arguments |= {name: w.dense() for name, w in formatted.items() if isinstance(w, Quantized)}
    mark_written(call)
    frontend.interpret(
        definition, call.binding, arguments, call.sizes, host_target(), pins, checked
    )
    return outputs
