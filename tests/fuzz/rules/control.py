"""Rules that need loops, branches or memory."""

from fuzz.tiles import (
    closed_place,
    condition,
    converted,
    folded,
    has_room,
    inner_span,
    inserted,
    let,
    rule,
    tile,
    variable,
)
from fuzz.writing import FLOATS, Tile, along, index, listed, subscripted


@rule(3)
def reduction_in_a_loop(node, axes, dtype):
    """If it is causal, the loop stops with a span of the tile, and masks what lies beyond."""
    if not has_room(axes):
        return None
    place, kind = node.randint(0, len(axes)), node.choice(("f32", "f32", "i64"))
    acc = variable(node, axes, kind)
    outer = (
        node.choice([axis for axis in axes if axis.span] or [None]) if node.chance(0.3) else None
    )
    axis, header = inner_span(node, f"{outer.span}.stop", outer.dim) if outer else inner_span(node)
    wider = inserted(axes, place, axis)
    with node.program.block(header):
        text = x = tile(node, wider, kind, 256)
        if outer:
            ours, theirs = (along(a.positions, wider.index(a), len(wider)) for a in (outer, axis))
            text = f"tile.where({ours} >= {theirs}, {x}, 0)"
        if outer or node.chance(0.6):
            node.program.line(f"{acc} += tile.sum({text}, axis={place})")
        else:
            node.program.line(f"{acc} = tile.maximum({acc}, tile.max({text}, axis={place}))")
    return converted(Tile(acc, axes, kind, 4 + x.bound * node.program.size(axis.dim)), dtype)


@rule(2)
def branch(node, axes, dtype):
    program, name, bounds = node.program, node.program.name("v"), []

    def assign():
        bounds.append((x := tile(node, axes, dtype)).bound)
        program.line(f"{name} = {x}")

    if one_sided := node.chance(0.4):
        assign()
    with program.block(f"if {condition(node, ())}:"):
        assign()
    if not one_sided:
        with program.block("else:"):
            assign()
    return name, max(bounds)


@rule(3)
def counted_loop(node, axes, dtype):
    """Two variables take turns, which tests that loop-carried values change all at once."""
    program = node.program
    first, second, i = variable(node, axes, dtype), variable(node, axes, dtype), program.name("j")
    count = node.choice(("3", "B", program.scalar(node.randrange(4)), None))
    count = count or f"{tile(node, (), 'i32')} % 4"
    if is_while := node.chance(0.3):
        program.line(f"{i} = 0")
    steps = node.choice((count, f"1, {count} + 3, 2", f"{count}, 0, -1"))
    with program.block(f"while {i} < {count}:" if is_while else f"for {i} in range({steps}):"):
        if is_while:
            program.line(f"{i} += 1")
        if node.chance(0.35):
            with program.block(f"if {f'{i} == 2' if node.chance(0.5) else condition(node, ())}:"):
                program.line(node.choice(("break", "continue")))
        following = Tile(f"({first} + {second} + {tile(node, axes, dtype, 64)} + {i})", axes, dtype)
        text = folded(following, dtype) if dtype in FLOATS else following
        program.line(f"{first}, {second} = {second}, {text}")
    return f"{first} - {second}", 8


@rule(3)
def through_memory(node, axes, dtype):
    """Stores a tile and loads it again, in another order where that stays within the program."""
    program = node.program
    if not set(program.spans) <= set(axes):
        return None
    dims = [dim for _, dim in program.counters] + [axis.dim for axis in axes]
    subscripts = [name for name, _ in program.counters] + [axis.subscript for axis in axes]
    scratch, x = program.name("w"), tile(node, axes, dtype, 64)
    program.prologue.append(f"{scratch} = tile.scratch({listed(dims)}, {dtype})")
    stored = subscripted(scratch, subscripts)
    program.line(f"{stored} = {x}")
    if dtype in ("i32", "i64", "f32") and node.chance(0.4):
        kind, more = node.choice(("add", "max", "exchange")), tile(node, axes, dtype, 64)
        old = let(
            node,
            Tile(f"tile.atomic_{kind}({scratch}, {index(subscripts)}, {more})", axes, dtype, 64),
        )
        return f"{old} + {stored}", 3 * 64
    place = closed_place(node, axes)
    if place is not None and not axes[place].span:
        subscripts[place - len(axes)] = f"{axes[place].dim} - 1 - {axes[place].positions}"
    if node.chance(0.5):
        return subscripted(scratch, subscripts), x.bound
    earlier = let(node, Tile(subscripted(scratch, subscripts), axes, dtype, x.bound))
    program.line(f"{stored} += {(more := tile(node, axes, dtype, 64))}")
    return f"{earlier} + {stored}", 2 * x.bound + more.bound
