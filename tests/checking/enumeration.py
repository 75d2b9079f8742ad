"""Runs a generated kernel as plain Python on arrays that only record who touches what."""

import ast
import itertools
import random
import sys
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Span:
    start: int
    stop: int
    number: int

    def __add__(self, shift):
        return Span(self.start + shift, self.stop + shift, self.number)

    def __sub__(self, shift):
        return self + -shift

    def __mul__(self, scale):
        return Span(self.start * scale, self.stop * scale, self.number)


class Recorder:
    """Stands in for the `tile` module. Each fault is its code, then where it happened."""

    def __init__(self, sizes):
        self.sizes = sizes
        self.faults = set()
        self.programs = ()
        self.touches = {}
        self.written = {}
        self.launch = 0

    def blocks(self, *ends, size=None, name=None):
        low, high = ends if len(ends) == 2 else (0, *ends)
        size = size or self.sizes[f"{name}.size"]
        return [Span(s, min(s + size, high), n) for n, s in enumerate(range(low, high, size))]

    def grid(self, *axes):
        outer = self.programs
        if not outer:
            self.launch += 1
            self.touches = {}
        for point in itertools.product(*axes):
            self.programs = (*outer, point)
            yield point if len(point) > 1 else point[0]
        self.programs = outer

    def sum(self, value):
        return value

    def atomic_add(self, array, index, value):
        array.touch(index, "atomic")

    def touch(self, element, kind, line):
        others = self.touches.setdefault(element, set())
        if any(p != self.programs and (k != kind or k == "store") for p, k in others):
            self.faults.add(("race",))
        others.add((self.programs, kind))
        writers = self.written.setdefault(element, set())
        if kind != "store" and not any(n < self.launch or p == self.programs for n, p in writers):
            self.faults.add(("early read", line))
        if kind != "load":
            writers.add((self.launch, self.programs))


class Array:
    def __init__(self, recorder, name, shape, contents=None, fill=0):
        self.recorder, self.name, self.shape = recorder, name, shape
        self.contents, self.fill = contents, fill

    def touch(self, index, kind):
        line = sys._getframe(2).f_lineno
        index = index if isinstance(index, tuple) else (index,)
        axes = [_positions(part, extent) for part, extent in zip(index, self.shape, strict=True)]
        for element in itertools.product(*axes):
            outside = [a for a, i in enumerate(element) if not 0 <= i < self.shape[a]]
            self.recorder.faults.update(("bounds", line, self.name, axis) for axis in outside)
            if self.name == "y" and not outside:
                self.recorder.touch(element, kind, line)
        return axes[0]

    def __getitem__(self, index):
        places = self.touch(index, "load")
        if self.contents is None:
            return 0.0
        values = [self.contents[i] if 0 <= i < self.shape[0] else self.fill for i in places]
        return np.array(values, np.int64) if isinstance(index, Span) else values[0]

    def __setitem__(self, index, value):
        self.touch(index, "store")


def _positions(part, extent):
    if isinstance(part, Span | slice):
        return range(extent) if part.start is None else range(part.start, part.stop)
    return part.tolist() if isinstance(part, np.ndarray) else [part]


class Enumerator:
    def __init__(self, program):
        self.program = program
        function = ast.parse(program.source).body[-1]
        for loop in (node for node in ast.walk(function) if isinstance(node, ast.For)):
            is_grid = ast.unparse(loop.iter).startswith("tile.grid")
            names = getattr(loop.target, "elts", [loop.target])
            for name, over in zip(names, loop.iter.args if is_grid else [loop.iter], strict=True):
                for call in ast.walk(over):
                    if isinstance(call, ast.Call) and ast.unparse(call.func) == "tile.blocks":
                        call.keywords.append(ast.keyword("name", ast.Constant(name.id)))
        self._body = compile(ast.fix_missing_locations(ast.Module(function.body, [])), "", "exec")
        self._where = compile(" and ".join(["True", *program.where]), "", "eval")
        shapes = (f"{name!r}: ({', '.join(shape)},)" for name, shape in program.shapes.items())
        self._shapes = compile(f"{{{', '.join(shapes)}}}", "", "eval")
        self._rng = random.Random(0)

    def calls(self):
        """Every small choice of dims, scalars and block sizes that `where` allows."""
        choices = {"M": range(5), "N": range(5), "s": range(-1, 3) if self.program.scalar else [0]}
        sizes = (1, 2, 3) if len(self.program.blocks) <= 2 else (1, 2)
        choices |= {f"{name}.size": sizes for name in self.program.blocks}
        calls = (dict(zip(choices, c, strict=True)) for c in itertools.product(*choices.values()))
        return filter(self.allows, calls)

    def allows(self, call):
        return eval(self._where, {}, call)

    def faults(self, call):
        """What goes wrong in one call, with random contents that keep their promise."""
        recorder = Recorder(call)
        shapes = eval(self._shapes, {}, call)
        arrays = {name: Array(recorder, name, shape) for name, shape in shapes.items()}
        if self.program.contents:
            arrays["ids"].contents = self._ids(*shapes["ids"])
            arrays["ids"].fill = -("Unique" in self.program.contents)
        # NumPy's integers divide by zero as kernels do.
        dims = {} if self.program.affine else {name: np.int64(call[name]) for name in "MN"}
        with np.errstate(divide="ignore"):
            exec(self._body, {"tile": recorder, **call, **dims, **arrays})
        if " y: InOut" in self.program.source:
            return {fault for fault in recorder.faults if fault[0] != "early read"}
        elements = itertools.product(*map(range, shapes["y"]))
        return recorder.faults | {("unwritten", e) for e in elements if not recorder.written.get(e)}

    def _ids(self, count):
        if "Unique" in self.program.contents:
            return self._rng.sample([-1, -1, *range(count + 1)], count)
        values = self._rng.choices(range(-1, count + 1), k=count)
        return sorted(values) if "Sorted" in self.program.contents else values
