"""Chooses a layout for every tile that lives in registers.

Products anchor layouts, then scans across rows, sorts and atomics, then other accesses, the largest
first. Each anchor spreads as far as it can without moving data. Where two meet, lowering converts
through shared memory. Tiles that are computed from positions alone get no layout: they are
recomputed in whichever one is asked for.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction

from tiledsl.capability import Home, MatrixUnit
from tiledsl.codegen.backend import ALIGNMENT
from tiledsl.codegen.gpu.accesses import contiguous_axis
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.origins import origins
from tiledsl.codegen.gpu.staged import Await, Fetch, Fill, Issue, Pack, Stage, sizes
from tiledsl.ir import ops
from tiledsl.ir.expr import ONE, Apply, Coord, Expr, Operator, Sym
from tiledsl.ir.layout import Digit, Layout, count
from tiledsl.ir.simplify import permutation
from tiledsl.ir.traversal import definitions, operands, results, walk
from tiledsl.ir.types import Shape, Value

Node = Value | ops.Store | ops.Access
"""A store has a layout too, and so has a ring's copy. Their operands are brought to it."""
_Edge = Callable[[Layout], Layout | None]


def fitted(layout: Layout, shape: Shape) -> Layout:
    """The layout of a tile of this shape that is broadcast to a tile in `layout`."""
    if not shape:
        return Layout.replicated(layout.threads)
    return layout.moved([None if extent == ONE else axis for axis, extent in enumerate(shape)])


def _scaling(subscript: Expr, axis: int) -> Fraction | None:
    """How fast a subscript follows an axis: it is `$axis // c`, or linear."""
    match subscript:
        case Apply(Operator.FLOORDIV, Coord(), divisor) if (divisor.constant or 0) > 0:
            return Fraction(1, divisor.offset)
    parts = subscript.split(Coord(axis))
    return Fraction(parts[0].offset) if parts and parts[0].offset > 0 else None


def spreads(view: ops.View) -> bool:
    """Whether a view only gives each element to a run of neighbours."""
    scalings = [
        _scaling(s, axis) if isinstance(s, Apply) else 1 if s == Coord(axis) else None
        for axis, s in enumerate(view.index)
    ]
    return all(scalings) and view.result.rank == view.source.rank


def _scaled(digit: Digit, axis: int, scaling: Fraction) -> list[Digit] | None:
    """Threads that fall on the same element of the source hold copies of it."""
    stride = digit.stride * scaling
    if stride.denominator == 1:
        return [Digit(digit.size, axis, stride.numerator)]
    if stride.numerator == 1 and stride.denominator % digit.size == 0:
        return [Digit(digit.size)]
    if stride.numerator == 1 and digit.size % stride.denominator == 0:
        return [Digit(stride.denominator), Digit(digit.size // stride.denominator, axis, 1)]
    return None


def viewed(view: ops.View, layout: Layout) -> Layout | None:
    """The layout of a view's source in which no element of the result changes threads."""
    moves: dict[int, tuple[int, Fraction]] = {}
    for source_axis, subscript in enumerate(view.index):
        if not isinstance(subscript, Expr) or subscript.symbols or len(subscript.axes) > 1:
            return None
        for axis in subscript.axes:
            if (scaling := _scaling(subscript, axis)) is None or axis in moves:
                return None
            moves[axis] = source_axis, scaling
    digits: list[Digit] = []
    for digit in layout.digits:
        parts = _scaled(digit, *moves[digit.axis]) if digit.axis in moves else [Digit(digit.size)]
        if parts is None:
            return None
        digits += parts
    source = Layout(tuple(digits))
    for axis, (source_axis, _) in moves.items():
        subscript, size = view.index[source_axis], sizes(view.source.shape)[source_axis]
        assert isinstance(subscript, Expr)
        offsets = layout.offsets(axis, sizes(view.result.shape)[axis])
        wanted = {subscript.evaluate(dict[Sym | Coord, int]({Coord(axis): p})) for p in offsets}
        # Each register must be one of the source's own, or lie wholly past its end.
        if not all(p >= size for p in wanted.difference(source.offsets(source_axis, size))):
            return None
    return source


def coalesced(
    shape: Sequence[int], along: int | None, vector: int, threads: int, warp: int
) -> Layout:
    """Neighbouring lanes hold neighbouring runs of up to `vector` elements along one axis."""
    order = sorted((a for a, size in enumerate(shape) if size > 1), key=lambda a: (a != along, -a))
    strides = dict.fromkeys(order, 1)
    if order:
        spare = max(math.prod(shape) // threads, 1)
        strides[order[0]] = math.gcd(vector, shape[order[0]], 1 << spare.bit_length() - 1)
    digits: list[Digit] = []

    def place(factor: int, axes: Sequence[int]) -> None:
        def waste(axis: int) -> float:
            period = strides[axis] * factor
            return -(-shape[axis] // period) * period / shape[axis]

        open_axes = [axis for axis in axes if strides[axis] < shape[axis]]
        axis = min(open_axes, key=lambda axis: max(waste(axis), 1.25), default=None)
        digits.append(Digit(factor) if axis is None else Digit(factor, axis, strides[axis]))
        if axis is not None:
            strides[axis] *= factor

    for _ in range(warp.bit_length() - 1):
        place(2, order)
    # Warps take whole rows where they can, so that a reduction along a row stays in one warp.
    for factor in _prime_factors(threads // warp):
        place(factor, order[1:] + order[:1])
    return Layout(tuple(digits))


def _prime_factors(number: int) -> list[int]:
    smallest = next((p for p in range(2, number + 1) if number % p == 0), None)
    return [] if smallest is None else [smallest, *_prime_factors(number // smallest)]


def access_layout(access: ops.Access, facts: Facts, threads: int, warp: int) -> Layout:
    aligned = facts.arrays[access.array.name].aligned
    vector = ALIGNMENT // access.array.dtype.itemsize if aligned else 1
    return coalesced(sizes(access.shape), contiguous_axis(access, facts), vector, threads, warp)


def is_across(scan: ops.Scan) -> bool:
    """Whether it runs across the rows of its tiles, so that each thread can take whole columns."""
    return any(extent != ONE for extent in scan.operands[0].shape[scan.axis + 1 :])


def _in_columns(shape: Sequence[int], axis: int, threads: int, warp: int) -> Layout:
    """Only the threads that the other axes leave idle share `axis`, each with one run of it."""
    across = coalesced([*shape[:axis], 1, *shape[axis + 1 :]], len(shape) - 1, 4, threads, warp)
    run = -(-shape[axis] // count(digit for digit in across.digits if digit.axis is None))
    digits = []
    for digit in across.digits:
        digits.append(Digit(digit.size, axis, run) if digit.axis is None else digit)
        run *= digit.size if digit.axis is None else 1
    return Layout(tuple(digits))


def product_split(
    unit: MatrixUnit, rows: int, columns: int, threads: int, by_rows: bool
) -> tuple[int, int, int]:
    """How many of the unit's groups of threads share out the rows, the columns, and neither."""
    assert unit.acc_fragment
    groups = threads // unit.acc_fragment.threads.threads
    most = math.gcd(rows // unit.m, groups)
    options = [
        (down, math.gcd(columns // 64, groups // down) if columns % 64 == 0 else 1)
        for down in range(most, 0, -1)
        if most % down == 0
    ]
    down, across = options[0]
    if Home.SHARED not in unit.b_homes and not by_rows:
        # Each group loads its own rows and columns into registers, so a square share loads least.
        down, across = min(options, key=lambda o: (-o[0] * o[1], rows // o[0] + columns // o[1]))
    return down, across, groups // (down * across)


def product_layouts(issue: Issue, threads: int) -> tuple[Layout, Layout]:
    """The layouts of the accumulator, and of the left operand if that is in registers."""
    unit = issue.unit
    assert unit.acc_fragment and unit.a_fragment
    rows, columns = sizes(issue.result.shape)
    down, across, idle = product_split(unit, rows, columns, threads, issue.by_rows)
    stacked, copies = Digit(down, 0, unit.m), Digit(idle)
    return (
        Layout(
            (
                *unit.acc_fragment.threads.digits,
                stacked,
                Digit(across, 1, columns // across),
                copies,
            )
        ),
        Layout((*unit.a_fragment.threads.digits, stacked, Digit(across), copies)),
    )


def _register_block(shape: Sequence[int], threads: int, warp: int) -> Layout:
    """For multiply-adds: each thread holds a block, so that it loads little for each of them."""
    *_, rows, columns = shape
    if len(shape) > 2 or rows % 16 or columns % 32 or threads % warp or warp != 32:
        return coalesced(shape, len(shape) - 1, 4, threads, warp)
    warps = threads // warp
    across = math.gcd(columns // 32, warps, max(columns // 64, 1))
    return Layout(
        (Digit(8, 1, 4), Digit(4, 0, 1), Digit(across, 1, 32), Digit(warps // across, 0, 4))
    )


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

    for value, axis in _taken_singly(every, facts):
        graph.spread([(value, coalesced(sizes(value.shape), axis, 1, threads, warp))])

    accesses = [op for op in every if isinstance(op, ops.Load | ops.Store | ops.Atomic)]
    seeds: list[tuple[Node, Shape, ops.Access | None]] = [
        (op if isinstance(op, ops.Store) else op.result, op.access.shape, op.access)
        for op in accesses
    ]
    seeds += [(a, a.shape, a) for op in every if isinstance(op, Fill) for a in op.accesses]
    params = (param for op in every if isinstance(op, ops.Loop) for param in op.body.params)
    seeds += [(v, v.shape, None) for v in (*(v for op in every for v in results(op)), *params)]
    for node, shape, access in sorted(seeds, key=lambda seed: _precedence(*seed[:2])):
        if node not in graph.layouts and node not in graph.free:
            plain = coalesced(sizes(shape), len(shape) - 1, 4, threads, warp)
            graph.spread([(node, access_layout(access, facts, threads, warp) if access else plain)])
    return graph.layouts


def _taken_singly(every: Sequence[ops.Op], facts: Facts) -> Iterator[tuple[Value, int]]:
    """Tiles that go to or from memory one element at a time, and the axis that is adjacent there.

    Neighbouring lanes should hold neighbouring elements: atomics then fill whole sectors, and
    the steps of a sort meet in no bank.
    """
    looped = {op for loop in every if isinstance(loop, ops.Loop) for op in walk(loop.body)}
    for op in every:
        match op:
            case ops.Atomic(result, _, access):
                if (axis := contiguous_axis(access, facts)) is not None:
                    yield result, axis
            case ops.View(result, source, (*_, Value())) if op in looped:
                if result.shape == source.shape:
                    yield result, result.rank - 1


def _precedence(node: Node, shape: Shape) -> tuple[int, int]:
    """Wide stores come before their like. In the longer runs of a narrow load, each of their
    instructions would write half of every sector, which doubles the cache's work."""
    itemsize = node.value.dtype.itemsize if isinstance(node, ops.Store) else 0
    return -math.prod(sizes(shape)), -(itemsize // 4)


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
