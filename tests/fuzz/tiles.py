"""Writes the statements that compute a random tile of given axes and dtype.

A rule takes a node, the axes and the dtype. It gives an expression and the bound of its
magnitude, or None if it does not apply.
"""

from dataclasses import replace

from fuzz.writing import FLOATS, LOADED, Axis, Tile, along, listed, subscripted

INTEGERS = ("i32", "i32", "i32", "i64", "i8", "i16", "u8", "u16", "u32", "u64")
NUMBERS = ("f32",) * 8 + ("bf16", "f16") * 2 + ("f64", *INTEGERS)
CONSTANTS = (1, 2, 3, 4, 6, 8, 16, 32)
MAX_RANK = 3

RULES = []


def rule(weight):
    def register(function):
        RULES.extend([function] * weight)
        return function

    return register


def tile(parent, axes, dtype, limit=None):
    """A variable that holds a random tile. If it is of floats, they are at most `limit`."""
    node, axes = parent.child(), tuple(axes)
    found = load(node, axes, dtype, plain=True) if node.pruned else None
    if not found and node.chance((node.depth - 1) / node.program.depth):
        found = leaf(node, axes, dtype)
    while not found:
        found = node.choice(RULES)(node, axes, dtype)
    made = let(node, Tile(found[0], axes, dtype, found[1]))
    if dtype in FLOATS and made.bound > (limit or FLOATS[dtype]):
        return let(node, folded(made, dtype))
    return made


def let(node, made):
    if not made.text.isidentifier():
        node.program.line(f"{(name := node.program.name('t'))} = {made}")
        made = replace(made, text=name)
        node.program.in_scope.append(made)
    return made


def folded(made, dtype):
    """A small tile that still depends on all of the low bits."""
    whole = f"{made}.astype(i32)" if made.dtype in FLOATS else made
    return Tile(f"(({whole} % 7).astype({dtype}) - 3)", made.axes, dtype, 3)


def converted(made, dtype):
    if dtype in FLOATS and (made.dtype not in FLOATS or made.bound > FLOATS[dtype]):
        made = folded(made, dtype)
    return f"{made}.astype({dtype})", made.bound


def operand(node, axes, dtype, limit=None):
    """As `tile`, but often one that has to be broadcast."""
    kept = [node.chance(0.7) for _ in axes]
    made = tile(node, (axis for axis, keep in zip(axes, kept, strict=True) if keep), dtype, limit)
    if any(kept) and not all(kept):
        made = replace(made, text=subscripted(made, (":" if keep else "None" for keep in kept)))
    return made


def condition(node, axes):
    if axes and node.chance(0.3):
        left, right = (node.randrange(len(axes)) for _ in range(2))
        ours, theirs = (along(axes[i].positions, i, len(axes)) for i in (left, right))
        other = f"{theirs} + {node.randint(-2, 2)}" if left != right else node.randint(0, 20)
        return f"({ours} {node.choice(('<', '>=', '==', '!='))} {other})"
    dtype = node.choice(NUMBERS)
    other = operand(node, axes, dtype) if node.chance(0.4) else node.randint(0, 2)
    return f"({tile(node, axes, dtype)} {node.choice(('<', '<=', '>', '!=', '=='))} {other})"


def closed_axis(node, axes):
    """A new axis whose extent the source fixes."""
    pinned = [axis for axis in node.program.spans if axis.pinned and axis not in axes]
    return node.choice([*pinned, Axis("D"), Axis("D"), Axis(str(node.choice(CONSTANTS)))])


def closed_place(node, axes):
    return node.choice([i for i, axis in enumerate(axes) if not axis.is_free] or [None])


def inserted(axes, place, axis):
    return (*axes[:place], axis, *axes[place:])


def replaced(axes, place, *new):
    return (*axes[:place], *new, *axes[place + 1 :])


def leaf(node, axes, dtype):
    known = [t for t in node.program.in_scope if (t.axes, t.dtype) == (axes, dtype)]
    if known and node.chance(0.5):
        return (again := node.choice(known)).text, again.bound
    if node.chance(0.05):
        return f"tile.full({listed(axis.extent for axis in axes)}, 2, {dtype})", 2
    return load(node, axes, dtype, plain=False)


def input_array(node, dtype, dims):
    fitting = [a for a in node.program.readable if (a.dtype, a.dims) == (dtype, tuple(dims))]
    if fitting and node.chance(0.6):
        return node.choice(fitting)
    node.program.readable.append(node.program.array("In", dtype, dims))
    return node.program.readable[-1]


def load(node, axes, dtype, plain):
    counters = [counter for counter in node.program.counters if not plain and node.chance(0.6)]
    subscripts = [name for name, _ in counters] + [axis.subscript for axis in axes]
    dims = [dim for _, dim in counters] + [axis.dim for axis in axes]
    stored = node.choice(("f8e4m3", "f8e5m2")) if dtype in FLOATS and node.chance(0.04) else dtype
    place = node.randrange(-len(axes), 0) if axes and not plain and node.chance(0.3) else None
    if place and axes[place].span and node.chance(0.7):
        subscripts[place] += f" + {node.choice((-17, -2, -1, 1, 3, 8))}"
        index = listed("slice(None)" if s == ":" else s for s in subscripts)
        if ":" not in subscripts:
            return f"tile.load({input_array(node, dtype, dims).name}, {index}, fill=1)", LOADED
        subscripts[place] = f"{axes[place].span} + {dims[place]}"
        dims[place] = f"2 * {dims[place]}"
    elif place and not axes[place].span:
        subscripts[place], dims[place] = f"{node.randrange(2)}::2", f"2 * {dims[place]}"
    text = subscripted(input_array(node, stored, dims).name, subscripts)
    return text + f".astype({dtype})" * (stored != dtype), LOADED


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
    if len(axes) == MAX_RANK:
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
        case "merge" if len(axes) < MAX_RANK:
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
    if len(axes) == MAX_RANK:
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
    if len(axes) < 2:
        return None
    inner, (operands, result) = closed_axis(node, axes), dot_dtypes(node)
    acc = tile(node, axes, result, 256) if node.chance(0.3) else None
    text, term = product(node, axes, inner, operands, acc)
    bound = 256 + term * node.program.size(inner.dim)
    return converted(let(node, Tile(text, axes, result, bound)), dtype)
