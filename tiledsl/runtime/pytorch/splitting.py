"""Along which dims a call may be cut into shards, given its shapes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tiledsl.capability import Target
from tiledsl.check.shards import NoSplit, Split, find_splits
from tiledsl.frontend import Binding, Definition
from tiledsl.frontend.signature import Signature
from tiledsl.frozen import frozen
from tiledsl.ir.conditions import Condition
from tiledsl.ir.expr import Sym
from tiledsl.runtime.arguments import Forecast
from tiledsl.runtime.dims import variadic_dim
from tiledsl.runtime.preconditions import where_values
from tiledsl.runtime.stages import proved_kernel


@frozen()
class Cut:
    """A split along actual axes. That of a `*X` gives a cut for each axis that it stands for."""

    split: Split
    leading: int
    axes: Mapping[str, int]


class Splitting:
    def __init__(self, definition: Definition, forecast: Forecast, target: Target) -> None:
        self._signature, self._dims = definition.signature, forecast.dims
        sizes = {name: int(size) for name, size in forecast.binding.sizes.items()}
        self._binding: Binding = replace(forecast.binding, sizes=sizes)
        kernel = proved_kernel(definition, self._binding, target)
        self._where: tuple[Condition, ...] = kernel.where
        self._scalars = {scalar.name for scalar in self._signature.scalars} - self._binding.absent
        self.verdicts = [self._vetted(verdict) for verdict in find_splits(kernel)]

    def cuts(self) -> Iterator[Cut]:
        arrays = {array.name: array for array in self._signature.plain_arrays}

        def actual(name: str, axis: int, leading: int) -> int:
            if not arrays[name].variadic:
                return axis
            count = len(self._extents(variadic_dim(arrays[name])))
            return axis + count - 1 if axis else leading

        for split in self.verdicts:
            if isinstance(split, Split):
                for leading in range(len(self._extents(split.dims[0]))):
                    axes = {name: actual(name, axis, leading) for name, axis in split.axes.items()}
                    yield Cut(split, leading, axes)

    def allows(self, cuts: Sequence[tuple[Cut, int]]) -> bool:
        """Whether each shard is a proper call, once each cut in turn has made that many pieces."""
        dims = list(dict.fromkeys(dim for cut, _ in cuts for dim in cut.split.dims))
        lengths = {dim: [[size] for size in self._extents(dim)] for dim in dims}
        for cut, count in cuts:
            for dim in cut.split.dims:
                wholes = lengths[dim][cut.leading]
                if cut.split.grouped and any(size == 0 or size % count != 0 for size in wholes):
                    return False
                lengths[dim][cut.leading] = [n for size in wholes for n in _pieces(size, count)]
        sizes = ([math.prod(each) for each in itertools.product(*lengths[dim])] for dim in dims)
        shards = (dict(zip(dims, each, strict=True)) for each in itertools.product(*sizes))
        # A whole that is no proper call must not pass for one because its shards are.
        return all(self._meets_where(dims, shard) for shard in itertools.chain([{}], shards))

    def __str__(self) -> str:
        return "\n".join(map(_described, self.verdicts))

    def _extents(self, dim: Sym) -> Sequence[int]:
        return self._dims.leading.get(dim, (self._dims.sizes[dim],))

    def _meets_where(self, dims: Iterable[Sym], shard: Mapping[Sym, int]) -> bool:
        sizes = dict.fromkeys(self._signature.dims, 0) | self._dims.sizes | dict(shard)
        names = {dim.name for dim in dims}
        values = where_values(self._binding, {dim.name: size for dim, size in sizes.items()})
        own = (each for each in self._signature.where if each.names & names)
        inherited = (each for each in self._where if _names(each) & names)
        return all(each.holds(values) for each in own) and all(c.evaluate(sizes) for c in inherited)

    def _vetted(self, verdict: Split | NoSplit) -> Split | NoSplit:
        """Refuses a split that the IR allows, but for which no shard could be tested or formed."""
        if isinstance(verdict, NoSplit):
            return verdict
        dim, names = verdict.dims[0], {dim.name for dim in verdict.dims}
        mentions = (*(each.names for each in self._signature.where), *map(_names, self._where))
        if any(each & names and each & self._scalars for each in mentions):
            return NoSplit(dim, "`where` ties it to a run-time scalar")
        if any(each in self._dims.leading for each in verdict.dims) and not (
            len(verdict.dims) == 1 and _only_leads(verdict, self._signature)
        ):
            return NoSplit(dim, "it stands for leading axes, and also for one merged axis")
        return verdict


def _described(verdict: Split | NoSplit) -> str:
    if isinstance(verdict, NoSplit):
        line = f" (line {at.line}, in {at.function})" if (at := verdict.position) else ""
        return f"{verdict.dim} does not split: {verdict.reason}{line}"
    dims = " with ".join(map(str, verdict.dims))
    text = f"{dims} splits{' evenly' * verdict.grouped}: {', '.join(verdict.axes)}"
    return text + (f"; summed: {', '.join(sorted(verdict.summed))}" if verdict.summed else "")


def _names(condition: Condition) -> set[str]:
    return set(map(str, condition.variables))


def _only_leads(split: Split, signature: Signature) -> bool:
    arrays = (array for array in signature.plain_arrays if array.name in split.axes)
    return all(array.variadic and split.axes[array.name] == 0 for array in arrays)


def _pieces(size: int, count: int) -> list[int]:
    """The lengths that `torch.chunk` gives: full ones, a short one, then perhaps empty ones."""
    full = (size + count - 1) // count
    if size % count == 0:
        return [full]
    return [full, size % full or full, max(size - full * (count - 1), 0)]
