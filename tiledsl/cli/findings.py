"""What `tiledsl check` says of a kernel, once its reports for several targets are merged."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tiledsl.check import Assessment, Waiver
from tiledsl.errors import Diagnostic, Position
from tiledsl.frozen import frozen


@frozen()
class Summary:
    name: str
    file: str
    diagnostics: tuple[Diagnostic, ...]
    targets: dict[str, bool]
    """Whether each target accepts it. Empty if it could not be checked."""
    requires: str
    unchecked: tuple[Waiver, ...]


def summarize(name: str, file: str, assessments: Sequence[Assessment], chosen: bool) -> Summary:
    """Unless the targets were `chosen`, a misfit with one is an error only if none fits."""
    reports = [each.report for each in assessments]
    shown = [
        d for each in assessments for d in (each.report.diagnostics if chosen else each.faults)
    ]
    shown += [] if chosen else _telling_misfits(assessments)
    waivers = dict.fromkeys(waiver for report in reports for waiver in report.unchecked)
    requires = [report.requires for report in reports if report.ok] or [reports[0].requires]
    return Summary(
        name,
        _relative_file(file),
        tuple(shortened(replace(d, kernel=name)) for d in _merged(shown, len(reports))),
        {each.report.target: each.report.ok for each in assessments if each.checked},
        min(requires, key=len),
        tuple(replace(w, position=w.position and _relative(w.position)) for w in waivers),
    )


def _merged(diagnostics: Sequence[Diagnostic], targets: int) -> Iterator[Diagnostic]:
    """What holds on each of several targets is said once, of no target."""
    copies: dict[str, list[Diagnostic]] = {}
    for diagnostic in diagnostics:
        copies.setdefault(str(diagnostic), []).append(diagnostic)
    for same in copies.values():
        yield from [replace(same[0], target=None)] if len(same) == targets > 1 else same


def _telling_misfits(assessments: Sequence[Assessment]) -> list[Diagnostic]:
    """If no target fits, the errors on one that came closest.

    A target without a backend is asked for no schedule, so it cannot clear a `resource` error.
    """

    def errors(assessment: Assessment) -> list[Diagnostic]:
        return [d for d in assessment.misfits if d.severity == "error"]

    fitting = [each for each in assessments if not errors(each)]
    too_large = [each for each in assessments if any(d.code == "resource" for d in errors(each))]
    if too_large and not any(each.planned for each in fitting):
        return errors(too_large[0])
    return [] if fitting else errors(max(assessments, key=lambda each: each.provided))


def shortened(diagnostic: Diagnostic) -> Diagnostic:
    """With its files named from the working folder, if they are in it."""
    return replace(diagnostic, position=diagnostic.position and _relative(diagnostic.position))


def _relative(position: Position) -> Position:
    caller = position.caller and _relative(position.caller)
    return replace(position, file=_relative_file(position.file), caller=caller)


def _relative_file(file: str) -> str:
    return os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file
