"""The findings of `tiledsl check`, for people, for programs, for code scanning and for GitHub."""

from __future__ import annotations

import json
import textwrap
import typing
import urllib.parse
from collections import Counter
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path

import tiledsl
from tiledsl.cli.findings import Summary
from tiledsl.cli.output import table
from tiledsl.errors import Code, Diagnostic, Position

JSON_FORMAT = 1


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"
    GITHUB = "github"


def _text(diagnostics: Sequence[Diagnostic], kernels: Sequence[Summary]) -> str:
    targets: dict[str, list[str]] = {}
    for diagnostic in diagnostics:
        targets.setdefault(str(diagnostic), []).extend(filter(None, [diagnostic.target]))
    several = any(len(kernel.targets) > 1 for kernel in kernels)
    blocks = [
        text + (f"\n  on {', '.join(dict.fromkeys(names))}" if several and names else "")
        for text, names in targets.items()
    ]
    if waived := [str(waiver) for kernel in kernels for waiver in kernel.unchecked]:
        blocks.append("\n".join(waived))
    return "\n\n".join(
        [*blocks, *([_table(kernels)] if kernels else []), _totals(diagnostics, kernels)]
    )


def _table(kernels: Sequence[Summary]) -> str:
    """Targets that give the same answers share a column."""
    words = {True: "yes", False: "no", None: "?"}
    columns: dict[tuple[str, ...], list[str]] = {}
    for target in dict.fromkeys(target for kernel in kernels for target in kernel.targets):
        columns.setdefault(tuple(words[k.targets.get(target)] for k in kernels), []).append(target)
    headings = [
        textwrap.fill(
            " ".join(names), 72 // len(columns), break_on_hyphens=False, break_long_words=False
        )
        for names in columns.values()
    ]
    rows = (
        (kernel.name, *answers, kernel.requires or "-")
        for kernel, *answers in zip(kernels, *columns, strict=True)
    )
    return table(("kernel", *headings, "requires"), rows)


def _totals(diagnostics: Sequence[Diagnostic], kernels: Sequence[Summary]) -> str:
    def counted(count: int, noun: str) -> str:
        return f"{count} {noun}{'s' * (count != 1)}"

    counts = Counter({str(d): d.severity for d in diagnostics}.values())
    found = (counted(counts[severity], severity) for severity in ("error", "warning", "note"))
    return f"{counted(len(kernels), 'kernel')}: {', '.join(found)}"


def _place(position: Position | None) -> dict[str, object]:
    return {key: position and getattr(position, key) for key in ("file", "line", "column")}


def _callers(diagnostic: Diagnostic) -> list[Position]:
    return list(diagnostic.position.chain())[1:] if diagnostic.position else []


def _json(diagnostics: Sequence[Diagnostic], kernels: Sequence[Summary]) -> str:
    found = [
        {
            **{key: getattr(d, key) for key in ("kernel", "target", "severity", "code")},
            **_place(d.position),
            **{key: getattr(d, key) for key in ("message", "witness", "detail", "help")},
            "callers": [{**_place(caller), "function": caller.function} for caller in _callers(d)],
        }
        for d in diagnostics
    ]
    checked = [
        {
            "name": kernel.name,
            "file": kernel.file,
            "ok": all(d.severity != "error" for d in kernel.diagnostics),
            "requires": kernel.requires,
            "targets": kernel.targets,
            "unchecked": [{"reason": w.reason, **_place(w.position)} for w in kernel.unchecked],
        }
        for kernel in kernels
    ]
    return json.dumps({"format": JSON_FORMAT, "diagnostics": found, "kernels": checked}, indent=2)


def _prose(diagnostic: Diagnostic) -> str:
    """All that a diagnostic says, for a reader who is shown its place in another way."""
    subject = " on ".join(filter(None, (diagnostic.kernel, diagnostic.target)))
    lines = diagnostic.message, diagnostic.detail, diagnostic.help and f"help: {diagnostic.help}"
    return "\n".join(filter(None, (*lines, subject and f"in {subject}")))


def _location(position: Position) -> dict[str, object]:
    path = Path(position.file)
    uri = path.as_uri() if path.is_absolute() else urllib.parse.quote(path.as_posix())
    region = {
        "startLine": position.line,
        "startColumn": position.column,
        "endColumn": position.column + max(position.width, 1),
    }
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}


def _sarif(diagnostics: Sequence[Diagnostic], kernels: Sequence[Summary]) -> str:
    results = [
        {
            "ruleId": d.code,
            "level": d.severity,
            "message": {"text": _prose(d)},
            "locations": [_location(d.position)] if d.position else [],
            "relatedLocations": [
                {"id": number, "message": {"text": f"called from {at.function}"}, **_location(at)}
                for number, at in enumerate(_callers(d))
            ],
        }
        for d in diagnostics
    ]
    rules = [{"id": code} for code in typing.get_args(Code)]
    driver = {"name": "tiledsl", "version": tiledsl.__version__, "rules": rules}
    run = {"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}
    schema = "https://json.schemastore.org/sarif-2.1.0.json"
    return json.dumps({"$schema": schema, "version": "2.1.0", "runs": [run]}, indent=2)


_MESSAGE_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in "%\r\n"}
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | {
    ord(character): f"%{ord(character):02X}" for character in ":,"
}


def _github(diagnostics: Sequence[Diagnostic], kernels: Sequence[Summary]) -> str:
    lines = []
    for d in diagnostics:
        at = d.position
        place = (
            {"file": at.file, "line": at.line, "col": at.column, "endColumn": at.column + at.width}
            if at
            else {}
        )
        properties = ",".join(
            f"{key}={str(value).translate(_PROPERTY_ESCAPES)}"
            for key, value in {**place, "title": f"tiledsl {d.code}"}.items()
        )
        level = "notice" if d.severity == "note" else d.severity
        lines.append(f"::{level} {properties}::{_prose(d).translate(_MESSAGE_ESCAPES)}")
    return "\n".join([*lines, _totals(diagnostics, kernels)])


RENDERERS: dict[Format, Callable[[Sequence[Diagnostic], Sequence[Summary]], str]] = {
    Format.TEXT: _text,
    Format.JSON: _json,
    Format.SARIF: _sarif,
    Format.GITHUB: _github,
}
