"""Runs every obligation of a kernel."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace

from tiledsl.check.bounds import bounds_finding, needed_guards, unmet_requirements
from tiledsl.check.coverage import coverage, overwritten
from tiledsl.check.determinism import is_deterministic, unordered_effects, without_doubts
from tiledsl.check.judge import Judge
from tiledsl.check.model.reading import Model, read
from tiledsl.check.races import races
from tiledsl.check.solver import Solver
from tiledsl.errors import Diagnostic
from tiledsl.ir import ops
from tiledsl.ir.proofs import Proofs, Waiver
from tiledsl.ir.types import Role


def prove(kernel: ops.Kernel) -> Proofs:
    """Checks a kernel for all sizes, scalars, block sizes and array contents."""
    return _prove(read(kernel, Solver()))


class Prover:
    """Proves the variants of one kernel, most of which pose the very same questions."""

    def __init__(self) -> None:
        self.solver = Solver()
        self._accepted: dict[Hashable, Proofs] = {}

    def prove(self, kernel: ops.Kernel) -> Proofs:
        model = read(kernel, self.solver)
        # What is deterministic, and what an error says, do depend on the dtypes.
        if is_deterministic(kernel):
            return _prove(model)
        outline = model.outline()
        proofs = self._accepted.get(outline) or _prove(model)
        if proofs.ok:
            self._accepted[outline] = proofs
        return proofs


def _prove(model: Model) -> Proofs:
    judge, kernel = Judge(model), model.kernel
    sites = model.sites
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
    # One that a loop makes anew would lose what the loop's earlier turns wrote.
    scratch = (op.array for op in kernel.body.ops if isinstance(op, ops.Scratch))

    waivers: dict[str, Waiver] = {}
    for site in sites:
        if (reason := site.op.access.unchecked) is not None:
            waivers.setdefault(reason, Waiver(reason, site.op.at))
    return Proofs(
        diagnostics=distinct(replace(finding, kernel=kernel.name) for finding in found),
        guards=guards,
        uncovered=tuple(name for name, findings in gaps.items() if findings),
        waivers=tuple(waivers.values()),
        overwritten=tuple(array.name for array in scratch if overwritten(judge, array)),
    )


def distinct(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """In source order, and each once, though a loop was unrolled or several dtypes were checked."""
    first: dict[object, Diagnostic] = {}
    for d in diagnostics:
        # Findings on different arrays or requirements may share the kernel's own line.
        subject = d.message if d.code in ("coverage", "capability") else None
        first.setdefault((d.code, d.severity, d.position, subject), d)

    def place(diagnostic: Diagnostic) -> list[tuple[int, int]]:
        chain = diagnostic.position.chain() if diagnostic.position else ()
        return [(position.line, position.column) for position in chain][::-1]

    return tuple(sorted(first.values(), key=place))
