"""Rules that multiply matrices."""

from fuzz.tiles import closed_axis, converted, folded, inner_span, let, rule, tile, variable
from fuzz.writing import Axis, Tile


def is_matrix(axes):
    return len(axes) >= 2 and Axis("L") not in axes


def product(node, axes, inner, dtype, acc):
    """The text of a `dot` over `inner`, and the bound of one term."""
    *batch, rows, columns = axes
    a, b = (
        tile(node, (*batch, rows, inner), dtype, 16),
        tile(node, (*batch, inner, columns), dtype, 16),
    )
    if acc is None:
        return f"({a} @ {b})", a.bound * b.bound
    return node.choice(
        (f"tile.dot({a}, {b}, {acc})", f"{acc} + tile.dot({a}, {b})")
    ), a.bound * b.bound


def dot_dtypes(node):
    operands = node.choice(("bf16", "bf16", "f16", "f16", "f32", "f32", "i8", "f64"))
    return operands, {"i8": "i32", "f64": "f64"}.get(operands, "f32")


@rule(4)
def dot(node, axes, dtype):
    if not is_matrix(axes):
        return None
    inner, (operands, result) = closed_axis(node, axes), dot_dtypes(node)
    acc = tile(node, axes, result, 256) if node.chance(0.3) else None
    text, term = product(node, axes, inner, operands, acc)
    bound = 256 + term * node.program.size(inner.dim)
    return converted(let(node, Tile(text, axes, result, bound)), dtype)


@rule(5)
def dot_in_a_loop(node, axes, dtype):
    if not is_matrix(axes):
        return None
    operands, result = dot_dtypes(node)
    acc, (axis, header) = variable(node, axes, result), inner_span(node)
    with node.program.block(header):
        text, term = product(node, axes, axis, operands, acc)
        node.program.line(f"{acc} = {text}")
    return converted(Tile(acc, axes, result, 4 + term * node.program.size("K")), dtype)


@rule(4)
def busy_loop_of_dots(node, axes, dtype):
    """As in attention and gated layers: more happens in the loop than one `dot`."""
    if len(axes) != 2 or not is_matrix(axes):
        return None
    program, (rows, columns), narrow = node.program, axes, node.choice(("bf16", "f16"))
    acc, other = variable(node, axes, "f32"), variable(node, axes, "f32")
    queries = tile(node, (rows, depth := Axis(node.choice(("D", "16", "64")))), narrow, 4)
    inner, header = inner_span(node, pinned=0.7)
    with program.block(header):
        if inner.pinned and node.chance(0.2):
            with program.block(f"if {inner.span}.number == {node.randrange(3)}:"):
                program.line(node.choice(("break", "continue")))
        if node.chance(0.6):
            scores = Tile(
                f"tile.dot({queries}, {tile(node, (inner, depth), narrow, 4)}.T)",
                (rows, inner),
                "f32",
            )
            left = let(node, folded(scores, narrow))
        else:
            left = tile(node, (rows, inner), narrow, 4)
        if inner.pinned and node.chance(0.6):
            peak = f"tile.max({left}.astype(f32), axis=1, keepdims=True)"
            program.line(f"{acc} = {acc} * tile.where({peak} > 2, 1.0, -1.0)")
        program.line(f"{acc} = tile.dot({left}, {tile(node, (inner, columns), narrow, 4)}, {acc})")
        match node.choice(("second", "sums", "reads", None)):
            case "second":
                program.line(f"{other} += {left} @ {tile(node, (columns, inner), narrow, 4)}.T")
            case "sums":
                program.line(f"{other} += tile.sum({left}, axis=1, keepdims=True)")
            case "reads" if inner.pinned:
                program.line(f"{other} = tile.maximum({other}, {acc})")
    return converted(Tile(f"({acc} + {other})", axes, "f32", 8 + 32 * program.size("K")), dtype)


@rule(1)
def matrix_power(node, axes, dtype):
    """A loop-carried tile is an operand."""
    if len(axes) != 2 or not is_matrix(axes) or axes[1].span:
        return None
    narrow = node.choice(("bf16", "f16", "f32"))
    node.program.line(f"{(state := node.program.name('v'))} = {tile(node, axes, narrow, 4)}")
    with node.program.block(f"for {node.program.name('j')} in range(B):"):
        step = f"tile.dot({state}, {tile(node, (axes[1], axes[1]), narrow, 4)})"
        node.program.line(f"{state} = {folded(Tile(step, axes, 'f32'), narrow)}")
    return converted(Tile(state, axes, narrow, 4), dtype)
