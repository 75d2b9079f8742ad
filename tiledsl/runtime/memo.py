"""Remembers what is slow to build, within bounds."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable, MutableMapping
from typing import Generic, TypeVar

from tiledsl.forks import delays_forks

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")

_building = threading.RLock()
"""One thread builds at a time, so that eight that make a first call compile only once."""


class Memo(Generic[Key, Item]):
    """Forgets its oldest item once it has `limit` of them. A hit takes no lock."""

    def __init__(self, limit: int | None, *, weak: bool = False) -> None:
        """A `weak` one keeps an item only while something else does."""
        self.items: MutableMapping[Key, Item] = weakref.WeakValueDictionary() if weak else {}
        self._limit = limit

    def get(self, key: Key, build: Callable[[], Item]) -> Item:
        return self._built(key, build) if (item := self.items.get(key)) is None else item

    @delays_forks
    def put(self, key: Key, item: Item) -> None:
        with _building:
            if len(self.items) == self._limit and key not in self.items:
                del self.items[next(iter(self.items))]
            self.items[key] = item

    @delays_forks
    def clear(self) -> None:
        with _building:
            self.items.clear()

    @delays_forks
    def _built(self, key: Key, build: Callable[[], Item]) -> Item:
        with _building:
            if (item := self.items.get(key)) is None:
                self.put(key, item := build())
            return item
