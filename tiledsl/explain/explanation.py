"""What `kernel.explain` returns, and its form as text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from html import escape

from tiledsl.explain import wording
from tiledsl.explain.model import GridReport
from tiledsl.frozen import frozen


@frozen(repr=False)
class Explanation:
    """Print it, or write `html()` to a file."""

    kernel: str
    target: str
    sizes: Mapping[str, int]
    dtypes: Mapping[str, str]
    blocks: Mapping[str, int]
    """Each block's size, by its loop variable."""
    grids: tuple[GridReport, ...]
    workspace: int | None
    """The bytes of scratch arrays, which are all that a call allocates besides its outputs.

    None if their shapes are known only during the call.
    """

    @property
    def seconds(self) -> float | None:
        """The predicted time for one run of each grid, on a target that has a model of time."""
        times = [grid.forecast.seconds for grid in self.grids if grid.forecast]
        return sum(times) if times else None

    @property
    def fallbacks(self) -> list[str]:
        """Each place where something faster could not be used, and why."""
        return [
            f"line {line.number}: {remark.text}: {remark.fallback}"
            for grid in self.grids
            for line in grid.lines
            for remark in line.remarks
            if remark.fallback
        ]

    @property
    def facts(self) -> dict[str, str]:
        facts = {
            "sizes": wording.assigned(self.sizes),
            "arrays": ", ".join(f"{name}: {dtype}" for name, dtype in self.dtypes.items()),
            "blocks": wording.assigned(self.blocks),
            "fallbacks": str(len(self.fallbacks) or "none"),
        }
        if self.workspace != 0:
            facts["workspace"] = wording.size(self.workspace) if self.workspace else "varies"
        if len(self.grids) > 1 and self.seconds is not None:
            facts["predicted"] = wording.duration(self.seconds)
        return facts

    def heading(self, number: int) -> str:
        at = self.grids[number].position
        return f"grid {number + 1} of {len(self.grids)}{f', at line {at.line}' if at else ''}"

    def html(self) -> str:
        """One page that needs no other file, with a roofline, the pipeline and the layouts."""
        from tiledsl.explain.page import page

        return page(self)

    def _repr_html_(self) -> str:
        """A frame keeps the page's styles from the notebook."""
        style = "width: 100%; height: 40em; border: 0"
        return f'<iframe sandbox srcdoc="{escape(self.html())}" style="{style}"></iframe>'

    def __repr__(self) -> str:
        return "\n".join(self._text())

    def _text(self) -> Iterator[str]:
        yield f"{self.kernel} on {self.target}"
        yield from _table(self.facts)
        for number, grid in enumerate(self.grids):
            yield from ("", self.heading(number), *_table(grid.facts))
            yield from [""] * bool(grid.lines)
            for line in grid.lines:
                helper = f"  (in {line.function})" * (line.function != self.kernel)
                yield f"{line.number:5} | {line.source}{helper}"
                for remark in line.remarks:
                    yield f"      |     {remark.text}"
                    if remark.fallback:
                        yield f"      |       fallback: {remark.fallback}"


def _table(facts: Mapping[str, str]) -> Iterator[str]:
    return (f"  {name:14}{value}" for name, value in facts.items())
