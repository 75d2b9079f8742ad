"""Lets loops that follow one another use the same rings, so that each can have more slots.

loop: acquire a; release a                 loop: acquire a; release a
loop: acquire b; release b       =>        loop: acquire a; release a
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial

from tiledsl.codegen.gpu.staged import Acquire, Fill, Release, Ring
from tiledsl.ir import ops
from tiledsl.ir.traversal import map_regions, rewrite, walk


def reuse_rings(region: ops.Region) -> ops.Region:
    """A loop has released all its slots when it ends, and a ring's cursors run on."""
    earlier: dict[Hashable, list[Ring]] = {}
    kept = []
    for op in region.ops:
        op = map_regions(op, reuse_rings)
        if isinstance(op, ops.Loop):
            own: dict[Hashable, list[Ring]] = {}
            for ring in dict.fromkeys(x.ring for x in walk(op.body) if isinstance(x, Acquire)):
                own.setdefault(_form(ring), []).append(ring)
            renamed: dict[Ring, Ring] = {}
            for form, rings in own.items():
                spare = earlier.setdefault(form, [])
                renamed |= zip(rings, spare, strict=False)
                spare += rings[len(spare) :]
            op = replace(op, body=rewrite(op.body, partial(_renamed, renamed)))
        kept.append(op)
    return replace(region, ops=tuple(kept))


def _form(ring: Ring) -> Hashable:
    return ring.slots, ring.filler, *((b.dtype, b.shape, b.contiguous) for b in ring.buffers)


def _renamed(rings: Mapping[Ring, Ring], op: ops.Op) -> list[ops.Op] | None:
    if isinstance(op, Fill | Acquire | Release) and op.ring in rings:
        return [replace(op, ring=rings[op.ring])]
    return None
