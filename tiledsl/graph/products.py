"""Matrix products, convolution and attention."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence

from tiledsl.graph import indexing as ix
from tiledsl.graph import reductions
from tiledsl.graph.algebra import (
    Attention,
    Contract,
    GraphError,
    Literal,
    Map,
    Node,
    Normalizer,
    Operand,
    Reweighed,
    Size,
    View,
)
from tiledsl.graph.maps import cast, equal, index_of, mapped, where, widened
from tiledsl.graph.selections import padded_view
from tiledsl.graph.views import (
    broadcast_shapes,
    broadcast_to,
    expand_dims,
    flip,
    full,
    indices,
    moveaxis,
    narrow,
    permute,
    reshape,
    transpose,
    view,
)
from tiledsl.ir import primitives as prim
from tiledsl.ir.dtypes import bf16, bool_, f16, f32, f64
from tiledsl.ir.expr import ONE, ZERO, Coord, Expr, as_expr, coords

_FACTORS = (f16, bf16, f32, f64)
_FEWEST_CHANNELS = 16
"""With fewer, the runs of a window are short whichever axis is innermost."""


def matmul(a: Node, b: Node, tf32: bool = False) -> Node:
    """NumPy's, of floats. `tf32` allows the hardware's narrower product of `f32`."""
    if a.dtype is not b.dtype or a.dtype not in _FACTORS or not a.rank or not b.rank:
        raise GraphError(f"a product takes floats of one dtype, not {a} and {b}")
    if a.rank == 1 or b.rank == 1:
        whole = matmul(
            expand_dims(a, 0) if a.rank == 1 else a, expand_dims(b, 1) if b.rank == 1 else b, tf32
        )
        last = b.shape[-1:] if b.rank > 1 else ()
        return reshape(whole, (*whole.shape[:-2], *a.shape[-2:-1], *last))
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    if (depth - b.shape[-2]).constant:
        raise GraphError(f"{a} and {b} cannot be multiplied")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, rows, columns)
    if ZERO in (*shape, depth):
        return full(shape, 0, a.dtype)
    if depth == ONE:
        return a * b
    if b.rank == 2 < a.rank:
        return reshape(matmul(reshape(a, (ix.product(a.shape[:-1]), depth)), b, tf32), shape)
    left, right = broadcast_to(a, (*batch, rows, depth)), broadcast_to(b, (*batch, depth, columns))
    return Contract(shape, a.dtype, left, right, tf32 and a.dtype is f32)


def windows(
    x: Node,
    window: Sequence[Size],
    strides: Sequence[int],
    padding: Sequence[tuple[Size, Size]],
    dilations: Sequence[int],
    fill: Operand = 0,
) -> Node:
    """Slides over the last axes: `[..., H, W]` gives `[..., P, Q, *window]`. Reduce it to pool."""
    lead, places = x.rank - len(window), []
    index: list[Expr] = list(coords(lead))
    axes = zip(x.shape[lead:], window, strides, padding, dilations, strict=True)
    for axis, (size, taps, stride, (before, after), dilation) in enumerate(axes, lead):
        room = size + before + after - (taps - ONE) * dilation - 1
        if (room.constant or 0) < 0 or stride < 1 or dilation < 1:
            raise GraphError(f"a window of {tuple(window)} cannot slide over {x}")
        places.append(ix.floordiv(room, ONE * stride) + 1)
        index.append(Coord(axis) * stride + Coord(axis + len(window)) * dilation - before)
    return padded_view(x, (*x.shape[:lead], *places, *window), index, fill)


def convolution(
    x: Node,
    weight: Node,
    strides: Sequence[int],
    padding: Sequence[tuple[Size, Size]],
    dilations: Sequence[int],
    groups: int = 1,
) -> Node:
    """Of `[B, C, *pixels]` by `[K, C // groups, *taps]`, giving `[B, K, *pixels]`."""
    if x.rank != weight.rank or x.rank < 3 or (x.shape[1] - weight.shape[1] * groups).constant:
        raise GraphError(f"{x} cannot be convolved with {weight} in {groups} groups")
    patches = windows(x, weight.shape[2:], strides, padding, dilations)
    pixels = (x.shape[0], *patches.shape[2 : x.rank])
    patches, (filters, channels, *taps) = moveaxis(patches, 1, x.rank - 1), weight.shape
    if groups > 1 and filters == x.shape[1] and channels == ONE:
        # Each channel has a filter of its own, so there is nothing for a matrix unit to share.
        products = widened(patches) * widened(reshape(weight, (filters, *taps)))
        return moveaxis(cast(reductions.sum(products, range(x.rank, patches.rank)), x.dtype), -1, 1)
    count, depth = ix.product(pixels), ix.product(weight.shape[1:])
    patches = reshape(patches, (*pixels, groups, channels, *taps))
    if _are_channels_innermost(count, filters, channels):
        patches, weight = moveaxis(patches, x.rank, -1), moveaxis(weight, 1, -1)
    rows = reshape(patches, (count, groups, depth))
    columns = transpose(reshape(weight, (groups, ix.floordiv(filters, ONE * groups), depth)))
    sums = matmul(moveaxis(rows, 1, 0), columns)
    return moveaxis(reshape(moveaxis(sums, 0, 1), (*pixels, filters)), -1, 1)


def _are_channels_innermost(pixels: Expr, filters: Expr, channels: Expr) -> bool:
    """Windows are then copied in whole vectors, but the filters must be copied too."""
    is_wide = (channels.constant or 0) >= _FEWEST_CHANNELS
    return is_wide and (pixels.constant is None or pixels.constant >= (filters.constant or 0))


def transposed_convolution(
    x: Node,
    weight: Node,
    pixels: Sequence[Expr],
    strides: Sequence[int],
    cropped: Sequence[Size],
    dilations: Sequence[int],
    groups: int = 1,
) -> Node:
    """Of `[B, C, ...]` by `[C, K // groups, *taps]`, giving `[B, K, *pixels]`.

    The first `cropped` pixels of each axis are left out. It spreads `x` out with zeros, and
    convolves that with the mirrored filter.
    """
    shape, index, gaps = list(x.shape[:2]), list[Expr](coords(2)), ZERO
    axes = zip(range(2, x.rank), pixels, strides, cropped, dilations, strict=True)
    for axis, size, stride, width, dilation in axes:
        reach = (weight.shape[axis] - 1) * dilation
        place = Coord(axis) - reach + width
        shape.append(size + reach)
        index.append(place // stride)
        gaps += place % stride
        weight = flip(weight, axis)
    spread = where(equal(indices(shape, gaps), 0), padded_view(x, shape, index, 0), 0)
    channels, filters, *taps = weight.shape
    depth = ix.floordiv(channels, ONE * groups)
    grouped = moveaxis(reshape(weight, (groups, depth, filters, *taps)), 1, 2)
    swapped = reshape(grouped, (filters * groups, depth, *taps))
    return convolution(spread, swapped, [1] * len(taps), [(0, 0)] * len(taps), dilations, groups)


def attention(
    q: Node, k: Node, v: Node, scale: float, mask: Node | None = None, diagonal: Size | None = None
) -> tuple[Node, Node]:
    """Of `[B, H, S, D]`, `[B, G, L, D]` and `[B, G, L, E]`. Gives `[B, H, S, E]` and `[B, H, S]`.

    The second is the logarithm of the sum of a query's unnormalized weights. A `mask` of bools
    says which keys a query sees, and one of floats is added to the scores. With `diagonal`, query
    `i` sees no key after `i + diagonal`.
    """
    if any(x.rank != 4 or x.dtype is not q.dtype or x.dtype not in _FACTORS for x in (q, k, v)):
        raise GraphError(f"attention takes floats of rank 4 and one dtype, not {q}, {k} and {v}")
    batch, heads, length, _ = q.shape
    k, v = shared_heads(k, batch, heads), shared_heads(v, batch, heads)
    if any((a - b).constant for a, b in ((q.shape[3], k.shape[3]), (k.shape[2], v.shape[2]))):
        raise GraphError(f"the keys {k} do not fit the queries {q} and the values {v}")
    mask = mask and broadcast_to(mask, (batch, heads, length, k.shape[2]))
    if length == ONE and diagonal is None and (sharing := _sharing(k)) == _sharing(v) > 1:
        return _heads_as_rows(q, k, v, scale, mask, sharing)
    bias: Node | None = None
    tests: list[Node] = []
    if mask is not None:
        bias, tests = (None, list(_conjuncts(mask))) if mask.dtype is bool_ else _as_tests(mask)
    limit, last, masks = None if diagonal is None else ONE * diagonal, None, []
    for test in tests:
        if limit is None and (found := _diagonal(test)) is not None:
            limit = found
        elif last is None and (key := _last_key(test)) is not None:
            last = key
        else:
            masks.append(test)
    shape = (batch, length, heads, v.shape[3])
    whole = Attention(shape, q.dtype, q, k, v, scale, bias, tuple(masks), limit, last)
    totals = Normalizer(shape[:3], f64 if q.dtype is f64 else f32, whole)
    return permute(whole, (0, 2, 1, 3)), permute(totals, (0, 2, 1))


def _sharing(x: Node) -> int:
    """How many neighbouring heads are known to be repeats of one."""
    if not isinstance(x, View) or not (heads := x.shape[1].constant):
        return 1

    def place(head: int) -> list[Expr]:
        return [i.substitute({Coord(1): as_expr(head)}) for i in x.index]

    runs = (len(list(run)) for _, run in itertools.groupby(map(place, range(heads))))
    return math.gcd(*runs)


def _heads_as_rows(
    q: Node, k: Node, v: Node, scale: float, mask: Node | None, sharing: int
) -> tuple[Node, Node]:
    """The single queries of heads that share their keys make one tile, which reads those once."""
    batch, heads, _, _ = q.shape
    groups = heads.offset // sharing
    # Results lie query by query, so the groups join the batch, which keeps the heads in order.
    rows = batch * groups, ONE, sharing
    k, v = (reshape(narrow(x, 1, 0, groups, sharing), (*rows[:2], *x.shape[2:])) for x in (k, v))
    mask = mask and reshape(mask, (*rows, k.shape[2]))
    out, totals = attention(reshape(q, (*rows, q.shape[3])), k, v, scale, mask)
    return reshape(out, (batch, heads, 1, v.shape[3])), reshape(totals, (batch, heads, 1))


def attention_gradients(
    do: Node, q: Node, k: Node, v: Node, totals: Node, means: Node, scale: float, is_causal: bool
) -> tuple[Node, Node, Node]:
    """Those of `q`, `k` and `v`, whose heads have one size. No matrix of weights is ever stored.

    `totals` is attention's second result, and `means` the sum of `do` times its first.
    """
    batch, heads, _, depth = q.shape
    keys, values = shared_heads(k, batch, heads), shared_heads(v, batch, heads)

    def summed(rows: Node, columns: Node, terms: Node, *slopes: Node, turned: bool) -> Node:
        shape = (batch, rows.shape[2], heads, depth)
        return Reweighed(
            shape, q.dtype, rows, columns, terms, totals, slopes, scale, is_causal, turned
        )

    def shared(x: Node) -> Node:
        sharing = k.shape[1], ix.floordiv(heads, k.shape[1])
        return reductions.sum(reshape(x, (*x.shape[:2], *sharing, depth)), 3)

    dq = summed(q, keys, keys, do, values, means, turned=False) * scale
    dk = shared(summed(keys, q, q, values, do, means, turned=True)) * scale
    dv = shared(summed(keys, q, do, turned=True))
    return moveaxis(dq, 1, 2), moveaxis(dk, 1, 2), moveaxis(dv, 1, 2)


def shared_heads(x: Node, batch: Expr, heads: Expr) -> Node:
    """Repeats each head of keys or values for the queries' heads that share it."""
    x = broadcast_to(x, (batch, *x.shape[1:]))
    if x.shape[1] == heads:
        return x
    if (times := ix.exact_quotient(heads, x.shape[1])) is None:
        raise GraphError(f"{heads} heads of queries cannot share those of {x}")
    return view(x, (batch, heads, *x.shape[2:]), (Coord(0), Coord(1) // times, Coord(2), Coord(3)))


def _exposed(x: Node) -> Node:
    """`view(f(a, b))` as `f(view(a), view(b))`, which may then fold."""
    while isinstance(x, View) and isinstance(inner := x.source, Map):
        arguments = [view(each, x.shape, x.index, x.partial) for each in inner.arguments]
        if inner.primitive is prim.SELECT and _is_comparison(arguments[0]):
            arguments[0] = _exposed(arguments[0])
        x = mapped(inner.primitive, x.dtype, *arguments)
    return x


def negated(test: Node) -> Node:
    match _exposed(test):
        case Map(primitive=prim.NOT, arguments=(inner,)):
            return inner
    return ~test


def _is_comparison(x: Node) -> bool:
    inner = x.source if isinstance(x, View) else x
    return isinstance(inner, Map) and all(index_of(each) is not None for each in inner.arguments)


def _conjuncts(mask: Node) -> Iterator[Node]:
    match _exposed(mask):
        case Map(primitive=prim.AND, arguments=parts):
            for part in parts:
                yield from _conjuncts(part)
        case Literal(value=True):
            return
        case exposed:
            yield exposed if _is_comparison(exposed) else mask


def masking_fully(bias: Node, stand_in: float) -> Node:
    """The mask of bools, if this is one that was made a bias with `stand_in` for minus infinity."""
    rounded = full((), stand_in, bias.dtype)
    assert isinstance(rounded, Literal)
    rest, tests = _as_tests(bias, rounded.value)
    return functools.reduce(operator.and_, tests) if tests and rest is None else bias


def _as_tests(bias: Node, hidden: float = -math.inf) -> tuple[Node | None, list[Node]]:
    """Sees through the floats that torch makes of a mask of bools."""
    match _exposed(bias):
        case Literal(value=0):
            return None, []
        case Map(
            primitive=prim.SELECT, arguments=(test, Literal(value=seen), Literal(value=unseen))
        ):
            if (seen, unseen) == (0, hidden):
                return None, list(_conjuncts(test))
            if (unseen, seen) == (0, hidden):
                return None, list(_conjuncts(negated(test)))
    return bias, []


def _diagonal(test: Node) -> Expr | None:
    """`d`, if it says that key `j` is at most `i + d` for query `i`."""
    if isinstance(test, Map) and test.primitive in (prim.LT, prim.LE):
        low, high = map(index_of, test.arguments)
        if low is not None and high is not None:
            _, _, query, key = ix.identity(test.shape)
            slack = high - low - int(test.primitive is prim.LT) - query + key
            return slack if ix.is_fixed(slack) else None
    return None


def _last_key(test: Node) -> Node | None:
    """The last key that it lets each query see, if it compares keys' places with a bound."""
    match _exposed(test):
        case Map(primitive=prim.LT | prim.LE as primitive, arguments=(low, View() as bound)):
            place = index_of(low)
            if (
                place
                and ix.is_fixed(place - Coord(3))
                and all(3 not in i.axes for i in bound.index)
            ):
                first = view(bound, test.shape[:3], (*coords(3), 0))
                return first - (place - Coord(3) + int(primitive is prim.LT))
    return None
