"""Random kernels, as source: correct ways to cover an array, with mistakes sprinkled in."""

import random
import re
from dataclasses import dataclass, field

HEADER = """\
import tiledsl as tile
from tiledsl import In, InOut, Out, Sorted, Unique, f32, i32
M, N = tile.dims("M N")
"""


@dataclass
class Axis:
    """One way to visit each index below `extent` once."""

    extent: str
    loops: list[tuple[str, str]]
    """Variables with their ranges. A later range may use an earlier variable."""
    index: str
    condition: str | None = None
    affine: bool = True
    nested: bool = False


@dataclass
class Program:
    source: str
    affine: bool
    blocks: list[str]
    """The loop variables whose block size is free."""
    scalar: bool
    contents: str | None
    """The type of the elements of `ids`, if the kernel takes it."""
    shapes: dict[str, list[str]] = field(default_factory=dict)
    where: list[str] = field(default_factory=list)


def axes(v, w, d, other):
    blocks, pinned = f"tile.blocks({d})", f"tile.blocks({d}, size=3)"
    paired = f"2 * {v} + {w}"
    return [
        *3 * [Axis(d, [(v, blocks)], v)],
        *2 * [Axis(d, [(v, f"range({d})")], v)],
        Axis(d, [(v, pinned)], v),
        Axis(d, [], ":"),
        Axis(d, [(v, f"reversed({blocks})")], v),
        Axis(d, [(v, f"range({d})")], f"{d} - 1 - {v}"),
        Axis(d, [(v, f"range({d} - 1, -1, -1)")], v),
        Axis(d, [(v, f"tile.blocks(2, {d} + 2)")], f"{v} - 2"),
        Axis(d, [(v, blocks), (w, f"range({v}.start, {v}.stop)")], w, nested=True),
        Axis(d, [(v, pinned), (w, f"tile.blocks({v}.start, {v}.stop)")], w, nested=True),
        Axis(d, [(v, "range(3)"), (w, f"range({v}, {d}, 3)")], w, nested=True),
        Axis(d, [(v, f"range(({d} + 1) // 2)"), (w, "range(2)")], paired, f"{paired} < {d}"),
        Axis(f"2 * {d}", [(v, blocks)], f"{v} * 2"),
        Axis(f"2 * {d}", [(v, f"range({d})")], f"2 * {v} : 2 * {v} + 2"),
        Axis(f"2 * {d}", [(v, f"range({d})"), (w, "range(2)")], paired),
        Axis(f"2 * {d}", [(v, blocks), (w, "range(2)")], f"{v} + {w} * {d}", affine=False),
        Axis(
            f"{d} * {other}",
            [(v, f"range({d})"), (w, f"tile.blocks({other})")],
            f"{w} + {v} * {other}",
            affine=False,
        ),
        Axis(d, [(v, f"range({d})")], f"({v} + 1) % {d}", affine=False),
        Axis(d, [(v, f"range(2 * {d})")], f"{v} // 2", f"{v} % 2 == 0", affine=False),
    ]


def generate(seed):
    return _Generator(random.Random(seed)).program()


class _Generator:
    def __init__(self, rng):
        self.rng = rng
        self.mistakes = rng.choice([0, 0.05, 0.15])
        self.affine = True
        self.blocks = []
        self.scalar = rng.random() < 0.12
        self.contents = rng.choice(15 * [None] + ["i32", "Unique[i32]", "Sorted[i32]"])
        self.lines = []

    def slip(self):
        return self.rng.random() < self.mistakes

    def program(self):
        rng = self.rng
        rank = rng.choice([1, 1, 2])
        chosen = [self.axis(number, "") for number in range(rank)]
        extents = [axis.extent for axis in chosen]
        self.grid(chosen)
        if rng.random() < 0.2:
            self.grid([self.axis(number, "2", extent) for number, extent in enumerate(extents)])
        shapes = {
            "sizes": ["M", "N"],
            "x": [rng.choice(["M", "N", f"{e} + 1"]) if self.slip() else e for e in extents],
            "y": extents,
        } | ({"ids": ["M + 1"]} if self.contents else {})
        where = rng.sample(["M >= 1", "N >= 2", "M <= N", "N % 2 == 0"], rng.choice([0, 0, 1, 2]))
        where += ["0 <= s <= 1"] if self.scalar and rng.random() < 0.5 else []
        roles = {"y": rng.choice(["Out", "Out", "InOut"])}
        parameters = [
            f"{name}: {roles.get(name, 'In')}[{self.contents if name == 'ids' else 'f32'}, "
            f"{', '.join(shape)}]"
            for name, shape in shapes.items()
        ] + ["s: int"] * self.scalar
        head = f"@tile.kernel(where={where})\ndef kernel({', '.join(parameters)}):\n"
        source = HEADER + head + "\n".join(self.lines) + "\n"
        affine = self.affine and not self.contents
        return Program(source, affine, self.blocks, self.scalar, self.contents, shapes, where)

    def axis(self, number, suffix, extent=None):
        v, w, d, other = [("a", "b", "M", "N"), ("c", "d", "N", "M")][number]
        options = axes(v + suffix, w + suffix, d, other)
        axis = self.rng.choice([axis for axis in options if extent in (None, axis.extent)])
        self.affine &= axis.affine
        if self.slip() and axis.loops and not axis.nested:
            wrong = self.rng.choice([other, f"({d} - 1)", f"({d} + 1)", f"({d} // 2 * 2)"])
            axis.loops[0] = axis.loops[0][0], axis.loops[0][1].replace(d, wrong)
        if self.contents and not number and axis.extent == d and self.rng.random() < 0.7:
            segment = f"tile.blocks(ids[{v + suffix}], ids[{v + suffix} + 1])"
            return self.rng.choice(
                [
                    Axis(d, [(v + suffix, "range(M)")], f"ids[{v + suffix}]"),
                    Axis(d, [(v + suffix, "tile.blocks(M)")], f"ids[{v + suffix}]"),
                    Axis(
                        d,
                        [(v + suffix, "range(M)"), (w + suffix, segment)],
                        w + suffix,
                        nested=True,
                    ),
                ]
            )
        return axis

    def grid(self, chosen):
        rng = self.rng
        outer, inner, sequential = [], [], []
        for axis in chosen:
            for place, loop in enumerate(axis.loops):
                if place and axis.nested:
                    (inner if axis.loops[0] in outer and rng.random() < 0.3 else sequential).append(
                        loop
                    )
                else:
                    (outer if rng.random() < 0.7 else sequential).append(loop)
        if rng.random() < 0.2:
            extra = f"k{len(self.lines)}", rng.choice(["range(2)", "range(N)", "range(1, M)"])
            (outer if self.slip() or self.slip() else sequential).append(extra)
        self.scalars = []
        depth = 1
        for loops in [outer or [("_", "range(1)")], *([inner] if inner else [])]:
            names, ranges = (", ".join(column) for column in zip(*loops, strict=True))
            self.emit(depth, f"for {names} in tile.grid({ranges}):", loops)
            depth += 1
        for name, over in sequential:
            self.loop(depth, name, over)
            depth += 1
        for axis in chosen:
            if axis.condition and not self.slip():
                self.emit(depth, f"if {axis.condition}:")
                depth += 1
        for number in range(rng.choice([1, 1, 2, 3])):
            self.statement(depth, chosen, first=not number, leaves=bool(sequential))

    def loop(self, depth, name, over):
        """A loop over `range(n)` may be written with a counter of its own."""
        stop = re.fullmatch(r"range\(([^,]*)\)", over)
        if not stop or self.rng.random() < 0.7:
            self.emit(depth, f"for {name} in {over}:", [(name, over)])
            return
        counter, step = f"{name}_next", self.rng.choice(["2", f"1 + {name}"]) if self.slip() else 1
        self.affine &= name not in str(step)
        header = self.rng.choice([f"while {counter} < {stop[1]}:", f"for {name}_turn in {over}:"])
        self.emit(depth, f"{counter} = 0")
        self.emit(depth, header, [(name, over)])
        self.emit(depth + 1, f"{name} = {counter}")
        self.emit(depth + 1, f"{counter} += {step}")

    def emit(self, depth, line, loops=()):
        self.lines.append("    " * depth + line)
        for name, over in loops:
            if "blocks" in over:
                self.blocks += [name] if "size" not in over else []
                self.scalars += [f"{name}.start", f"{name}.stop", f"{name}.number"]
            else:
                self.scalars.append(name)

    def term(self):
        rng = self.rng
        pool = [*self.scalars, *self.scalars, "M", "N", "1", *["s"] * self.scalar]
        a, b, k = rng.choice(pool), rng.choice(pool), rng.randint(0, 2)
        if rng.random() < 0.15:
            self.affine = False
            return rng.choice(
                [f"({a} {sign} {b})" for sign in ("&", "|", "^")]
                + [f"({a} {sign} {b} % 3)" for sign in ("<<", ">>")]
            )
        return rng.choice(
            [a, a, f"{a} + {k}", f"{a} - {k}", f"{a} + {b}", f"{a} - {b}", f"2 * {a}"]
        )

    def condition(self):
        rng = self.rng
        relation = rng.choice(["<", "<=", "==", "!=", ">"])
        return f"{rng.choice(self.scalars)} {relation} {rng.choice(['0', '1', self.term()])}"

    def subscripts(self, chosen):
        parts = []
        for axis in chosen:
            index = axis.index
            if ":" not in index and self.scalar and self.rng.random() < 0.3:
                index = f"{index} + s"
            if self.slip():
                shifted = [f"{index} + 1", f"{index} - 1"] if ":" not in index else []
                index = self.rng.choice([*shifted, *shifted, self.term(), "0"])
            parts.append(index)
        return ", ".join(parts)

    def statement(self, depth, chosen, first, leaves):
        rng = self.rng

        def at():
            return self.subscripts(chosen)

        store = f"y[{at()}] = tile.sum(x[{at()}])"
        kinds = ["store"] * (8 if first else 1) + ["branch", "either", "update", "read", "guarded"]
        match rng.choice(kinds + ["atomic"] + ["leave"] * leaves):
            case "store":
                self.emit(depth, store)
            case "update":
                self.emit(depth, f"y[{at()}] += 1.0")
            case "read":
                self.emit(depth, f"y[{at()}] = tile.sum(y[{at()}])")
            case "atomic" if ":" not in (index := at()):
                self.emit(depth, f"tile.atomic_add(y, ({index},), 1.0)")
            case "guarded":
                term = self.term()
                test = rng.choice(
                    [f"0 <= {term} < M", f"0 <= {term} < M", f"{term} < M", f"0 <= {term} <= M"]
                )
                self.emit(depth, f"if {test} and N > 0:")
                self.emit(depth + 1, f"y[{at()}] = sizes[{term}, N - 1]")
            case "leave":
                self.emit(depth, f"if {self.condition()}:")
                self.emit(depth + 1, rng.choice(["break", "continue"]))
                self.emit(depth, store)
            case kind:
                self.emit(depth, f"if {self.condition()}:")
                self.emit(depth + 1, store)
                if kind == "either":
                    self.emit(depth, "else:")
                    self.emit(depth + 1, f"y[{at()}] {rng.choice(['=', '+='])} 2.0")
