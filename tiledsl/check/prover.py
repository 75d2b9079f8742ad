"""Runs every obligation of a kernel."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tiledsl.check.bounds import bounds_finding, needed_guards, unmet_requirements
from tiledsl.check.coverage import coverage
from tiledsl.check.determinism import is_deterministic, unordered_effects, without_doubts
from tiledsl.check.judge import Judge
from tiledsl.check.model.reading import read
from tiledsl.check.proofs import Proofs, Waiver
from tiledsl.check.races import races
from tiledsl.check.solver import Solver
from tiledsl.errors import Diagnostic
from tiledsl.ir import ops
from tiledsl.ir.types import Role


def prove(kernel: ops.Kernel, solver: Solver | None = None) -> Proofs:
    """Checks a kernel for all sizes, scalars, block sizes and array contents.

    Variants of one kernel pose mostly the same questions, so they gain by sharing a `solver`.
    """
    judge = Judge(read(kernel, solver or Solver()))
    sites = judge.model.sites
    found = list(unmet_requirements(judge))

    guards = tuple(needed_guards(judge, site) for site in sites)
    found += filter(None, (bounds_finding(judge, s, guards[s.number]) for s in sites))

    clashes = {m: races(judge, m) for m in dict.fromkeys(site.array.memory for site in sites)}
    found += (finding for findings in clashes.values() for finding in findings)
    if is_deterministic(kernel):
        found = [*without_doubts(found), *unordered_effects(judge)]

    raced = {memory for memory, findings in clashes.items() if any(d.witness for d in findings)}
    outs = (array for array in kernel.arrays if array.role is Role.OUT)
    gaps = {out.name: list(coverage(judge, out, out.memory in raced)) for out in outs}
    found += (finding for findings in gaps.values() for finding in findings)

    waivers: dict[str, Waiver] = {}
    for site in sites:
        if (reason := site.op.access.unchecked) is not None:
            waivers.setdefault(reason, Waiver(reason, site.op.at))
    return Proofs(
        diagnostics=distinct(replace(finding, kernel=kernel.name) for finding in found),
        guards=guards,
        uncovered=tuple(name for name, findings in gaps.items() if findings),
        waivers=tuple(waivers.values()),
    )


def distinct(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """In source order, and each once, though a loop was unrolled or several dtypes were checked."""
    first: dict[object, Diagnostic] = {}
    for d in diagnostics:
        first.setdefault((d.code, d.severity, d.position, d.message), d)

    def place(diagnostic: Diagnostic) -> list[tuple[int, int]]:
        chain = diagnostic.position.chain() if diagnostic.position else ()
        return [(position.line, position.column) for position in chain][::-1]

    return tuple(sorted(first.values(), key=place))
