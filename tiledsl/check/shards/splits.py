"""Tries each dim of a kernel, and each guess at which arrays are sums of their shards."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tiledsl.check.determinism import is_deterministic
from tiledsl.check.shards.comparison import compare, split_axis
from tiledsl.check.shards.positions import Positions
from tiledsl.check.shards.relations import SUMMABLE, Unsplittable
from tiledsl.errors import Position
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.conditions import equal
from tiledsl.ir.expr import ONE, Sym
from tiledsl.ir.pruning import prune
from tiledsl.ir.traversal import walk
from tiledsl.ir.types import Array, Role

_MOST_GUESSES = 32


@frozen()
class Split:
    """Calls on consecutive stretches of `dims` together give what one call on the whole does.

    Each of those calls must meet the kernel's `where`.
    """

    dims: tuple[Sym, ...]
    """The first divides the others, which are cut in the same proportions."""
    axes: Mapping[str, int]
    """The axis along which each argument that has the dims is cut."""
    summed: frozenset[str]
    """The arguments that are the sum of their shards. Every shard has the rest whole."""
    grouped: bool
    """An axis has several elements for each position, and no shard may be empty."""


@frozen()
class NoSplit:
    dim: Sym
    reason: str
    position: Position | None = None


def find_splits(kernel: ops.Kernel) -> list[Split | NoSplit]:
    """A verdict on each dim that an argument has. The proofs have been applied to `kernel`."""
    kernel = replace(kernel, body=prune(kernel.body))
    present = {dim for array in kernel.arrays for extent in array.shape for dim in extent.symbols}
    verdicts = [_verdict(kernel, dim) for dim in kernel.dims if dim in present]
    split = {dim for verdict in verdicts if isinstance(verdict, Split) for dim in verdict.dims}
    return [each for each in verdicts if isinstance(each, Split) or each.dim not in split]


def _verdict(kernel: ops.Kernel, dim: Sym) -> Split | NoSplit:
    multiples = tuple(other for other in kernel.dims if equal(other % dim, 0) in kernel.where)
    try:
        return _split(kernel, Positions(dim, multiples))
    except Unsplittable as refusal:
        return NoSplit(dim, refusal.reason, refusal.at)


def _split(kernel: ops.Kernel, positions: Positions) -> Split:
    cuts = {array.name: cut for array in kernel.arrays if (cut := split_axis(array, positions))}
    scratch = [op.array for op in walk(kernel.body) if isinstance(op, ops.Scratch)]
    whole = [array for array in (*kernel.arrays, *scratch) if not split_axis(array, positions)]
    # The order in which shards are added up is the collective's own.
    candidates = [] if is_deterministic(kernel) else [a for a in whole if a.dtype in SUMMABLE]
    refusals = []
    for summed in _guesses(candidates):
        try:
            compare(kernel, positions, summed)
        except Unsplittable as refusal:
            refusals.append(refusal)
            continue
        return Split(
            (positions.dim, *positions.multiples),
            {name: axis for name, (axis, _) in cuts.items()},
            frozenset(array.name for array in kernel.arrays if array.name in summed),
            any(unit != ONE for _, unit in cuts.values()),
        )
    raise refusals[0]


def _guesses(candidates: Sequence[Array]) -> Iterator[set[str]]:
    """A result without the dim is most likely a sum over it, and perhaps so is a bias."""
    written = {a.name for a in candidates if a.role in (Role.OUT, Role.INOUT)}
    others = [array.name for array in candidates if array.name not in written]
    if written:
        subsets = (itertools.combinations(others, count) for count in range(len(others) + 1))
        for subset in itertools.islice(itertools.chain(*subsets), _MOST_GUESSES):
            yield written.union(subset)
    yield set()
