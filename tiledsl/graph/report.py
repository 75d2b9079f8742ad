"""What became of a graph: its kernels, the traffic that fusion saves, and what runs elsewhere."""

from __future__ import annotations

import collections
from collections.abc import Iterable
from dataclasses import replace

from tiledsl.capability import Target
from tiledsl.errors import TileError
from tiledsl.frozen import frozen
from tiledsl.graph import memory, workers
from tiledsl.graph.algebra import (
    Constant,
    Gather,
    Graph,
    Index,
    Input,
    Literal,
    Node,
    View,
    deduplicated,
    walk,
)
from tiledsl.graph.costs import Costs
from tiledsl.graph.fusion import fuse
from tiledsl.graph.indexing import product
from tiledsl.graph.layouts import base_of
from tiledsl.graph.sites import Site
from tiledsl.graph.source import Call

_MEGABYTE = 1e6


@frozen()
class FusedKernel:
    """One group of operations, and all the others that are like it."""

    name: str
    source: str
    """`tile.from_source` makes a kernel of it."""
    arguments: str
    """The dtype and shape of each array."""
    launches: int
    bytes_moved: int
    """By one launch, if it touches each element once."""
    error: str | None
    """Why the target cannot run it."""


@frozen()
class Fallback:
    """An operation that runs outside the kernels."""

    operation: str
    reason: str
    count: int = 1


@frozen()
class Report:
    target: str
    kernels: tuple[FusedKernel, ...] = ()
    bytes_unfused: int = 0
    """What would move if each operation but the views were a kernel of its own."""
    buffer_bytes: int = 0
    """The most that intermediate results take at one time."""
    fallbacks: tuple[Fallback, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether every kernel is proved and compiles for the target."""
        return not any(kernel.error for kernel in self.kernels)

    @property
    def launches(self) -> int:
        return sum(kernel.launches for kernel in self.kernels)

    @property
    def bytes_moved(self) -> int:
        return sum(kernel.launches * kernel.bytes_moved for kernel in self.kernels)

    @property
    def bytes_saved(self) -> int:
        return self.bytes_unfused - self.bytes_moved

    def __str__(self) -> str:
        verdict = "runs" if self.ok else "does not run"
        sources = len({kernel.source for kernel in self.kernels})
        lines = [
            f"{verdict} on {self.target}: {self.launches} launches of {sources} kernels",
            f"they move {_shown(self.bytes_moved)}, fusion saves {_shown(self.bytes_saved)}, "
            f"and buffers take {_shown(self.buffer_bytes)}",
        ]
        for kernel in self.kernels:
            size = _shown(kernel.bytes_moved)
            lines.append(f"{kernel.launches:5} x {kernel.name:28} {size:>10}  {kernel.arguments}")
            lines += [f"        {line}" for line in (kernel.error or "").splitlines()]
        lines.append("fallbacks:" if self.fallbacks else "no fallbacks")
        lines += [f"{each.count:5} x {each.operation}: {each.reason}" for each in self.fallbacks]
        return "\n".join(lines)


def _shown(size: int) -> str:
    return f"{size / _MEGABYTE:,.2f} MB"


def report(graph: Graph, target: Target) -> Report:
    fusion, costs = fuse(graph, target), Costs(target, graph.hints)
    calls = {Site.of(call, costs.count, {}): call for call in fusion.calls}
    counts = collections.Counter(Site.of(call, costs.count, {}) for call in fusion.calls)
    errors = {site: _error(site, target) for site in workers.compiled(list(calls), target)}
    kernels = (
        FusedKernel(
            call.name,
            site.source,
            _arguments(site),
            counts[site],
            _moved(call, costs),
            errors[site],
        )
        for site, call in calls.items()
    )
    uses = [[argument.owner for argument in call.arrays.values()] for call in fusion.calls]
    inner = (n for each in uses for n in each if not isinstance(n, Input | Constant))
    sizes = {node: costs.bytes(node) for node in inner if node not in fusion.owners}
    return Report(target.name, tuple(kernels), _unfused(graph, costs), memory.place(uses, sizes)[1])


def combined(target: Target, reports: Iterable[Report], fallbacks: Iterable[Fallback]) -> Report:
    """Of graphs that run one after another."""
    reports = list(reports)
    launches: collections.Counter[FusedKernel] = collections.Counter()
    for kernel in (kernel for each in reports for kernel in each.kernels):
        launches[replace(kernel, launches=1)] += kernel.launches
    return Report(
        target.name,
        tuple(replace(kernel, launches=count) for kernel, count in launches.items()),
        sum(each.bytes_unfused for each in reports),
        max((each.buffer_bytes for each in reports), default=0),
        tuple(replace(each, count=count) for each, count in collections.Counter(fallbacks).items()),
    )


def _error(site: Site, target: Target) -> str | None:
    try:
        site.compile(target)
    except TileError as error:
        return str(error)
    return None


def _arguments(site: Site) -> str:
    shapes = (f"{name}: {array.dtype}{list(array.shape)}" for name, array in site.arrays)
    return ", ".join(shapes)


def _moved(call: Call, costs: Costs) -> int:
    touched: collections.Counter[Node] = collections.Counter()
    for argument in call.arrays.values():
        touched[argument.owner] += min(map(costs.count, (product(argument.shape), call.points)))
    return sum(min(n * owner.dtype.itemsize, costs.bytes(owner)) for owner, n in touched.items())


def _unfused(graph: Graph, costs: Costs) -> int:
    total = 0
    for node in walk(deduplicated(graph).roots):
        if not isinstance(node, Input | Constant | Literal | View):
            read = (each for each in node.operands if not isinstance(each, Literal | Index))
            total += costs.bytes(node)
            total += sum(_read(each, node, costs) for each in set(read))
    return total


def _read(operand: Node, node: Node, costs: Costs) -> int:
    is_table = isinstance(node, Gather) and operand is node.source
    return min(costs.bytes(node if is_table else operand), costs.bytes(base_of(operand)))
