"""What is said of a grid, apart from how it is shown."""

from __future__ import annotations

import linecache
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from tiledsl.errors import Position
from tiledsl.frozen import frozen
from tiledsl.ir.layout import Layout


@frozen()
class Remark:
    position: Position | None
    text: str
    fallback: str | None = None
    """Why something faster was not used."""
    elementwise: bool = False
    """`text` names one instruction. A line's are listed together."""


@frozen()
class Line:
    number: int
    function: str
    source: str
    remarks: tuple[Remark, ...]


@frozen()
class Forecast:
    seconds: float
    busy: Mapping[str, float]
    """For how many seconds each resource is."""
    operations: float
    moved_bytes: float
    peak: float
    """The most operations that the target does in a second, of the kind that are counted."""
    bandwidth: float

    @property
    def bound(self) -> str:
        return max(self.busy, key=self.busy.__getitem__)


@frozen()
class Span:
    """Some work in a pipeline, in clocks from the start of a program."""

    unit: str
    start: float
    end: float
    step: int | None
    """The iteration of the loop, if it is in one."""
    label: str


@frozen()
class Picture:
    title: str
    shape: tuple[int, ...]
    layout: Layout
    warp_size: int


@frozen()
class GridReport:
    position: Position | None
    facts: Mapping[str, str]
    lines: tuple[Line, ...]
    forecast: Forecast | None = None
    timeline: tuple[Span, ...] = ()
    pictures: tuple[Picture, ...] = ()


def by_line(remarks: Iterable[Remark], otherwise: Position | None) -> tuple[Line, ...]:
    """In the order of the source, with a helper's lines where it is called."""
    found: dict[tuple[int, ...], tuple[Position, dict[Remark, None]]] = {}
    for remark in remarks:
        if at := remark.position or otherwise:
            order = tuple(each.line for each in at.chain())[::-1]
            first, known = found.setdefault(order, (at, {}))
            known[replace(remark, position=first)] = None
    return tuple(
        Line(at.line, at.function, linecache.getline(at.file, at.line).strip(), _merged(known))
        for at, known in map(found.__getitem__, sorted(found))
    )


def _merged(remarks: Collection[Remark]) -> tuple[Remark, ...]:
    plain = [remark for remark in remarks if remark.elementwise]
    listed = [replace(plain[0], text=", ".join(each.text for each in plain))] if plain else []
    return (*(remark for remark in remarks if not remark.elementwise), *listed)
