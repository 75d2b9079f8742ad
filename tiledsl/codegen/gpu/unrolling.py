"""Takes several blocks of a loop in each iteration, so that their products overlap.

loop k, size 128:                       loop k, size 256:
    %p = dot widen(w[k]), x[k]              %p = dot widen(w[k][:128]), x[k][:128]
    acc += %p * scale              =>       %q = dot widen(w[k][128:]), x[k][128:]
                                            acc += %p * scale; acc += %q * scale'
"""

from __future__ import annotations

from dataclasses import replace

from tiledsl.ir import ops
from tiledsl.ir.conditions import less
from tiledsl.ir.expr import minimum
from tiledsl.ir.traversal import clone, free_values, replace_values, results
from tiledsl.ir.types import Value


def unrolled(loop: ops.Loop, times: int) -> ops.Loop:
    """The last blocks may be empty, so each carried value must only be a sum of scaled products.

    There the factors have no elements, and the other loads give their fill, which must be zero.
    """
    over, body = loop.range, loop.body
    assert isinstance(over, ops.Spans)
    later = _after_products(body)
    kept: list[ops.Op] = []
    waiting: list[ops.Op] = []
    carried = body.params
    for place in range(times):
        skipped = place * over.size
        symbols = {
            over.number: times * over.number + place,
            over.start: over.start + skipped,
            # To the passes that follow, a negative extent is an empty one.
            over.length: minimum(over.length - skipped, over.size),
        }
        values = dict(zip(body.params, carried, strict=True))
        copies = {op: clone(op, values, symbols) for op in body.ops}
        for op, copy in copies.items():
            if place and isinstance(copy, ops.Load) and not _runs_along(op, over):
                when = *copy.access.when, less(skipped, over.length)
                copies[op] = replace(copy, access=replace(copy.access, when=when))
        kept += [copy for op, copy in copies.items() if op not in later] + waiting
        waiting = [copy for op, copy in copies.items() if op in later]
        carried = replace_values(body.yields, values)
    steps = replace(over, size=times * over.size)
    return replace(loop, range=steps, body=ops.Region((*kept, *waiting), body.params, carried))


def _runs_along(load: ops.Op, over: ops.Spans) -> bool:
    return any(over.length in extent.symbols for value in results(load) for extent in value.shape)


def _after_products(body: ops.Region) -> set[ops.Op]:
    """The operations that need a product's result, or a carried value."""
    late: set[Value] = set(body.params)
    found = set()
    for op in body.ops:
        if late.intersection(free_values(op)):
            found.add(op)
        if op in found or isinstance(op, ops.Dot):
            late.update(results(op))
    return found
