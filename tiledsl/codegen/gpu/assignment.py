"""Chooses a layout for every tile that lives in registers.

Products anchor layouts, then scans across rows, and then memory accesses, the largest first.
Each anchor spreads as far as it can without moving data. Where two meet, lowering converts through
shared memory. Tiles that are computed from positions alone get no layout: they are recomputed in
whichever one is asked for.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import IntEnum

from tiledsl.codegen.backend import ALIGNMENT
from tiledsl.codegen.gpu.accesses import contiguous_axis
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.layouts import (
    coalesced,
    fitted,
    is_across,
    likely_vector,
    product_layouts,
    viewed,
)
from tiledsl.codegen.gpu.origins import origins
from tiledsl.codegen.gpu.staged import Await, Fetch, Fill, Issue, Pack, Stage, VectorSum, sizes
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.expr import ONE, Coord, Expr
from tiledsl.ir.layout import Digit, Layout, count
from tiledsl.ir.simplify import permutation
from tiledsl.ir.traversal import definitions, operands, results, walk
from tiledsl.ir.types import Shape, Value

Node = Value | ops.Store | ops.Access
"""A store has a layout too, and so has a ring's copy. Their operands are brought to it."""
_Edge = Callable[[Layout], Layout | None]


def recomputed(region: ops.Region) -> set[Value]:
    """The tiles that depend on nothing but positions and scalars."""
    found: set[Value] = set()
    for op in walk(region):
        is_cheap = isinstance(op, ops.Constant | ops.Index | ops.Holds | ops.Map) or (
            isinstance(op, ops.View) and (permutation(op) is not None or not op.source.shape)
        )
        if is_cheap and all(value in found or not value.shape for value in operands(op)):
            found.update(value for value in results(op) if value.shape)
    return found


def assign_layouts(region: ops.Region, facts: Facts, threads: int, warp: int) -> dict[Node, Layout]:
    graph = _Graph(recomputed(region))
    every = list(walk(region))
    for op in every:
        graph.connect(op)

    anchors: list[tuple[Node, Layout]] = []
    for op in every:
        if isinstance(op, Issue):
            acc, left = product_layouts(op, threads)
            anchors += [(op.result, acc), (op.a, left)]
        elif isinstance(op, ops.Dot):
            anchors.append((op.result, _register_block(sizes(op.result.shape), threads, warp)))
    graph.spread(anchors)
    graph.spread((op.source, op.layout) for op in every if isinstance(op, Stage) and op.layout)
    made = definitions(region)
    for op in every:
        if isinstance(op, Stage) and any(
            isinstance(made.get(v), Fetch) for v in origins(op.source, made)
        ):
            buffer = op.buffer
            vector = ALIGNMENT // buffer.dtype.itemsize
            graph.spread(
                [(op.source, coalesced(buffer.shape, buffer.contiguous, vector, threads, warp))]
            )

    for op in every:
        if isinstance(op, ops.Scan) and is_across(op):
            columns = _in_columns(sizes(op.results[0].shape), op.axis, threads, warp)
            graph.spread([(op.results[0], columns)])

    for seed in sorted(
        _seeds(every, facts), key=lambda seed: (-math.prod(seed.shape), -seed.claim)
    ):
        if seed.node not in graph.layouts and seed.node not in graph.free:
            layout = coalesced(seed.shape, seed.along, seed.vector, threads, warp)
            graph.spread([(seed.node, layout)])
    return graph.layouts


def _in_columns(shape: Sequence[int], axis: int, threads: int, warp: int) -> Layout:
    """Only the threads that the other axes leave idle share `axis`, each with one run of it."""
    across = coalesced([*shape[:axis], 1, *shape[axis + 1 :]], len(shape) - 1, 4, threads, warp)
    run = -(-shape[axis] // count(digit for digit in across.digits if digit.axis is None))
    digits = []
    for digit in across.digits:
        digits.append(Digit(digit.size, axis, run) if digit.axis is None else digit)
        run *= digit.size if digit.axis is None else 1
    return Layout(tuple(digits))


def _register_block(shape: Sequence[int], threads: int, warp: int) -> Layout:
    """For multiply-adds: each thread holds a block, so that it loads little for each of them."""
    *_, rows, columns = shape
    if len(shape) > 2 or rows % 16 or columns % 32 or threads % warp or warp != 32:
        return coalesced(shape, len(shape) - 1, 4, threads, warp)
    warps = threads // warp
    across = math.gcd(columns // 32, warps, max(columns // 64, 1))
    # Shared memory serves twice the lanes at once where each four of them want only two vectors.
    lanes = Digit(2, 1, 4), Digit(2, 0, 1), Digit(4, 1, 8), Digit(2, 0, 2)
    return Layout((*lanes, Digit(across, 1, 32), Digit(warps // across, 0, 4)))


class _Claim(IntEnum):
    """Of tiles of one size, which chooses the layout."""

    NONE = 0
    WIDE_STORE = 1
    """In the longer runs of a narrow load, each of its instructions would write half sectors."""
    SINGLY = 2
    """It moves less than a vector, so only neighbouring lanes fill a sector, or avoid a bank."""


@frozen()
class _Seed:
    """A tile that would have runs of `vector` elements `along` an axis."""

    node: Node
    shape: tuple[int, ...]
    along: int | None
    vector: int
    claim: _Claim = _Claim.NONE


def _seeds(every: Sequence[ops.Op], facts: Facts) -> Iterator[_Seed]:
    looped = {op for loop in every if isinstance(loop, ops.Loop) for op in walk(loop.body)}
    for op in every:
        match op:
            case ops.Load(result, access):
                yield _seed(result, access, facts)
            case ops.Store(access):
                seed, is_wide = _seed(op, access, facts), access.array.dtype.itemsize >= 4
                claim = _Claim.WIDE_STORE if is_wide else _Claim.NONE
                is_narrow = seed.vector * access.array.dtype.itemsize < ALIGNMENT
                is_single = is_narrow and seed.along is not None
                yield replace(seed, claim=_Claim.SINGLY if is_single else claim)
            case VectorSum(result, _, access):
                yield replace(
                    _seed(result, access, facts), vector=op.width, claim=_Claim.WIDE_STORE
                )
            case ops.Atomic(result, _, access):
                seed = _seed(result, access, facts)
                yield seed if seed.along is None else replace(seed, vector=1, claim=_Claim.SINGLY)
            # Each step of a sort is such a view.
            case ops.View(result, source, (*_, Value())) if op in looped:
                if result.shape == source.shape:
                    yield _Seed(result, sizes(result.shape), result.rank - 1, 1, _Claim.SINGLY)
    for access in (access for op in every if isinstance(op, Fill) for access in op.accesses):
        yield _seed(access, access, facts)
    params = (param for op in every if isinstance(op, ops.Loop) for param in op.body.params)
    for value in (*(value for op in every for value in results(op)), *params):
        yield _Seed(value, sizes(value.shape), value.rank - 1, 4)


def _seed(node: Node, access: ops.Access, facts: Facts) -> _Seed:
    return _Seed(
        node, sizes(access.shape), contiguous_axis(access, facts), likely_vector(access, facts)
    )


class _Graph:
    """Which tile's layout follows from which."""

    def __init__(self, free: set[Value]) -> None:
        self.free = free
        self.layouts: dict[Node, Layout] = {}
        self._edges: dict[Node, list[tuple[Node, _Edge]]] = {}

    def spread(self, anchors: Iterable[tuple[Node, Layout]]) -> None:
        queue = deque(anchors)
        while queue:
            node, layout = queue.popleft()
            if node in self.layouts or node in self.free:
                continue
            self.layouts[node] = layout
            for other, follow in self._edges.get(node, ()):
                if other not in self.layouts and (followed := follow(layout)):
                    queue.append((other, followed))

    def _edge(self, source: Node, target: Node, follow: _Edge) -> None:
        self._edges.setdefault(source, []).append((target, follow))

    def _fit(self, whole: Node, shape: Shape, parts: Iterable[Value]) -> None:
        """Each of `parts` is broadcast to, or reduced from, `whole`."""
        for part in parts:
            self._edge(whole, part, lambda layout, part=part: fitted(layout, part.shape))  # type: ignore[misc]
            if part.shape == shape:
                self._edge(part, whole, lambda layout: layout)

    def _alike(self, *groups: Sequence[Value]) -> None:
        for first, *others in zip(*groups, strict=False):
            self._fit(first, first.shape, others)

    def connect(self, op: ops.Op) -> None:
        match op:
            case ops.Map() | ops.Load() | ops.Atomic() | Pack():
                self._fit(op.result, op.result.shape, operands(op))
            case ops.Store(access):
                self._fit(op, access.shape, operands(op))
            case Fill(_, accesses):
                for access in accesses:
                    self._fit(access, access.shape, access.tiles)
            case ops.Reduce(made, tiles) | ops.Scan(made, tiles):
                self._fit(tiles[0], tiles[0].shape, (*tiles[1:], *made))
            case ops.Dot(result, acc=acc) | Issue(result, acc=acc):
                self._alike([result], [acc])
            case Await(made, values):
                self._alike(made, values)
            case ops.Loop(made, _, inits, body):
                self._alike(body.params, made, inits, body.yields)
            case ops.If(made, _, then, otherwise):
                self._alike(made, then.yields, otherwise.yields)
            case ops.View(result, source, index):
                self._fit(result, result.shape, (s for s in index if isinstance(s, Value)))
                self._edge(result, source, lambda layout: viewed(op, layout))
                self._edge(source, result, lambda layout: _view_of(op, layout))


def _view_of(view: ops.View, source: Layout) -> Layout | None:
    """The layout in which a view that repeats nothing leaves every element where it is."""
    axes = [min(s.axes, default=None) if isinstance(s, Expr) else None for s in view.index]
    if any(extent != ONE and axis not in axes for axis, extent in enumerate(view.result.shape)):
        return None
    digits = []
    for digit in source.digits:
        axis = None if digit.axis is None else axes[digit.axis]
        if axis is None or digit.axis is None:
            digits.append(Digit(digit.size))
            continue
        subscript = view.index[digit.axis]
        parts = subscript.split(Coord(axis)) if isinstance(subscript, Expr) else None
        slope = parts[0].offset if parts else 0
        if slope < 1 or digit.stride % slope or axes.count(axis) > 1:
            return None
        digits.append(Digit(digit.size, axis, digit.stride // slope))
    layout = Layout(tuple(digits))
    return layout if viewed(view, layout) == source else None
