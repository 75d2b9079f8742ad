"""The layouts that suit an access, a product or a view."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from tiledsl.capability import Home, MatrixUnit
from tiledsl.codegen.gpu.accesses import contiguous_axis, skips_elements
from tiledsl.codegen.gpu.facts import Facts
from tiledsl.codegen.gpu.staged import Issue, sizes
from tiledsl.ir import ops
from tiledsl.ir.expr import ONE, Apply, Coord, Expr, Operator, Sym
from tiledsl.ir.layout import Digit, Layout
from tiledsl.ir.types import Shape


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


def likely_vector(access: ops.Access, facts: Facts) -> int:
    return 1 if skips_elements(access, facts) else facts.vector(access.array)


def access_layout(access: ops.Access, facts: Facts, threads: int, warp: int) -> Layout:
    vector = likely_vector(access, facts)
    return coalesced(sizes(access.shape), contiguous_axis(access, facts), vector, threads, warp)


def is_across(scan: ops.Scan) -> bool:
    """Whether it runs across the rows of its tiles, so that each thread can take whole columns."""
    return any(extent != ONE for extent in scan.operands[0].shape[scan.axis + 1 :])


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
