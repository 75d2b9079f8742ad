"""Spreads copies out among matrix instructions, so that the unit does not idle meanwhile.

barrier                             barrier
cp.async; cp.async                  mma; cp.async
commit                       =>     mma; cp.async
mma; mma; mma; mma                  commit
                                    mma; mma
"""

from __future__ import annotations

from itertools import takewhile

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.nvidia import instructions as nv

_SHARE = 0.1
"""Of the products that follow some copies, those that the copies are spread among."""
_ENDS = nv.CopyAsyncWait | nv.CopyAsyncCommit | lanes.Barrier | lanes.While


def interleaved(body: lanes.Body) -> lanes.Body:
    order = [lanes.map_bodies(instruction, interleaved) for instruction in body]
    for commit in [op for op in order if isinstance(op, nv.CopyAsyncCommit)]:
        place = order.index(commit)
        before = list(takewhile(lambda op: not isinstance(op, _ENDS), reversed(order[:place])))
        after = takewhile(lambda op: not isinstance(op, _ENDS), order[place + 1 :])
        # A branch moves as a whole, so nothing between it and the commit may depend on it.
        copies: list[lanes.Instruction] = [
            op for op in reversed(before) if isinstance(op, nv.CopyAsync)
        ]
        copies += [op for op in before[:1] if isinstance(op, lanes.If)]
        branches = [op for op in before[1:] if isinstance(op, lanes.If)]
        products = [op for op in after if isinstance(op, nv.Mma)]
        if not products or branches:
            continue
        for number, op in enumerate([*copies, commit], 1):
            share = _SHARE * min(number, len(copies)) / (len(copies) + 1)
            order.remove(op)
            order.insert(order.index(products[int(share * len(products))]), op)
    return tuple(order)
