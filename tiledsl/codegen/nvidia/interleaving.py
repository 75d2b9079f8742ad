"""Moves other work in between matrix instructions, so that the unit does not idle meanwhile.

barrier                             barrier
if ...: cp.async                    mma; mma
commit                       =>     if ...: cp.async
mma; mma; mma; mma                  commit
                                    mma; mma
"""

from __future__ import annotations

from dataclasses import replace

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.nvidia import instructions as nv

_SHARE_BEFORE = 0.25
"""Of the products that follow a copy, those that go before it."""


def interleaved(body: lanes.Body) -> lanes.Body:
    order = [_inside(instruction) for instruction in body]
    for place in reversed(range(1, len(order))):
        copies, commit = order[place - 1 : place + 1]
        if not isinstance(commit, nv.CopyAsyncCommit) or not isinstance(copies, lanes.If):
            continue
        products = []
        for later in range(place + 1, len(order)):
            if isinstance(order[later], nv.CopyAsyncWait | nv.CopyAsyncCommit | lanes.While):
                break
            products += [later] * isinstance(order[later], nv.Mma)
        if products:
            end = products[int(len(products) * _SHARE_BEFORE)]
            order[place - 1 : end] = [*order[place + 1 : end], copies, commit]
    return tuple(order)


def _inside(instruction: lanes.Instruction) -> lanes.Instruction:
    match instruction:
        case lanes.If(condition, then, otherwise):
            return lanes.If(condition, interleaved(then), interleaved(otherwise))
        case lanes.While(_, body):
            return replace(instruction, body=interleaved(body))
    return instruction
