"""Draws the results of `python -m benchmarks --json FILE`: python -m benchmarks.chart FILE SVG."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from matplotlib import pyplot

_WIDEST = 2.6


def main(results: str, picture: str) -> None:
    rows = json.loads(Path(results).read_text())["rows"]
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(8, 0.32 * len(rows) + 1.2), layout="constrained")
    places = range(len(rows))
    axes.barh(places, [row["figure"] for row in rows], color="#9ecae1", label="geometric mean")
    ratios = [[min(case["ratio"], _WIDEST) for case in row["cases"]] for row in rows]
    ends = [[end(each) for each in ratios] for end in (min, max)]
    axes.hlines(places, *ends, color="#08519c", label="range of the cases", zorder=3)
    required = [row["must"] for row in rows]
    axes.scatter(required, places, marker="|", s=260, color="#cb181d", label="required", zorder=4)
    axes.axvline(1, color="grey", linewidth=0.6)
    axes.set_yticks(places, [f"{row['row']} {row['title']}" for row in rows])
    axes.set_xlabel(f"the peer's time over ours (cases past {_WIDEST} are drawn there)")
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=3)
    figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
