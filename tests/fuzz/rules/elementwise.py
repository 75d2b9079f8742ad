"""Rules that work on each element by itself."""

from fuzz.tiles import NUMBERS, condition, converted, input_array, operand, rule, tile
from fuzz.writing import FLOATS, LOADED, Axis, Tile, along, subscripted

PACKINGS = (("u4", "u8", 2), ("i4", "i32", 8), ("i8", "i32", 4), ("u16", "u64", 4))


@rule(5)
def arithmetic(node, axes, dtype):
    form = node.choice(
        ("{} + {}", "{} - {}", "{} * {}", "tile.maximum({}, {})", "tile.minimum({}, {})")
    )
    limit = FLOATS.get(dtype, 0) // 2 if "*" not in form else int(FLOATS.get(dtype, 0) ** 0.5)
    if dtype not in FLOATS and node.chance(0.4):
        form = f"{{}} {node.choice(('//', '%', '&', '|', '^', '<<', '>>'))} {{}}"
    a = tile(node, axes, dtype, limit)
    if node.chance(0.25):
        number = (
            node.randint(0, 4)
            if node.chance(0.6)
            else node.program.scalar(2.0 if dtype in FLOATS else 3)
        )
        b = Tile(str(number), (), dtype, 4)
    else:
        b = operand(node, axes, dtype, limit)
    bound = a.bound * b.bound if "*" in form else a.bound + b.bound
    return form.format(*node.sample((a, b), 2)), bound


@rule(2)
def function(node, axes, dtype):
    if dtype not in FLOATS or node.chance(0.5):
        x = tile(node, axes, dtype)
        return node.choice(("-{}", "tile.abs({})", "tile.sign({})", "tile.clip({}, 0, 3)")).format(
            x
        ), max(x.bound, 3)
    # At whole arguments up to 4, none of these comes near a tie.
    name = node.choice(("tanh", "sigmoid", "erf", "sin", "cos", "exp2", "exp"))
    x = tile(node, axes, "f32", LOADED)
    return (
        f"tile.round(tile.{name}({x}) * {1.25 if name == 'exp2' else 3} + 0.0625).astype({dtype})",
        164,
    )


@rule(2)
def select(node, axes, dtype):
    test, a, b = condition(node, axes), tile(node, axes, dtype), operand(node, axes, dtype)
    return f"tile.where({test}, {a}, {b})", max(a.bound, b.bound)


@rule(2)
def cast(node, axes, dtype):
    if node.chance(0.2):
        both = f"{condition(node, axes)} {node.choice('&|^')} ({tile(node, axes, dtype)} > 0)"
        return f"({both}).astype({dtype})", 1
    return converted(tile(node, axes, node.choice(NUMBERS)), dtype)


@rule(1)
def positions(node, axes, dtype):
    if not axes:
        return None
    terms = [
        f"{along(a.positions, i, len(axes))} * {node.randint(1, 5)}" for i, a in enumerate(axes)
    ]
    terms += [name for name, _ in node.program.counters]
    return converted(Tile(f"({' + '.join(terms)})", axes, "i64"), dtype)


@rule(1)
def random_numbers(node, axes, dtype):
    return converted(
        Tile(f"(tile.rand(7, {tile(node, axes, 'u16')}) * 64).astype(i32)", axes, "i32"), dtype
    )


@rule(1)
def loaded_mask(node, axes, dtype):
    mask = subscripted(
        input_array(node, "bool_", [a.dim for a in axes]).name, (a.subscript for a in axes)
    )
    x = tile(node, axes, dtype)
    return f"tile.where({node.choice(('', '~'))}{mask}, {x}, 1)", max(x.bound, 1)


@rule(2)
def reinterpretation(node, axes, dtype):
    """Packs or unpacks the last axis."""
    if not axes or not axes[-1].constant:
        return None
    count, (narrow, wide, ratio) = axes[-1].constant, node.choice(PACKINGS)
    if count % ratio == 0 and node.chance(0.6):
        packed = tile(node, (*axes[:-1], Axis(str(count // ratio))), wide)
        text = f"({packed} * 37).view(tile.{narrow})"
    elif count * ratio <= 32:
        codes = tile(node, (*axes[:-1], Axis(str(count * ratio))), "i8")
        text = f"{codes}.astype(tile.{narrow}).view({wide})"
    else:
        return None
    return converted(Tile(f"{text}.astype(i32)", axes, "i32"), dtype)
