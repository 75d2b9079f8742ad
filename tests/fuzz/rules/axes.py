"""Rules that move elements, or combine them along an axis."""

from fuzz.tiles import (
    CONSTANTS,
    NUMBERS,
    closed_axis,
    closed_place,
    condition,
    converted,
    has_room,
    input_array,
    inserted,
    operand,
    replaced,
    rule,
    tile,
)
from fuzz.writing import FLOATS, LOADED, Axis, Tile, listed, subscripted


@rule(2)
def permutation(node, axes, dtype):
    if len(axes) < 2:
        return None
    order = node.sample(range(len(axes)), len(axes)) if len(axes) > 2 else [1, 0]
    x = tile(node, (axes[order.index(i)] for i in range(len(axes))), dtype)
    return f"{x}.T" if len(axes) == 2 else f"tile.permute({x}, {listed(order)})", x.bound


@rule(1)
def broadcast(node, axes, dtype):
    x = operand(node, axes, dtype)
    return f"tile.broadcast_to({x}, {listed(axis.extent for axis in axes)})", x.bound


@rule(4)
def reduction(node, axes, dtype):
    if not has_room(axes):
        return None
    place, axis = node.randint(0, len(axes)), closed_axis(node, axes)
    wider, count = inserted(axes, place, axis), node.program.size(axis.dim)
    kind = node.choice(("sum", "sum", "sum", "max", "min", "argmax", "argmin", "any", "all", "xor"))
    if kind in ("any", "all"):
        full = f"tile.broadcast_to({condition(node, wider)}, {listed(a.extent for a in wider)})"
        return f"tile.{kind}({full}, axis={place}).astype({dtype})", 1
    if kind == "xor":
        x = tile(node, wider, "i32")
        return converted(
            Tile(f"tile.reduce(lambda a, b: a ^ b, {x}, {place}, 0)", axes, "i32"), dtype
        )
    x = tile(node, wider, node.choice((dtype, node.choice(NUMBERS))), 256)
    text = f"tile.{kind}({x}, axis={place})"
    if kind.startswith("arg"):
        return converted(Tile(text, axes, "i64"), dtype)
    if kind == "sum":
        return converted(Tile(text, axes, x.dtype, x.bound * count), dtype)
    if x.dtype in FLOATS:
        text = f"tile.clip({text}, -256, 256)"
    return converted(Tile(text, axes, x.dtype, 256), dtype)


@rule(1)
def centering(node, axes, dtype):
    if (place := closed_place(node, axes)) is None:
        return None
    x = tile(node, axes, dtype, 128)
    return (
        f"{x} - tile.{node.choice(('max', 'min'))}({x}, axis={place}, keepdims=True)",
        2 * x.bound,
    )


@rule(3)
def along_an_axis(node, axes, dtype):
    if (place := closed_place(node, axes)) is None:
        return None
    x = tile(node, axes, dtype, 256)
    match node.choice(("cumsum", "cumsum", "scan", "sort", "argsort", "flip", "take")):
        case "cumsum":
            bound = x.bound * node.program.size(axes[place].dim)
            return converted(Tile(f"tile.cumsum({x}, axis={place})", axes, dtype, bound), dtype)
        case "scan":
            combine = node.choice(("tile.maximum(a, b)", "tile.where(b > 0, b, a)"))
            return (
                f"tile.scan(lambda a, b: {combine}, {x}, {place}, reverse={node.chance(0.5)})",
                x.bound,
            )
        case "argsort":
            return converted(Tile(f"tile.argsort({x}, axis={place})", axes, "i64"), dtype)
        case "take":
            index = f"{tile(node, axes, 'i32')}.astype(i64) % {x}.shape[{place}]"
            return f"tile.take_along_axis({x}, {index}, axis={place})", x.bound
        case name:
            return f"tile.{name}({x}, axis={place})", x.bound


@rule(5)
def reshaping(node, axes, dtype):
    place = node.choice([i for i, axis in enumerate(axes) if axis.constant] or [None])
    if place is None:
        return None
    count, before = axes[place].constant, [":"] * place
    part = node.choice([n for n in range(1, count + 1) if count % n == 0])

    def resized(*counts):
        return tile(node, replaced(axes, place, *(Axis(str(n)) for n in counts)), dtype)

    match node.choice(("merge", "split", "slice", "stride", "concatenate", "stack", "topk")):
        case "merge" if has_room(axes):
            x = resized(part, count // part)
            return f"tile.reshape({x}, {listed(axis.extent for axis in axes)})", x.bound
        case "split" if place + 1 < len(axes) and axes[place + 1].constant:
            merged = Axis(str(count * axes[place + 1].constant))
            x = tile(node, (*axes[:place], merged, *axes[place + 2 :]), dtype)
            return f"tile.reshape({x}, {listed(axis.extent for axis in axes)})", x.bound
        case "slice":
            x = resized(count + part + node.randrange(2))
            return subscripted(x, [*before, f"{part}:{part + count}"]), x.bound
        case "stride":
            x = resized(2 * count)
            return subscripted(x, [*before, f"{node.randrange(2)}::2"]), x.bound
        case "concatenate" if part < count:
            parts = resized(part), resized(count - part)
            return f"tile.concatenate({listed(parts)}, axis={place})", max(p.bound for p in parts)
        case "stack" if count <= 3:
            parts = [resized() for _ in range(count)]
            return f"tile.stack({listed(parts)}, axis={place})", max(p.bound for p in parts)
        case "topk" if count <= 8:
            x = resized(count + part)
            return f"tile.topk({x}, {count}, axis={place})[0]", x.bound
    return None


@rule(1)
def element(node, axes, dtype):
    if not has_room(axes):
        return None
    place, count = node.randint(0, len(axes)), node.choice(CONSTANTS)
    x = tile(node, inserted(axes, place, Axis(str(count))), dtype)
    return subscripted(x, [":"] * place + [str(node.randrange(-1, count))]), x.bound


@rule(3)
def gather(node, axes, dtype):
    """A scalar index if no axis is gathered. Some indices are out of range."""
    start = node.randint(0, len(axes))
    stop = node.randint(start, len(axes))
    gathered = axes[start:stop]
    ids = node.program.array(
        "In", node.choice(("i32", "i64")), (a.dim for a in gathered), limit="V"
    )
    index = subscripted(ids.name, (axis.subscript for axis in gathered))
    if node.chance(0.5):
        index = f"({index} + {tile(node, gathered, ids.dtype)}) % 7"
    others = axes[:start], axes[stop:]
    table = input_array(
        node, dtype, [*(a.dim for a in others[0]), "V", *(a.dim for a in others[1])]
    )
    subscripts = [*(a.subscript for a in others[0]), index, *(a.subscript for a in others[1])]
    return subscripted(table.name, subscripts), LOADED


@rule(2)
def with_nan_and_infinity(node, axes, dtype):
    """They are planted, combined along an axis, and turned back into numbers."""
    if not has_room(axes):
        return None
    place = node.randint(0, len(axes))
    wider, kind = (
        inserted(axes, place, closed_axis(node, axes)),
        node.choice(("f32", "bf16", "f16")),
    )
    x = tile(node, wider, kind, 4)
    special = node.choice(("tile.inf", "-tile.inf", "tile.inf - tile.inf"))
    planted = f"tile.where({x} == {node.randint(-4, 4)}, {special}, {x})"
    name = node.choice(("max", "min", "argmax", "argmin", "sum"))
    found = node.program.name("v")
    node.program.line(f"{found} = tile.{name}({planted}, axis={place}).astype(f32)")
    return converted(
        Tile(
            f"tile.where(tile.isnan({found}), 5, tile.clip({found}, -999, 999))", axes, "f32", 999
        ),
        dtype,
    )


@rule(1)
def linear_recurrence(node, axes, dtype):
    """A scan over a pair that does not commute."""
    if (place := closed_place(node, axes)) is None:
        return None
    pair = f"({tile(node, axes, 'i32')} | 1, {tile(node, axes, 'i32')})"
    combine = "lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1])"
    text = f"tile.scan({combine}, {pair}, {place}, reverse={node.chance(0.3)})[1]"
    return converted(Tile(text, axes, "i32"), dtype)


@rule(1)
def element_of_a_span(node, axes, dtype):
    pinned = [axis for axis in node.program.spans if axis.pinned and axis not in axes]
    if not pinned or not has_room(axes):
        return None
    place = node.randint(0, len(axes))
    x = tile(node, inserted(axes, place, node.choice(pinned)), dtype)
    return subscripted(x, [":"] * place + [node.choice(("0", "-1"))]), x.bound
