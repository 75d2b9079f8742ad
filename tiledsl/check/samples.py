"""A call that a kernel accepts, for planning and compiling without example arguments."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tiledsl.check.judge import Judge
from tiledsl.check.model.reading import read
from tiledsl.check.solver import Solver
from tiledsl.codegen.backend import Placement, Problem
from tiledsl.errors import Diagnostic, KernelError
from tiledsl.ir import ops
from tiledsl.ir.conditions import equal
from tiledsl.ir.expr import Sym
from tiledsl.ir.traversal import results, walk
from tiledsl.schedule.sizes import shaping_symbols

_LOOPED, _OTHER = 4096, 8


def sample_problem(
    kernel: ops.Kernel,
    whole: int,
    sizes: Mapping[str, int],
    pins: Mapping[str, int],
    solver: Solver,
) -> Problem:
    """Row-major arrays with the given `sizes`, and other sizes as typical as `where` allows.

    A dim that a tile holds whole is near `whole`. One that is cut into blocks is large enough for
    several of them.
    """
    spans = list(_spans(kernel))
    looped = {symbol for over in spans for symbol in over.high.symbols}
    largest = max(_LOOPED, *pins.values(), *(over.size.constant or 0 for over in spans), 0)
    shaping = shaping_symbols(kernel)

    def typical(symbol: Sym) -> int:
        if symbol in shaping:
            return whole
        return largest if symbol in looped else _OTHER

    judge = Judge(read(replace(kernel, body=ops.Region()), solver))
    root = judge.model.root
    variables = {
        s: v for s in (*kernel.dims, *kernel.integers) if isinstance(v := root.symbols[s], Sym)
    }
    given = [
        equal(v, sizes[symbol.name]) for symbol, v in variables.items() if symbol.name in sizes
    ]
    values = judge.nearest([*given, *root.facts], {v: typical(s) for s, v in variables.items()})
    if values is None:
        chosen = ", ".join(f"{name}={size}" for name, size in sizes.items())
        message = "no sizes were found that meet `where` and the shapes" + (
            chosen and f", given {chosen}"
        )
        raise KernelError([Diagnostic("shape", message, kernel.at, kernel=kernel.name)])
    numbers = {symbol: values[variable] for symbol, variable in variables.items()}
    shapes = {a.name: tuple(extent.evaluate(numbers) for extent in a.shape) for a in kernel.arrays}
    return Problem(
        {s: n for s, n in numbers.items() if s in kernel.dims or s in shaping},
        {name: Placement.fresh(shape) for name, shape in shapes.items()},
        frozenset(scalar.name for scalar in kernel.scalars if scalar.dtype.is_float),
    )


def fixed_elements(kernel: ops.Kernel) -> int:
    """How many elements its largest tile has when every size that is left open is 1."""
    pinned = {over.length: over.size.constant or 1 for over in _spans(kernel)}
    sizes = defaultdict(lambda: 1, pinned)
    operations = list(walk(kernel.body))
    shapes = {value.shape for op in operations for value in results(op)}
    shapes |= {op.access.shape for op in operations if isinstance(op, ops.Store)}
    return max((math.prod(max(e.evaluate(sizes), 1) for e in shape) for shape in shapes), default=0)


def _spans(kernel: ops.Kernel) -> Iterator[ops.Spans]:
    for op in walk(kernel.body):
        if isinstance(op, ops.Grid | ops.Loop):
            ranges = op.ranges if isinstance(op, ops.Grid) else (op.range,)
            yield from (over for over in ranges if isinstance(over, ops.Spans))
