"""The text of a random program, and the arguments that it is called with.

Programs are exact, so that every target must give the same values whatever its schedule. Floats
only hold small whole numbers, and nothing depends on a block size that the source leaves open.
"""

import math
import random
import re
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import DTYPES
from tiledsl.testing.guarded import GuardedArray, Layout

FLOATS = {"f32": 1 << 24, "f64": 1 << 24, "f16": 2048, "bf16": 256}
"""Up to where each holds every whole number."""

LOADED = 4
"""No float in an input is larger."""

MOST_STEPS, MOST_ELEMENTS = 24, 1 << 19
"""These keep the simulator quick."""

SIZES = {
    "B": (1, 2, 3),
    "M": (1, 3, 7, 16, 17, 33, 40, 64, 65, 130),
    "N": (1, 2, 5, 8, 24, 31, 32, 48, 72, 129),
    "K": (1, 4, 9, 16, 33, 64, 80, 136),
    "D": (1, 2, 3, 5, 8, 8, 13, 16, 16, 24, 32, 40, 64),
    "L": (1, 50, 100, 256, 300, 768, 1030),
    "V": (1, 5, 20),
}


@dataclass(frozen=True)
class Axis:
    """One axis of a tile: a span, a whole dim, or a constant number of elements."""

    dim: str
    span: str | None = None
    pinned: bool = False

    @property
    def is_free(self):
        """The schedule decides its extent, so nothing may look along it."""
        return self.span is not None and not self.pinned

    @property
    def constant(self):
        return int(self.dim) if self.dim.isdigit() and not self.span else None

    @property
    def extent(self):
        return self.span or self.dim

    @property
    def subscript(self):
        return self.span or ":"

    @property
    def positions(self):
        return f"{self.span}.index" if self.span else f"tile.arange({self.dim})"


@dataclass(frozen=True)
class Tile:
    text: str
    axes: tuple[Axis, ...]
    dtype: str
    bound: int = 0
    """Of a float tile, the greatest magnitude that it can hold."""

    def __str__(self):
        return self.text


@dataclass(frozen=True)
class Array:
    name: str
    role: str
    dtype: str
    dims: tuple[str, ...]
    limit: str | None = None
    """For an array of indices, the dim that they index."""
    refinement: str | None = None

    def __str__(self):
        dtype = f"tile.{self.refinement}[{self.dtype}]" if self.refinement else self.dtype
        return f"{self.name}: {self.role}[{dtype}, {', '.join(self.dims) or '()'}]"


@dataclass(frozen=True)
class Recipe:
    """Names one program. All but the seed are simplifications that the reducer has made."""

    seed: int
    pruned: frozenset[str] = frozenset()
    """The nodes that are plain loads, or left out."""
    sizes: tuple[tuple[str, int], ...] = ()


@dataclass
class Program:
    recipe: Recipe
    sizes: dict[str, int] = field(default_factory=dict)
    arrays: list[Array] = field(default_factory=list)
    scalars: dict[str, int | float] = field(default_factory=dict)
    pins: dict[str, int] = field(default_factory=dict)
    nodes: list[str] = field(default_factory=list)
    prologue: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)

    in_scope: list[Tile] = field(default_factory=list)
    counters: list[tuple[str, str]] = field(default_factory=list)
    """The integer loop variables of the grid, each with its dim."""
    spans: list[Axis] = field(default_factory=list)
    """Those of the grid."""
    readable: list[Array] = field(default_factory=list)
    blocks: list[tuple[str, int]] = field(default_factory=list)
    """The dim and size of each loop whose block size is fixed."""
    indent: int = 1
    names: int = 0

    def __post_init__(self):
        rng = random.Random(self.recipe.seed)
        self.sizes = {d: rng.choice(s) if rng.random() < 0.98 else 0 for d, s in SIZES.items()}
        self.depth = rng.choice((1, 1.5, 1.5, 2, 2, 2, 3, 4))
        self.sizes.update(self.recipe.sizes)

    def name(self, letter):
        self.names += 1
        return f"{letter}{self.names}"

    def size(self, dim):
        return eval(dim, {}, self.sizes)

    def limit_work(self):
        """Smaller sizes keep the program exact, since its bounds only fall."""
        while self._steps() > MOST_STEPS or self._elements() > MOST_ELEMENTS:
            looped = {dim for dim, _ in self.blocks} if self._steps() > MOST_STEPS else self.dims
            dim = max(sorted(looped), key=lambda dim: (self.sizes[dim] - 1) / max(SIZES[dim]))
            self.sizes[dim] = max(size for size in SIZES[dim] if size < self.sizes[dim])

    def _steps(self):
        return math.prod(math.ceil(self.sizes[dim] / size) for dim, size in self.blocks)

    def _elements(self):
        return math.prod(self.sizes[dim] for dim in self.dims)

    def line(self, text):
        self.lines.append("    " * self.indent + text)

    @contextmanager
    def block(self, header):
        self.line(header)
        self.indent, outer = self.indent + 1, len(self.in_scope)
        yield
        self.indent -= 1
        del self.in_scope[outer:]

    def array(self, role, dtype, dims, **kind):
        self.arrays.append(
            Array(self.name("x" if role == "In" else "y"), role, dtype, tuple(dims), **kind)
        )
        return self.arrays[-1]

    def scalar(self, value):
        self.scalars[name := self.name("s")] = value
        return name

    @property
    def source(self):
        # Every dim has to be solvable from some axis.
        alone = {dim for array in self.arrays for dim in array.dims}
        parameters = [
            *map(str, self.arrays),
            *(f"size_{dim}: In[i8, {dim}]" for dim in self.dims if dim not in alone),
            *(f"{name}: {type(value).__name__}" for name, value in self.scalars.items()),
        ]
        return "\n".join(
            [
                "import tiledsl as tile",
                "from tiledsl import In, InOut, Out, bool_, bf16, f16, f32, f64",
                "from tiledsl import f8e4m3, f8e5m2, i8, i16, i32, i64, u8, u16, u32, u64",
                f'{", ".join(SIZES)} = tile.dims("{" ".join(SIZES)}")',
                "@tile.kernel",
                "def fuzzed(",
                *(f"    {parameter}," for parameter in parameters),
                "):",
                *(f"    {line}" for line in self.prologue),
                *self.lines,
                "",
            ]
        )

    def placed(self):
        """Fresh arrays, the same each time."""
        rng = np.random.default_rng(self.recipe.seed)
        odd = "layouts" not in self.recipe.pruned and rng.random() < 0.3
        arrays = {}
        for array in self.arrays:
            values, layout = self._contents(array, rng), _odd_layout(len(array.dims), rng)
            arrays[array.name] = GuardedArray(
                values, layout if odd else Layout.contiguous(values.ndim)
            )
        return arrays

    def arguments(self, placed):
        alone = {dim for array in self.arrays for dim in array.dims}
        sizes = {f"size_{d}": np.zeros(self.sizes[d], np.int8) for d in self.dims if d not in alone}
        return {name: guarded.array for name, guarded in placed.items()} | sizes | self.scalars

    @property
    def dims(self):
        text = " ".join([*self.prologue, *self.lines, *map(str, self.arrays)])
        return [dim for dim in SIZES if re.search(rf"\b{dim}\b", text)]

    def _contents(self, array, rng):
        shape = tuple(map(self.size, array.dims))
        if array.refinement == "Sorted":
            values = np.sort(rng.integers(0, self.size(array.limit) + 1, shape))
        elif array.refinement == "Unique":
            values = np.maximum(
                rng.permutation(self.size(array.limit) + shape[0]) - shape[0] // 2, -1
            )
            values = values[: shape[0]]
        elif array.limit:
            values = rng.integers(-1, self.size(array.limit) + 2, shape)
        elif array.dtype == "bool_":
            values = rng.integers(0, 2, shape)
        else:
            reach = LOADED if DTYPES[array.dtype].is_float else 50
            values = rng.integers(-reach, reach + 1, shape)
        return convert(np.asarray(values), DTYPES[array.dtype])


def _odd_layout(rank, rng):
    order = rng.permutation(rank) if rng.random() < 0.4 else np.arange(rank)
    steps = rng.choice((1, 1, 1, 1, 2, -1), rank)
    return Layout(
        tuple(order.tolist()),
        tuple(steps.tolist()),
        int(rng.choice((0, 1, 8))),
        int(rng.integers(2)),
    )


class Node(random.Random):
    """One place in the program's tree. Its choices depend only on the seed and on its path."""

    def __init__(self, program, path):
        super().__init__(f"{program.recipe.seed}/{path}")
        self.program, self.path, self._children = program, path, 0
        self.pruned = path in program.recipe.pruned
        program.nodes.append(path)

    @property
    def depth(self):
        return self.path.count(".")

    def child(self):
        self._children += 1
        return Node(self.program, f"{self.path}.{self._children}")

    def chance(self, probability):
        return self.random() < probability

    def span(self, dim, letter, bounds=None, pinned=0.25):
        """A new span along `dim`, and the text of what it loops over."""
        name, size = self.program.name(letter), self.choice((4, 5, 8, 8, 16, 16, 24, 32, 64))
        axis = Axis(dim, name, pinned=self.chance(pinned))
        if self.chance(0.5) and not axis.pinned and "pins" not in self.program.recipe.pruned:
            self.program.pins[name] = size
        if axis.pinned or name in self.program.pins:
            self.program.blocks.append((dim, size))
        return axis, f"tile.blocks({bounds or dim}{f', size={size}' * axis.pinned})"


def listed(items):
    """The text of a tuple."""
    items = list(items)
    return f"({', '.join(map(str, items))}{',' * (len(items) == 1)})"


def subscripted(name, subscripts):
    return f"{name}[{', '.join(subscripts) or '()'}]"


def along(text, axis, rank):
    """A tile of rank 1, placed on one axis of `rank`."""
    return (
        text
        if rank == 1
        else subscripted(text, (":" if i == axis else "None" for i in range(rank)))
    )


def index(subscripts):
    return listed("slice(None)" if subscript == ":" else subscript for subscript in subscripts)
