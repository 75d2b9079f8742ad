"""Keeps a forked child from inheriting a lock that another thread holds.

The child has only the thread that forked, so such a lock stays held for ever: that of a module half
imported, or one within LLVM or Z3. So `os.fork` waits for threads that are importing or compiling.
The run of a call may be endless, and must not delay it.
"""

from __future__ import annotations

import functools

# It takes its own lock before a fork, and imports need that lock. Hooks that are registered later
# run earlier, so ours waits while it is still free.
import logging  # noqa: F401
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_enlisting = threading.RLock()


class _Thread(threading.local):
    """Each has a lock of its own, so that threads delay only forks and not each other."""

    def __init__(self) -> None:
        self.lock, self.held = threading.RLock(), ExitStack()
        with _enlisting:
            _locks.add(self.lock)


_thread = _Thread()


def delays_forks(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    @functools.wraps(function)
    def delaying(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        with _thread.lock:
            return function(*args, **kwargs)

    return delaying


class cached_property(functools.cached_property[Result]):  # noqa: TID251
    """It takes no lock. In Python 3.11 the standard one does, the same for all instances."""

    if not TYPE_CHECKING:

        def __get__(self, instance: object, owner: type | None = None) -> object:
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


def _hold_all() -> None:
    _thread.held.enter_context(_enlisting)
    for lock in list(_locks):
        _thread.held.enter_context(lock)


def _release_all() -> None:
    _thread.held.close()


os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)
