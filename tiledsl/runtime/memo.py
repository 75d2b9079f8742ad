"""Remembers what is slow to build, within bounds."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable, MutableMapping
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


class _Builders:
    """One thread builds at a time, so that eight that make a first call compile only once."""

    def __init__(self) -> None:
        self.renew()
        os.register_at_fork(after_in_child=self.renew)

    def renew(self) -> None:
        self.lock = threading.RLock()


_builders = _Builders()


class Memo(Generic[Key, Item]):
    """Forgets its oldest item once it has `limit` of them. A hit takes no lock."""

    def __init__(self, limit: int | None, *, weak: bool = False) -> None:
        """A `weak` one keeps an item only while something else does."""
        self.items: MutableMapping[Key, Item] = weakref.WeakValueDictionary() if weak else {}
        self._limit = limit

    def get(self, key: Key, build: Callable[[], Item]) -> Item:
        if (item := self.items.get(key)) is None:
            with _builders.lock:
                if (item := self.items.get(key)) is None:
                    self.put(key, item := build())
        return item

    def put(self, key: Key, item: Item) -> None:
        with _builders.lock:
            if len(self.items) == self._limit and key not in self.items:
                del self.items[next(iter(self.items))]
            self.items[key] = item

    def clear(self) -> None:
        with _builders.lock:
            self.items.clear()
