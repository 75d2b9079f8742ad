"""The roofline, the timeline and the pictures of layouts, as SVG."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import groupby, product
from xml.etree.ElementTree import Element

from tiledsl.explain import wording
from tiledsl.explain.markup import tag
from tiledsl.explain.model import Forecast, Picture, Span
from tiledsl.ir.layout import Layout

_WIDTH = 900
_CORNER, _CELL = (16, 24), 24
_OVERVIEW, _MOST_RUNS = 288, 64


def _svg(label: str, width: float, height: float, parts: Iterable[Element]) -> Element:
    box = f"0 0 {width:.0f} {height:.0f}"
    return tag("svg", *parts, viewBox=box, width=round(width), role="img", aria_label=label)


def _text(x: float, y: float, words: str, anchor: str = "middle", style: str = "") -> Element:
    return tag("text", words, x=x, y=y, text_anchor=anchor, class_=style)


def _line(x1: float, y1: float, x2: float, y2: float) -> Element:
    return tag("line", x1=x1, y1=y1, x2=x2, y2=y2, class_="rule")


def _colour(number: int | None) -> str:
    """Steps of the golden angle keep neighbours apart."""
    return "#b8bcc4" if number is None else f"hsl({(210 + 137.5 * number) % 360:.0f} 65% 74%)"


def roofline(forecast: Forecast) -> Element:
    left, right, top, bottom = 100, 620, 26, 266
    intensity = forecast.operations / forecast.moved_bytes
    speed, ridge = forecast.operations / forecast.seconds, forecast.peak / forecast.bandwidth
    first, last = (
        math.floor(math.log10(min(intensity, ridge) / 4)),
        math.ceil(math.log10(max(intensity, ridge) * 4)),
    )
    low = math.floor(math.log10(min(speed, forecast.bandwidth * 10.0**first)))
    high = math.ceil(math.log10(forecast.peak * 1.5))

    def x(value: float) -> float:
        return left + (math.log10(value) - first) / (last - first) * (right - left)

    def y(value: float) -> float:
        return bottom - (math.log10(value) - low) / (high - low) * (bottom - top)

    parts = [_text((left + right) / 2, bottom + 38, "operations for each byte of memory traffic")]
    for value in (10.0**power for power in range(first, last + 1)):
        parts += [
            _line(x(value), top, x(value), bottom),
            _text(x(value), bottom + 17, f"{value:g}"),
        ]
    for value in (10.0**power for power in range(low, high + 1)):
        label = _text(left - 8, y(value) + 4, wording.rate(value, "FLOP"), "end")
        parts += [_line(left, y(value), right, y(value)), label]
    roof = (
        (left, y(forecast.bandwidth * 10.0**first)),
        (x(ridge), y(forecast.peak)),
        (right, y(forecast.peak)),
    )
    limits = f"{wording.rate(forecast.bandwidth, 'B')} and {wording.rate(forecast.peak, 'FLOP')}"
    parts += [
        tag("polyline", points=" ".join(f"{a:.1f},{b:.1f}" for a, b in roof), class_="roof"),
        _text(right - 4, y(forecast.peak) - 8, f"the roof: {limits}", "end"),
        tag("circle", cx=x(intensity), cy=y(speed), r=5, class_="point"),
        _text(x(intensity) + 8, y(speed) + 18, wording.rate(speed, "FLOP"), "start", "strong"),
    ]
    return _svg("roofline", right + 60, bottom + 46, parts)


def timeline(spans: Sequence[Span]) -> Element:
    left, row = 140, 28
    units = list(dict.fromkeys(span.unit for span in spans))
    end, bottom = max(span.end for span in spans), row * len(units)
    scale = (_WIDTH - left - 20) / end
    tick = 10 ** math.floor(math.log10(end / 2))
    tick *= 2 if end / tick > 10 else 1
    parts = [_text((left + _WIDTH) / 2, bottom + 36, "clocks from the start of a program")]
    for time in range(0, int(end), tick):
        x = left + time * scale
        parts += [_line(x, 0, x, bottom), _text(x, bottom + 15, str(time))]
    parts += [_text(left - 8, row * i + 18, unit, "end") for i, unit in enumerate(units)]
    for span in spans:
        x, y = left + span.start * scale, row * units.index(span.unit) + 3
        width, tip = (
            (span.end - span.start) * scale,
            tag("title", f"{span.label}, {span.end - span.start:.0f} clocks"),
        )
        parts.append(
            tag(
                "rect",
                tip,
                x=x,
                y=y,
                width=max(width, 1.0),
                height=row - 6,
                fill=_colour(span.step),
            )
        )
        if span.step is not None and width > 11:
            parts.append(_text(x + width / 2, y + 15, str(span.step), style="cell"))
    return _svg("timeline", _WIDTH, bottom + 44, parts)


def holder(layout: Layout, axis: int, place: int) -> int:
    """What a place along one axis adds to the number of the first thread that holds an element."""
    thread, weight = 0, 1
    for digit in layout.digits:
        thread += place // digit.stride % digit.size * weight if digit.axis == axis else 0
        weight *= digit.size
    return thread


def layout(picture: Picture) -> Element:
    """The tile by warps, and its corner by threads. Only its last two long axes are drawn."""
    axes = [-1, *(axis for axis, size in enumerate(picture.shape) if size > 1)][-2:]
    rows, columns = (
        [
            holder(picture.layout, axis, place)
            for place in range(picture.shape[axis] if axis >= 0 else 1)
        ]
        for axis in axes
    )
    warp = picture.warp_size

    def runs(threads: list[int]) -> list[tuple[int, float, float]]:
        lengths = [(number, len(list(run))) for number, run in groupby(t // warp for t in threads)]
        return [
            (n, sum(length for _, length in lengths[:i]), length)
            for i, (n, length) in enumerate(lengths[:_MOST_RUNS])
        ]

    down, across, top = runs(rows), runs(columns), 22
    shown = [each[-1][1] + each[-1][2] for each in (down, across)]
    height = _CELL * min(len(rows), _CORNER[0])
    ys, xs = height / shown[0], _OVERVIEW / shown[1]
    parts = [_text(0, 12, f"{shown[0]} x {shown[1]} elements, by warp", "start")]
    for (a, y, h), (b, x, w) in product(down, across):
        parts.append(
            tag("rect", x=x * xs, y=top + y * ys, width=w * xs, height=h * ys, fill=_colour(a + b))
        )
        if w * xs > 16 and h * ys > 11:
            parts.append(
                _text((x + w / 2) * xs, top + (y + h / 2) * ys + 4, str(a + b), style="cell")
            )
    left = _OVERVIEW + 30
    parts.append(_text(left, 12, "its first corner, by thread", "start"))
    for (i, a), (j, b) in product(enumerate(rows[: _CORNER[0]]), enumerate(columns[: _CORNER[1]])):
        x, y = left + j * _CELL, top + i * _CELL
        parts.append(tag("rect", x=x, y=y, width=_CELL, height=_CELL, fill=_colour(a + b)))
        parts.append(_text(x + _CELL / 2, y + 16, str(a + b), style="cell"))
    return _svg(picture.title, _WIDTH, top + height + 2, parts)
