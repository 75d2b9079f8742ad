"""The replays of one kernel, and which calls can have one."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tiledsl.forks import delays_forks
from tiledsl.frontend.signature import Signature
from tiledsl.runtime.arrays.cuda_arrays import Driver
from tiledsl.runtime.calls import Prepared
from tiledsl.runtime.host import Launch
from tiledsl.runtime.memo import Memo
from tiledsl.runtime.processors import Host, NvidiaGpu
from tiledsl.runtime.pytorch import modes
from tiledsl.runtime.warm.keys import Arguments, Keywords, describe_in_python, is_number
from tiledsl.runtime.warm.protocol import MISS, MOST_WORDS, Replay
from tiledsl.runtime.warm.varying import Varying

if TYPE_CHECKING:
    from tiledsl.runtime.warm.native import Native

MOST_KEYS = 2048
MOST_VALUES = 256
MOST_STEPS = 1000

_chances = itertools.count()
_native: Memo[None, Native] = Memo(None)


def load_native() -> Native:
    from tiledsl.runtime.warm.native import Native

    return _native.get(None, Native)


class Replays:
    """Those of one kernel, under native keys where possible and else under Python's."""

    def __init__(self) -> None:
        self._by_native_key: Memo[Hashable, Replay] = Memo(MOST_KEYS)
        self._by_python_key: Memo[Hashable, Replay] = Memo(MOST_KEYS)
        self.describe: Callable[[Arguments, Keywords], tuple[bytes, bytearray]] = _undescribed
        self.find = self._by_native_key.items.get

    def try_python_key(self, args: Arguments, kwargs: Keywords) -> Any:
        if self._by_python_key.items and (described := describe_in_python(args, kwargs)):
            key, values = described
            if replay := self._by_python_key.items.get(key):
                return replay(values, args, kwargs)
        return MISS

    @delays_forks
    def remember(
        self, signature: Signature, prepared: Prepared, args: Arguments, kwargs: Keywords
    ) -> None:
        # Loading the native code would only delay a process that makes a single call.
        if not is_repeatable(prepared) or (not _native.items and next(_chances) == 0):
            return
        from tiledsl.runtime.warm.recorder import Recorder

        names = [*list(signature.python.parameters)[: len(args)], *kwargs]
        given = dict(zip(names, (*args, *kwargs.values()), strict=True))
        native = load_native()
        native.learn_torch()
        described: tuple[Hashable, bytearray] | None = native.describe(args, kwargs)
        memo, referents = self._by_native_key, _referents(prepared, given)
        if described and _is_complete(described, prepared, given):
            self.describe = native.describe
        else:
            memo, described = self._by_python_key, describe_in_python(args, kwargs)
        if described:
            varying = Varying(signature, prepared, given)
            replay = Recorder(prepared, native, names, len(args), varying).replay(referents)
            fixed = [is_number(given[name]) and name not in varying.names for name in names]
            _add(memo, *described, replay, fixed)


class _ByValue:
    """The replays for one key, by the numbers among the arguments that their steps depend on."""

    def __init__(self, fixed: list[bool]) -> None:
        self.fixed = fixed
        self.read = struct.Struct("".join("q" if each else "8x" for each in fixed)).unpack
        self.replays: Memo[tuple[int, ...], Replay] = Memo(MOST_VALUES)

    def __call__(self, values: bytearray, args: Arguments, kwargs: Keywords) -> Any:
        replay = self.replays.items.get(self.read(values))
        return MISS if replay is None else replay(values, args, kwargs)


def _add(
    memo: Memo[Hashable, Replay],
    key: Hashable,
    values: bytearray,
    replay: Replay,
    fixed: list[bool],
) -> None:
    if any(fixed):
        choice = memo.items.get(key)
        if not (isinstance(choice, _ByValue) and choice.fixed == fixed):
            choice = _ByValue(fixed)
        choice.replays.put(choice.read(values), replay)
        replay = choice
    memo.put(key, replay)


def _undescribed(args: Arguments, kwargs: Keywords) -> tuple[bytes, bytearray]:
    return b"", bytearray()


def is_repeatable(prepared: Prepared) -> bool:
    steps = [step for step, _ in prepared.script.steps]
    reports = prepared.checked or prepared.specialization.sites.arrays
    if reports or len(steps) > MOST_STEPS or not isinstance(prepared.processor, Host | NvidiaGpu):
        return False
    # Keys have the modes, so what is never remembered in one is never found in it.
    if modes.any_active():
        return False
    # A replay waits for no stream, so an array may name only the one that the call always has.
    library = prepared.call.library
    if not prepared.call.is_ordered_on(library.stream() if isinstance(library, Driver) else None):
        return False
    return not any(
        isinstance(step, str) or (isinstance(step, Launch) and len(step.words) > MOST_WORDS)
        for step in steps
    )


def _is_complete(
    described: tuple[Hashable, bytearray], prepared: Prepared, given: Mapping[str, object]
) -> bool:
    """Whether a native key has no identity in it but of things that are passed again and again."""
    (key, values), views = described, prepared.call.views
    if not key:
        return False
    words = dict(zip(given, memoryview(values).cast("q").tolist(), strict=True))
    return all(
        0 != words[name] == views[name].address if name in views else _is_lasting(argument)
        for name, argument in given.items()
    )


def _is_lasting(argument: object) -> bool:
    named = argument is None or isinstance(argument, bool | str) or callable(argument)
    return named or is_number(argument)


def _referents(prepared: Prepared, given: Mapping[str, object]) -> list[object]:
    """The objects whose identities a native key has. Arrays are not among them."""
    views = prepared.call.views
    dtypes = [view.array.dtype for view in views.values() if isinstance(view.array, np.ndarray)]
    return [*given, *dtypes, *(given[name] for name in given if name not in views)]
