"""Writes the statements that compute a random tile of given axes and dtype.

A rule takes a node, the axes and the dtype. It gives an expression and the bound of its
magnitude, or None if it does not apply.
"""

from dataclasses import replace

from fuzz.writing import FLOATS, LOADED, Axis, Tile, along, index, listed, subscripted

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
    long = [Axis("L")] * (len(axes) < 2)
    return node.choice([*pinned, *long, Axis("D"), Axis("D"), Axis(str(node.choice(CONSTANTS)))])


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
        if node.chance(0.7):
            array = input_array(node, dtype, dims)
            return f"tile.load({array.name}, {index(subscripts)}, fill=1)", LOADED
        subscripts[place] = f"{axes[place].span} + {dims[place]}"
        dims[place] = f"2 * {dims[place]}"
    elif place and not axes[place].span:
        subscripts[place] = node.choice(("::2", "1::2", "::-2", f"{dims[place]}:"))
        dims[place] = f"2 * {dims[place]}"
    text = subscripted(input_array(node, stored, dims).name, subscripts)
    return text + f".astype({dtype})" * (stored != dtype), LOADED


def variable(node, axes, dtype):
    """One that may be assigned again, so that it is not in scope for other rules."""
    shape = listed(axis.extent for axis in axes)
    first = tile(node, axes, dtype, 4) if node.chance(0.3) else f"tile.zeros({shape}, {dtype})"
    node.program.line(f"{(name := node.program.name('v'))} = {first}")
    return name


def inner_span(node, bounds=None, dim="K", pinned=0.25):
    axis, blocks = node.span(dim, "k", bounds, pinned)
    return axis, f"for {axis.span} in {f'reversed({blocks})' if node.chance(0.15) else blocks}:"


def has_room(axes):
    """Whether a tile with one more axis is still small."""
    return len(axes) < MAX_RANK and Axis("L") not in axes
