"""Writes out the steps of a call as a straight-line function, which runs them fastest.

    def replay(values, args, kwargs):
        if _0() is not _1: return _2          # a global that the kernel names has changed
        stream = _3()
        made3, address = _4(); values += _5(address)
        if status := _6(_7, values, stream): _8(status)
        return made3

All that it needs is a variable of its closure, so no text of the user's is in its source.
"""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from tiledsl.ir.dtypes import DType
from tiledsl.runtime.arrays.view import is_a
from tiledsl.runtime.calls import Prepared
from tiledsl.runtime.cuda import driver
from tiledsl.runtime.host import Allocation, Launch
from tiledsl.runtime.processors import Gpu
from tiledsl.runtime.warm.native import Native
from tiledsl.runtime.warm.native.enqueue import context_for
from tiledsl.runtime.warm.native.launch import record
from tiledsl.runtime.warm.protocol import MISS, Replay
from tiledsl.runtime.warm.varying import Varying

_word = struct.Struct("q").pack


class Recorder:
    """`names` are the arguments' in order, of which the first are `positional`.

    Arrays and `varying` scalars are read from `values`. What a replay makes is appended to those.
    """

    def __init__(
        self,
        prepared: Prepared,
        native: Native,
        names: Sequence[str],
        positional: int,
        varying: Varying,
    ) -> None:
        self._prepared, self._native = prepared, native
        self._names, self._positional = names, positional
        self._varying, variable = varying, {*varying.names, *prepared.call.views}
        self._slots = {name: slot for slot, name in enumerate(names) if name in variable}
        self._used = len(names)
        self._lines: list[str] = []
        self._closure: list[object] = []
        self._kept: list[object] = [prepared.script]

    def replay(self, keep_alive: object) -> Replay:
        call, special = self._prepared.call, self._prepared.specialization
        readings = list(special.watch.readings)
        if any(getattr(view.array, "requires_grad", False) for view in call.views.values()):
            readings.append((sys.modules["torch"].is_grad_enabled, False))
        if any(is_a(view.array, "torch", "Tensor") for view in call.views.values()):
            # It is `torch.jit.is_tracing` without two frames of Python.
            readings.append((sys.modules["torch"]._C._is_tracing, False))
        for read, expected in readings:
            self._line("if {}() is not {}: return {}", read, expected, MISS)
        if self._varying.refreshed:
            self._line(
                "if (words := {}(values)) is None: return {}", self._varying.refresher(), MISS
            )
            self._line("values += words")
            for name in self._varying.refreshed:
                self._append_slot(name)
        if call.library.device is None:
            self._line("stream = 0")
        else:
            self._line("stream = {}()", call.library.stream)
        for name, output in call.missing.items():
            self._allocate(name, output.shape, output.dtype, name in special.uncovered)
        for name in call.written:
            if (library := call.views[name].library).versioned:
                self._line(f"{{}}({self._array(name)})", library.mark_written)
        for step, launcher in self._prepared.script.steps:
            if isinstance(step, Allocation):
                self._allocate(step.name, step.shape, step.dtype, step.zeroed)
            elif isinstance(step, Launch):
                self._launch(step, launcher)
        self._line(f"return {', '.join(map(self._array, call.results))}")
        made: Any = _factory(tuple(self._lines), len(self._closure))(*self._closure)
        made.kept = keep_alive, self._kept
        return made  # type: ignore[no-any-return]

    def _variable(self, value: object) -> str:
        self._closure.append(value)
        return f"_{len(self._closure) - 1}"

    def _line(self, template: str, *values: object) -> None:
        self._lines.append(template.format(*map(self._variable, values)))

    def _array(self, name: str) -> str:
        if name in self._prepared.call.missing:
            return f"made{self._slots[name]}"
        place = self._names.index(name)
        return f"args[{place}]" if place < self._positional else f"kwargs[{self._variable(name)}]"

    def _append_slot(self, name: str) -> None:
        self._slots[name], self._used = self._used, self._used + 1

    def _allocate(self, name: str, shape: tuple[int, ...], dtype: DType, zeroed: bool) -> None:
        if name in self._slots:
            # A loop makes this scratch array anew, and the last one need not live on.
            self._line(f"del made{self._slots[name]}")
        self._append_slot(name)
        allocate = functools.partial(self._prepared.call.library.allocate, shape, dtype, zeroed)
        self._line(
            f"made{self._slots[name]}, address = {{}}(); values += {{}}(address)", allocate, _word
        )

    def _launch(self, step: Launch, launcher: Any) -> None:
        recorded, context = native_record(self._prepared, self._native, step, launcher, self._slots)
        self._kept.append(context)
        launch = self._native.launch
        self._line("if status := {}({}, values, stream): {}(status)", launch, recorded, fail)


def native_record(
    prepared: Prepared,
    native: Native,
    step: Launch,
    launcher: Any,
    slots: Mapping[str, int],
    overlaps: bool = False,
) -> tuple[bytes, object]:
    """What `native.launch` takes, and what must live as long. `slots` are places in its values."""
    words, processor = list(step.words), prepared.processor
    for place, name in step.inputs:
        words[place] = prepared.words.get(name, 0)
    patches = [(place, slots[name]) for place, name in step.inputs if name in slots]
    if not isinstance(processor, Gpu):
        return record(launcher.native, words, patches), launcher
    with processor.scope():
        context = context_for(launcher, len(words), driver.device(processor.device), overlaps)
    return record((native.enqueue, ctypes.addressof(context)), words, patches), context


def fail(status: int) -> NoReturn:
    raise driver.failure("cuLaunchKernel", driver.bindings().CUresult(status))


@functools.lru_cache(maxsize=256)
def _factory(lines: tuple[str, ...], variables: int) -> Callable[..., Replay]:
    source = "\n".join(
        [
            f"def factory({', '.join(f'_{number}' for number in range(variables))}):",
            "    def replay(values, args, kwargs):",
            *(f"        {line}" for line in lines),
            "    return replay",
        ]
    )
    namespace: dict[str, Any] = {}
    exec(compile(source, "<tiledsl replay>", "exec"), namespace)
    return namespace["factory"]  # type: ignore[no-any-return]
