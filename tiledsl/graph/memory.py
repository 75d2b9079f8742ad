"""Places the buffers of a graph in one arena, so that those that never live together overlap."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

Buffer = TypeVar("Buffer", bound=Hashable)

ALIGNMENT = 256


def place(
    uses: Sequence[Iterable[Buffer]], sizes: Mapping[Buffer, int]
) -> tuple[dict[Buffer, int], int]:
    """`uses` has the buffers of each step. Gives the offset of each of `sizes`, and the total.

    The largest are placed first, each in the lowest gap that is free for all of its life.
    """
    lives: dict[Buffer, range] = {}
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer in sizes:
                lives[buffer] = range(lives[buffer].start if buffer in lives else step, step + 1)
    taken: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
    offsets, total = {}, 0
    for buffer in sorted(lives, key=lambda each: -sizes[each]):
        offset, size = 0, -(-sizes[buffer] // ALIGNMENT) * ALIGNMENT
        for start, stop in sorted({span for step in lives[buffer] for span in taken[step]}):
            if offset + size <= start:
                break
            offset = max(offset, stop)
        for step in lives[buffer]:
            taken[step].append((offset, offset + size))
        offsets[buffer], total = offset, max(total, offset + size)
    return offsets, total
