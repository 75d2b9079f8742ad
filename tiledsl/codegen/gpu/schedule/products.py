"""Schedules for grids with products: every likely one is weighed by a model of the core."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_left
from collections.abc import Hashable, Iterator
from dataclasses import field, replace
from functools import lru_cache

from tiledsl.capability import ASYNC_COPY, Home, Target
from tiledsl.codegen.gpu.schedule.choices import GridSchedule
from tiledsl.codegen.gpu.schedule.footprint import Footprint
from tiledsl.codegen.gpu.schedule.setting import Setting
from tiledsl.codegen.gpu.schedule.timing import product_time
from tiledsl.codegen.gpu.schedule.work import Work
from tiledsl.codegen.gpu.shared import rounded_up
from tiledsl.codegen.gpu.staged import UnitDot
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.expr import Sym

_ROWS = (16, 64, 128, 192, 256)
_COLUMNS = (16, 32, 64, 80, 96, 128, 176, 192, 256)
_LONE_COLUMNS = (112, 144, 160, 208, 224, 240)
"""With these too, a lone product's programs can fill their last wave at almost any size."""
_EVEN_COLUMNS = (32, 64, 128, 256)
"""For threads that load a factor themselves, so that each has the same share."""
_SUMMED_BYTES = (64, 128, 256)
_PLAIN_SIZES, _PLAIN_DEPTHS = (4, 16, 32, 64, 128), (4, 8, 16, 32)
_MANY = 512
"""Fewer columns are worth the code of such a size only where it divides them."""
_THIN = 32
"""With so few columns, an iteration's fixed costs count, and longer ones fit."""
_ROUGH_DEPTH = 128
_MOST_BLOCKINGS, _USUAL = 256, 96
"""Of more, the search leaves out the odd sizes, and then those far from the usual one."""
_UNMULTIPLIED = (1, 8, 64)
"""For a loop that no product runs along."""


@frozen()
class Candidate:
    blocks: dict[Sym, int]
    schedule: GridSchedule
    shared_bytes: int
    fits: bool
    seconds: float
    """The predicted time. Spilled registers count heavily."""


def candidates(setting: Setting) -> Iterator[Candidate]:
    has_units, pins = any(isinstance(op, UnitDot) for op in setting.work.dots), setting.pins
    warps = [pins["warps"]] if "warps" in pins else [4, 8, 12] if has_units else [4, 8]
    residents = [pins["resident"]] if "resident" in pins else [1, 2]
    residents += [4] if "resident" not in pins and setting.work.lone_plain_dot else []
    for blocks in _blockings(setting):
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


def _blockings(setting: Setting) -> Iterator[dict[Sym, int]]:
    """Loops that follow one another, and have the same choices, make the same one."""
    loops = {
        step.op.range.size: step.loops
        for step in setting.work.steps
        if isinstance(step.op, ops.Loop) and isinstance(step.op.range, ops.Spans)
    }
    tied: dict[Hashable, tuple[list[Sym], list[int]]] = {}
    for block in setting.free:
        sizes = _sizes(setting, block)
        key = (loops[block.size], *sizes) if block.size in loops else block.size
        tied.setdefault(key, ([], sizes))[0].append(block.size)
    options = [sizes for _, sizes in tied.values()]
    while math.prod(map(len, options)) > _MOST_BLOCKINGS:
        longest = max(options, key=len)
        longest.remove(max(longest, key=lambda n: (n.bit_count(), abs(math.log(n / _USUAL)))))
    for chosen in itertools.product(*options):
        yield {s: n for (symbols, _), n in zip(tied.values(), chosen, strict=True) for s in symbols}


def quickest(setting: Setting) -> Candidate | None:
    """The search takes milliseconds, so sizes that differ by less than any block share one."""
    others = {
        s for over in setting.work.ranges if isinstance(over, ops.Steps) for s in over.stop.symbols
    }
    sizes = {
        symbol: size
        if symbol in others
        else rounded_up(size, 64 if size > 256 else 16 if size > 4 else 4)
        for symbol, size in setting.problem.sizes.items()
    }
    rounded = replace(setting, problem=replace(setting.problem, sizes=sizes))
    return _search(
        _Question(
            repr((sizes, setting.facts, setting.pins, setting.fixed, setting.straddling)),
            setting.work,
            setting.target,
            rounded,
        )
    )


@frozen()
class _Question:
    text: str
    work: Work
    target: Target
    setting: Setting = field(compare=False)


@lru_cache(maxsize=4096)
def _search(question: _Question) -> Candidate | None:
    fitting = (candidate for candidate in candidates(question.setting) if candidate.fits)
    return min(fitting, key=lambda candidate: candidate.seconds, default=None)


def _sizes(setting: Setting, block: ops.Block) -> list[int]:
    work, has_copies = setting.work, setting.target.has(ASYNC_COPY)
    lengths = {
        over.length
        for over in work.ranges
        if isinstance(over, ops.Spans) and over.size == block.size
    }
    in_grid = any(lengths.intersection(over.symbols) for g in work.grids for over in g.ranges)
    found: tuple[int, ...] = (1,) if in_grid else _UNMULTIPLIED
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
                # Threads that fill a buffer themselves meet in no bank only if its rows span all.
                is_wide = Home.SHARED in dot.unit.b_homes or not has_copies
                found = tuple(size // dot.a.dtype.itemsize for size in _SUMMED_BYTES[is_wide:])
                is_thin = (setting.length_of(dot.b.shape[1]) or _THIN + 1) <= _THIN
                found += (2 * found[-1],) * (is_thin and has_copies)
                if dot.unit.precision is ops.Precision.FAST is not dot.precision:
                    # The unit's narrow sums must not grow longer with the schedule.
                    found = (_ROUGH_DEPTH,)
            else:
                found = _ROWS if axis == "rows" else _COLUMNS if has_copies else _EVEN_COLUMNS
                if length := setting.length_of(extent):
                    # One block that covers it all is enough.
                    found = found[: bisect_left(found, length) + 1]
                    if axis == "columns" and has_copies and len(work.dots) == 1:
                        found += tuple(
                            n for n in _LONE_COLUMNS if length > _MANY or length % n == 0
                        )
    return sorted({-(-size // block.multiple_of) * block.multiple_of for size in found})
