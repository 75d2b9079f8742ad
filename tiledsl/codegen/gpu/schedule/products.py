"""Schedules for grids with products: every likely one is weighed by a model of the core."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tiledsl.codegen.gpu.schedule.choices import GridSchedule
from tiledsl.codegen.gpu.schedule.footprint import Footprint
from tiledsl.codegen.gpu.schedule.timing import product_time
from tiledsl.codegen.gpu.schedule.work import Setting, Work
from tiledsl.codegen.gpu.staged import UnitDot
from tiledsl.ir import ops
from tiledsl.ir.expr import Sym

_ROWS = (16, 64, 128, 192, 256)
_COLUMNS = (32, 64, 96, 128, 176, 192, 256)
_SUMMED_BYTES = (128, 256)
_PLAIN_SIZES, _PLAIN_DEPTHS = (32, 64, 128), (16,)
_MOST_BLOCKINGS = 256


@dataclass(frozen=True)
class Candidate:
    blocks: dict[Sym, int]
    schedule: GridSchedule
    shared_bytes: int
    fits: bool
    seconds: float
    """The predicted time. Spilled registers count heavily."""


def candidates(setting: Setting) -> Iterator[Candidate]:
    options = {block.size: _sizes(setting.work, block) for block in setting.free}
    has_units, pins = any(isinstance(op, UnitDot) for op in setting.work.dots), setting.pins
    warps = [pins["warps"]] if "warps" in pins else [4, 8, 12] if has_units else [4, 8]
    residents = [pins["resident"]] if "resident" in pins else [1, 2]
    for sizes in itertools.islice(itertools.product(*options.values()), _MOST_BLOCKINGS):
        blocks = dict(zip(options, sizes, strict=True))
        footprint = Footprint(setting, setting.sized(blocks))
        shared_out = [count for count in warps if footprint.divides_among(count)] or warps[:1]
        for count, resident in itertools.product(shared_out, residents):
            fit = footprint.fit(count, resident)
            if not fit.fits:
                yield Candidate(blocks, fit.schedule, fit.shared_bytes, False, float("inf"))
                continue
            prediction = product_time(footprint, fit.schedule)
            schedule = replace(fit.schedule, prediction=prediction)
            yield Candidate(
                blocks, schedule, fit.shared_bytes, True, prediction.seconds * (1 + fit.spilled)
            )


def quickest(setting: Setting) -> Candidate | None:
    return min((c for c in candidates(setting) if c.fits), key=lambda c: c.seconds, default=None)


def _sizes(work: Work, block: ops.Block) -> list[int]:
    lengths = {
        over.length
        for over in work.ranges
        if isinstance(over, ops.Spans) and over.size == block.size
    }
    found: tuple[int, ...] = (1,)
    for axis in ("summed", "columns", "rows"):
        for dot in work.dots:
            extent = {
                "rows": dot.a.shape[-2],
                "summed": dot.a.shape[-1],
                "columns": dot.b.shape[-1],
            }[axis]
            if not extent.symbols & lengths:
                continue
            if not isinstance(dot, UnitDot):
                found = _PLAIN_DEPTHS if axis == "summed" else _PLAIN_SIZES
            elif axis == "summed":
                found = tuple(size // dot.a.dtype.itemsize for size in _SUMMED_BYTES)
            else:
                found = _ROWS if axis == "rows" else _COLUMNS
    return sorted({-(-size // block.multiple_of) * block.multiple_of for size in found})
