"""Writes a whole random kernel: its grids, and what their programs store."""

from contextlib import ExitStack

import fuzz.rules  # noqa: F401
from fuzz.tiles import (
    CONSTANTS,
    NUMBERS,
    condition,
    converted,
    has_room,
    inner_span,
    inserted,
    tile,
    variable,
)
from fuzz.writing import FLOATS, LOADED, Axis, Node, Program, Tile, index, subscripted


def generate(recipe):
    program = Program(recipe)
    root = Node(program, "")
    program.nodes[:] = ["layouts", "pins"]
    if root.chance(0.2):
        early = Node(program, "early")
        if not early.pruned:
            grid(early, feeds_another=True)
    grid(Node(program, "main"), feeds_another=False)
    for option, values in (("stages", (1, 2, 3, 4)), ("warps", (4, 8))):
        if root.chance(0.15) and "pins" not in recipe.pruned:
            program.pins[option] = root.choice(values)
    for option, values in (("swapped", (1,)), ("splits", (2, 3))):
        if root.chance(0.3) and "pins" not in recipe.pruned:
            program.pins[option] = root.choice(values)
    program.limit_work()
    return program


def grid(node, feeds_another):
    program, loops = node.program, {}
    program.counters, program.spans = [], []
    with ExitStack() as blocks:
        ragged = not feeds_another and node.chance(0.1)
        if repeated := not feeds_another and node.chance(0.06):
            header = node.choice(("for turn in range(B):", f"if {program.scalar(2)} > B:"))
            blocks.enter_context(program.block(header))
        if ragged:
            offsets = program.array("In", "i32", ["B + 1"], limit="M", refinement="Sorted").name
            blocks.enter_context(program.block("for b in tile.grid(B):"))
        if ragged or node.chance(0.3):
            program.counters.append(("b", "B"))
            loops |= {} if ragged else {"b": "B"}
        for dim in "MN"[: node.choice((1, 1, 1, 2, 2, 2, 0)) or ragged]:
            bounds = f"{offsets}[b], {offsets}[b + 1]" if ragged and dim == "M" else None
            axis, loops[axis.span] = node.span(dim, dim.lower(), bounds)
            program.spans.append(axis)
        loops = loops or {"_": "1"}
        blocks.enter_context(
            program.block(f"for {', '.join(loops)} in tile.grid({', '.join(loops.values())}):")
        )
        if partial := not feeds_another and node.chance(0.08):
            with program.block(f"if {condition(node, ())}:"):
                program.line("continue")
        if feeds_another:
            output = plain_store(node, "Out", LOADED)
        else:
            extra = Node(program, "extra")
            for writer in (node, extra) if node.chance(0.25) and not extra.pruned else (node,):
                store(writer, "InOut" if ragged or partial or repeated else "Out")
    if feeds_another:
        program.readable += [output] * 3


def output_axes(node):
    axes = list(node.program.spans)
    if len(axes) < 2 and node.chance(0.12):
        axes.append(Axis("L"))
    while has_room(axes) and node.chance((0.8, 0.7, 0.1)[len(axes)]):
        axes.append(Axis(node.choice(("D", str(node.choice(CONSTANTS))))))
    return node.sample(axes, len(axes)) if node.chance(0.15) else axes


def target(node, role, dtype, axes):
    """A new array that no other program touches at these subscripts."""
    counters = node.program.counters
    array = node.program.array(role, dtype, [dim for _, dim in counters] + [a.dim for a in axes])
    return array, [name for name, _ in counters] + [axis.subscript for axis in axes]


def plain_store(node, role, limit=None):
    axes, dtype = output_axes(node), node.choice(NUMBERS)
    array, subscripts = target(node, role, dtype, axes)
    node.program.line(f"{subscripted(array.name, subscripts)} = {tile(node, axes, dtype, limit)}")
    return array


def store(node, role):
    if len(node.program.spans) < 2 and node.chance(0.2):
        stores_in_a_loop(node)
        return
    if node.chance(0.65):
        plain_store(node, role)
        return
    program, axes, dtype = node.program, output_axes(node), node.choice(NUMBERS)
    kind = node.choice(("update", "masked", "atomic", "atomic", "scatter"))
    if kind == "atomic":
        atomic(node, axes)
        return
    x = tile(node, axes, dtype, 128)
    if kind == "scatter" and axes and axes[0] in program.spans:
        slots = program.array("In", "i32", [axes[0].dim], limit="K", refinement="Unique")
        array, subscripts = target(
            node, "InOut", dtype, [Axis("K", f"{slots.name}[{axes[0].span}]"), *axes[1:]]
        )
        program.line(f"{subscripted(array.name, subscripts)} = {x}")
        return
    array, subscripts = target(node, "InOut", dtype, axes)
    if kind == "masked":
        program.line(
            f"tile.store({array.name}, {index(subscripts)}, {x}, where={condition(node, axes)})"
        )
    else:
        program.line(f"{subscripted(array.name, subscripts)} += {x}")


def stores_in_a_loop(node):
    """Running sums along a loop, and an update in place."""
    program, dtype = node.program, node.choice(("f32", "f32", "bf16", "i32"))
    rows = program.spans or [Axis("D")]
    carry = variable(node, rows, "i32")
    axis, header = inner_span(node)
    axes = inserted(tuple(rows), place := node.choice((0, 1, 1)), axis)
    array, subscripts = target(node, "InOut", dtype, axes)
    here = subscripted(array.name, subscripts)
    with program.block(header):
        if axis.pinned or "reversed" not in header:
            x = tile(node, axes, "i32")
            spread = subscripted(carry, (":", "None") if place else ("None", ":"))
            sums = Tile(f"({spread} + tile.cumsum({x}, axis={place})).astype(i32)", axes, "i32")
            program.line(f"{here} = {converted(sums, dtype)[0]}")
            program.line(f"{carry} += tile.sum({x}, axis={place}).astype(i32)")
        program.line(f"{here} += {tile(node, axes, dtype, 64)}")


def atomic(node, axes):
    """All programs meet in one array, in which loaded indices may take the place of an axis."""
    program, dtype = node.program, node.choice(("f32", "f32", "f64", "i32", "i64", "u32"))
    kinds = ("add", "add", "max", "min") + (() if dtype in FLOATS else ("and", "or", "xor"))
    x = tile(node, axes, dtype, 128)
    dims, subscripts = [axis.dim for axis in axes], [axis.subscript for axis in axes]
    if axes and node.chance(0.6):
        ids = program.array("In", "i32", dims[:1], limit="V")
        dims[0], subscripts[0] = "V", subscripted(ids.name, subscripts[:1])
    mask = f", where={condition(node, axes)}" if node.chance(0.3) else ""
    array = program.array("InOut", dtype, dims)
    program.line(f"tile.atomic_{node.choice(kinds)}({array.name}, {index(subscripts)}, {x}{mask})")
