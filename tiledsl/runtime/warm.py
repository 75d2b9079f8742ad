"""Repeats a call that has been made before, in about a microsecond.

Native code describes the arguments by a key. An equal key has passed every test once already, so
all that is left is to put the new addresses and scalars into the recorded launches.
"""

from __future__ import annotations

import ctypes
import functools
import re
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tiledsl.frontend.signature import Signature
from tiledsl.ir.dtypes import f64
from tiledsl.runtime.calls import Prepared
from tiledsl.runtime.cuda import driver
from tiledsl.runtime.host import Allocation, Launch
from tiledsl.runtime.memo import Memo
from tiledsl.runtime.native import Native
from tiledsl.runtime.native.enqueue import context_for
from tiledsl.runtime.native.launch import MOST_WORDS, record
from tiledsl.runtime.processors import Gpu, Host

MISS: Any = object()
"""What a replay gives if it turns out not to serve. It has done nothing then."""
MOST_KEYS = 2048
MOST_VALUES = 256

Arguments = tuple[object, ...]
Keywords = Mapping[str, object]
Describe = Callable[[Arguments, Keywords], tuple[bytes, bytearray]]
Replay = Callable[[bytearray, Arguments, Keywords], Any]

_word = struct.Struct("q").pack
_native: Memo[None, Native] = Memo(None)


def native() -> Native:
    return _native.get(None, Native)


def undescribed(args: Arguments, kwargs: Keywords) -> tuple[bytes, bytearray]:
    """Stands in for the native function until a kernel has something to repeat."""
    return b"", bytearray()


def remember(
    replays: Memo[bytes, Replay],
    signature: Signature,
    prepared: Prepared,
    args: Arguments,
    kwargs: Keywords,
) -> bool:
    """Adds a replay of the call that `prepared` is, and tells whether it has one."""
    names = [*list(signature.python.parameters)[: len(args)], *kwargs]
    given = dict(zip(names, (*args, *kwargs.values()), strict=True))
    if not _repeatable(prepared, given):
        return False
    native().learn_torch()
    key, values = native().describe(args, kwargs)
    words = dict(zip(names, memoryview(values).cast("q").tolist(), strict=False))
    # Any array that was described only by its identity has no address here.
    views = prepared.call.views.items()
    if not key or any(not view.address or words.get(name) != view.address for name, view in views):
        return False
    free = _passing_through(signature, prepared, given)
    slots = {
        name: slot for slot, name in enumerate(names) if name in free | prepared.call.views.keys()
    }
    replay = _Recorder(prepared, names, slots, len(args)).replay(_referents(prepared, given))
    fixed = [name not in free and type(given[name]) in (int, float) for name in names]
    if any(fixed):
        choice = replays.items.get(key)
        if not (isinstance(choice, _ByValue) and choice.fixed == fixed):
            choice = _ByValue(fixed)
        choice.replays.put(choice.read(values), replay)
        replay = choice
    replays.put(key, replay)
    return True


class _ByValue:
    """The replays for one key, by the `int` and `float` arguments that their steps depend on."""

    def __init__(self, fixed: list[bool]) -> None:
        self.fixed = fixed
        self.read = struct.Struct("".join("q" if each else "8x" for each in fixed)).unpack
        self.replays: Memo[tuple[int, ...], Replay] = Memo(MOST_VALUES)

    def __call__(self, values: bytearray, args: Arguments, kwargs: Keywords) -> Any:
        replay = self.replays.items.get(self.read(values))
        return MISS if replay is None else replay(values, args, kwargs)


def _repeatable(prepared: Prepared, given: Keywords) -> bool:
    call = prepared.call
    if prepared.checked or prepared.specialization.sites.arrays:
        return False
    if not isinstance(prepared.processor, Host | Gpu):
        return False
    for step, _ in prepared.script.steps:
        if isinstance(step, str) or (isinstance(step, Launch) and len(step.words) > MOST_WORDS):
            return False
    # With no array there is no stream to follow, and the contents of a list may change.
    return bool(call.views) and all(_immutable(given[n]) for n in given if n not in call.views)


def _immutable(argument: object) -> bool:
    if isinstance(argument, tuple):
        return all(map(_immutable, argument))
    return not isinstance(argument, list | dict)


def _referents(prepared: Prepared, given: Keywords) -> list[object]:
    """The objects whose identities are in the key. Arrays are not among them."""
    views = prepared.call.views
    dtypes = [view.array.dtype for view in views.values() if isinstance(view.array, np.ndarray)]
    return [*given, *dtypes, *(given[name] for name in given if name not in views)]


def _passing_through(signature: Signature, prepared: Prepared, given: Keywords) -> set[str]:
    """The scalars that reach the grids bit for bit, and that nothing else looks at."""
    special = prepared.specialization
    conditions = [*(each.text for each in signature.where), *map(str, special.kernel.where)]
    seen = {*re.findall(r"\w+", " ".join(conditions)), *prepared.script.consulted}
    seen |= {symbol.name for symbol in special.shaping_integers}
    integers = (each.name for each in special.kernel.integers if type(given.get(each.name)) is int)
    floats = (
        each.name
        for each in special.kernel.scalars
        if each.dtype is f64 and type(given.get(each.name)) is float
    )
    return {*integers, *floats} - seen


class _Recorder:
    """Gives each input a slot among the values. What a replay allocates is appended to them."""

    def __init__(
        self, prepared: Prepared, names: Sequence[str], slots: dict[str, int], positional: int
    ) -> None:
        self._prepared, self._names, self._slots = prepared, names, slots
        self._positional, self._used = positional, len(names)
        self._kept: list[object] = [prepared.script]

    def replay(self, referents: list[object]) -> Replay:
        prepared, call = self._prepared, self._prepared.call
        uncovered = prepared.specialization.uncovered
        steps = [
            *(
                self._allocation(n, o.shape, o.dtype, n in uncovered)
                for n, o in call.missing.items()
            ),
            *(self._step(step, launcher) for step, launcher in prepared.script.steps),
        ]
        libraries = {name: call.views[name].library for name in call.written}
        marks = [
            (self._key(n), each.mark_written) for n, each in libraries.items() if each.versioned
        ]
        results = [
            (n in call.missing, n if n in call.missing else self._key(n)) for n in call.results
        ]
        readings = list(prepared.specialization.watch.readings)
        if any(getattr(view.array, "requires_grad", False) for view in call.views.values()):
            readings.append((sys.modules["torch"].is_grad_enabled, False))
        stream = call.library.stream if call.library.device is not None else None
        return _replay(steps, marks, results, readings, stream, [*referents, *self._kept])

    def _key(self, name: str) -> int | str:
        """Where an argument is: its position, or its keyword."""
        place = self._names.index(name)
        return place if place < self._positional else name

    def _allocation(self, name: str, shape: tuple[int, ...], dtype: Any, zeroed: bool) -> _Step:
        self._slots[name], self._used = self._used, self._used + 1
        return name, functools.partial(self._prepared.call.library.allocate, shape, dtype, zeroed)

    def _step(self, step: object, launcher: Any) -> _Step:
        if isinstance(step, Allocation):
            return self._allocation(step.name, step.shape, step.dtype, zeroed=True)
        assert isinstance(step, Launch)
        words, processor = list(step.words), self._prepared.processor
        for place, name in step.inputs:
            words[place] = self._prepared.words.get(name, 0)
        patches = [(place, self._slots[name]) for place, name in step.inputs if name in self._slots]
        if not isinstance(processor, Gpu):
            return record(launcher.native, words, patches)
        with processor.scope():
            context = context_for(launcher, len(words), driver.device(processor.device))
        self._kept.append(context)
        return record((native().enqueue, ctypes.addressof(context)), words, patches)


_Step = bytes | tuple[str, Callable[[], tuple[Any, int]]]
"""The record of a launch, or the name of an array and what allocates it."""


def _replay(
    steps: Sequence[_Step],
    marks: Sequence[tuple[int | str, Callable[[Any], None]]],
    results: Sequence[tuple[bool, int | str]],
    readings: Sequence[tuple[Callable[[], object], object]],
    current_stream: Callable[[], int] | None,
    kept: object,
) -> Replay:
    launch = native().launch
    fresh, result = results[0] if len(results) == 1 else (False, None)

    def replay(values: bytearray, args: Any, kwargs: Any, kept: object = kept) -> Any:
        for read, expected in readings:
            if read() is not expected:
                return MISS
        for where, mark in marks:
            mark(args[where] if type(where) is int else kwargs[where])
        stream = current_stream() if current_stream else 0
        made: dict[Any, Any] = {}
        for step in steps:
            if type(step) is not bytes:
                made[step[0]], address = step[1]()
                values += _word(address)
            elif status := launch(step, values, stream):
                raise driver.failure("cuLaunchKernel", driver.bindings().CUresult(status))
        if result is not None:
            return (made if fresh else args if type(result) is int else kwargs)[result]
        return (
            tuple((made if f else args if type(r) is int else kwargs)[r] for f, r in results)
            or None
        )

    return replay
