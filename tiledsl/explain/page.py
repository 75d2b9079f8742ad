"""An explanation as one page of HTML."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, tostring

from tiledsl.explain import figures
from tiledsl.explain.markup import tag
from tiledsl.explain.model import GridReport, Line

if TYPE_CHECKING:
    from tiledsl.explain.explanation import Explanation

_STYLE = """
:root { color-scheme: light dark; --rule: #8884; --quiet: #808896; --warn: #c9620c }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 920px; margin: 2em auto; padding: 0 1em }
h2 { border-top: 1px solid var(--rule); padding-top: 1em }
h2::first-letter, figcaption::first-letter { text-transform: uppercase }
table { border-collapse: collapse }
th, td { text-align: left; vertical-align: top; padding: 2px 16px 2px 0 }
th, .quiet, figcaption { color: var(--quiet); font-weight: normal }
th { white-space: nowrap }
.lines { width: 100% }
.lines tr { border-top: 1px solid var(--rule) }
code { font: 13px ui-monospace, monospace; overflow-wrap: anywhere }
ul { margin: 2px 0 6px; padding-left: 1.4em }
.fallback { color: var(--warn) }
figure { margin: 1em 0 1.5em }
figcaption { margin-bottom: .6em }
svg { max-width: 100%; font-size: 12px }
svg text { fill: currentColor }
svg .cell { fill: #111; font-size: 10px }
svg .strong { font-weight: bold }
svg rect { stroke: #fff8; stroke-width: .5 }
.rule { stroke: var(--rule) }
.roof { fill: none; stroke: #3b78d8; stroke-width: 2.5 }
.point { fill: var(--warn) }
"""


def page(explanation: Explanation) -> str:
    title = f"{explanation.kernel} on {explanation.target}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", _STYLE),
    )
    body = tag("body", tag("h1", title), _facts(explanation.facts))
    for number, grid in enumerate(explanation.grids):
        body.extend([tag("h2", explanation.heading(number)), *_grid(grid, explanation.kernel)])
    return f"<!doctype html>\n{tostring(tag('html', head, body, lang='en'), 'unicode', 'html')}\n"


def _facts(facts: Mapping[str, str]) -> Element:
    rows = (tag("tr", tag("th", name), tag("td", value)) for name, value in facts.items())
    return tag("table", *rows)


def _figure(svg: Element, caption: str) -> Element:
    return tag("figure", tag("figcaption", caption), svg)


def _grid(grid: GridReport, kernel: str) -> Iterator[Element]:
    yield _facts(grid.facts)
    yield tag("h3", "Instructions")
    yield tag("table", *(_line(line, kernel) for line in grid.lines), class_="lines")
    if grid.forecast and grid.forecast.operations and grid.forecast.moved_bytes:
        yield tag("h3", "Roofline")
        yield _figure(figures.roofline(grid.forecast), "The point is a prediction.")
    if grid.timeline:
        yield tag("h3", "Pipeline")
        caption = (
            "A sketch of one program with a short loop, at the table's peak rates. Each colour"
        )
        caption += " is one iteration, and grey is outside the loop. A group is four warps."
        yield _figure(figures.timeline(grid.timeline), caption)
    if grid.pictures:
        yield tag("h3", "Layouts")
        for picture in grid.pictures:
            shape = " x ".join(map(str, picture.shape))
            yield _figure(figures.layout(picture), f"{picture.title}: {shape}")


def _line(line: Line, kernel: str) -> Element:
    remarks = tag("ul")
    for remark in line.remarks:
        reason = [tag("div", f"Fallback: {remark.fallback}", class_="fallback")]
        remarks.append(tag("li", remark.text, *reason * bool(remark.fallback)))
    helper = tag("span", f" in {line.function}" * (line.function != kernel), class_="quiet")
    return tag(
        "tr", tag("th", str(line.number)), tag("td", tag("code", line.source), helper, remarks)
    )
