"""Everything that can be said of a kernel on a target, without arguments or a device."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

from tiledsl import capability, frontend
from tiledsl.capability import Target
from tiledsl.check.prover import Prover, distinct
from tiledsl.check.refused import Rejection
from tiledsl.check.samples import fixed_elements, sample_problem
from tiledsl.codegen.backend import Backend, Problem
from tiledsl.errors import Diagnostic, KernelError, TargetError
from tiledsl.faults import owning_faults
from tiledsl.forks import cached_property
from tiledsl.frontend import Binding, Definition
from tiledsl.frontend.signature import REQUIRED
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.printer import to_text
from tiledsl.ir.proofs import Proofs, Waiver
from tiledsl.ir.traversal import walk

_COLOURS = {"error": "crimson", "warning": "orange", "note": "grey"}
_ALWAYS_FITS = 256
"""Tiles that can shrink to this many elements fit any target, so no backend need be asked."""


@frozen()
class Report:
    """What the checker says of one kernel on one target."""

    kernel: str
    target: str
    diagnostics: tuple[Diagnostic, ...]
    requires: str = ""
    """The weakest requirement under which it runs as written. Empty if it is portable."""
    unchecked: tuple[Waiver, ...] = ()

    @property
    def ok(self) -> bool:
        return all(diagnostic.severity != "error" for diagnostic in self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join([*map(str, (*self.diagnostics, *self.unchecked)), self._verdict])

    def _repr_html_(self) -> str:
        from html import escape

        findings = [(each, _COLOURS[each.severity]) for each in self.diagnostics]
        blocks = (
            f'<pre style="border-left: 4px solid {colour}; padding-left: 1em">'
            f"{escape(str(finding))}</pre>"
            for finding, colour in (*findings, *((w, _COLOURS["note"]) for w in self.unchecked))
        )
        return f"<p><b>{escape(self._verdict)}</b></p>{''.join(blocks)}"

    @property
    def _verdict(self) -> str:
        return f"{self.kernel} is {'accepted' if self.ok else 'refused'} on {self.target}"


@frozen()
class Assessment:
    """A report, with its diagnostics told apart by whether another target could clear them."""

    report: Report
    faults: tuple[Diagnostic, ...]
    misfits: tuple[Diagnostic, ...]
    checked: bool
    """The kernel has default values for all its constants."""
    provided: bool
    """The target has all that the kernel states that it requires."""
    planned: bool
    """A backend was there to ask for a schedule."""


def report(
    definition: Definition,
    target: Target,
    backend: Backend | None = None,
    pins: Mapping[str, int] | None = None,
) -> Report:
    """Checks each of the default bindings. A backend, if given, is asked for a schedule too."""
    return Checker(definition, pins or {}).assess(target, backend).report


@frozen()
class _Variant:
    kernel: ops.Kernel
    proofs: Proofs

    @cached_property
    def fixed_elements(self) -> int:
        return fixed_elements(self.kernel)

    @cached_property
    def requires(self) -> str:
        try:
            return capability.weakest_requirement(self.kernel)
        except TargetError:
            return ""  # Matching reports the expression that cannot be read.


def _weakest(variants: Iterable[_Variant]) -> str:
    """What a target needs for some choice of dtypes and optional arguments."""
    texts = list(dict.fromkeys(variant.requires for variant in variants))
    if len(texts) > 1 and all(texts):
        return " | ".join(f"({text})" for text in texts)
    return min(texts, default="")


class _Spy:
    """Stands for a target, to learn whether a kernel's meaning depends on it."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.consulted = False

    def __getattr__(self, name: str) -> Any:
        self.consulted = True
        return getattr(self._target, name)


class Checker:
    """Checks one kernel, and does only once the work that its targets share."""

    def __init__(self, definition: Definition, pins: Mapping[str, int]) -> None:
        self._definition, self._pins = definition, pins
        self._prover = Prover()
        self._portable: dict[Binding, _Variant | Rejection] = {}
        self._by_text: dict[str, _Variant] = {}
        self._problems: dict[ops.Kernel, tuple[ops.Kernel, Problem]] = {}

    def assess(self, target: Target, backend: Backend | None) -> Assessment:
        evidence = {**self._definition.evidence, "Pins": self._pins}
        with owning_faults(f"checking {self._definition.name} for {target}", evidence):
            return self._assess(target, backend)

    def _assess(self, target: Target, backend: Backend | None) -> Assessment:
        faults: list[Diagnostic] = []
        misfits: list[Diagnostic] = []
        variants: list[_Variant] = []
        try:
            bindings = self._definition.default_bindings()
            faults += [] if bindings else [self._not_checked()]
        except KernelError as error:
            bindings, faults = [], list(error.diagnostics)
        checked = bool(bindings) or faults[0].severity == "error"
        for binding in bindings:
            variant = self._variant(binding, target)
            if isinstance(variant, Rejection):
                for d in variant.on(target):
                    (misfits if d.code == "capability" else faults).append(d)
                continue
            variants.append(variant)
            faults += variant.proofs.diagnostics
            misfits += (matched := capability.match(variant.kernel, target))
            if backend and variant.proofs.ok and all(d.severity != "error" for d in matched):
                misfits += self._schedule_errors(variant, target, backend)

        name = self._definition.name

        def stamped(found: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
            return distinct(replace(d, kernel=name, target=target.name) for d in found)

        stated = {at for variant in variants for _, at in variant.kernel.requires}
        waivers = tuple(dict.fromkeys(w for variant in variants for w in variant.proofs.waivers))
        return Assessment(
            Report(name, target.name, stamped(faults + misfits), _weakest(variants), waivers),
            stamped(faults),
            stamped(misfits),
            checked,
            provided=stated.isdisjoint(d.position for d in misfits if d.severity == "error"),
            planned=backend is not None,
        )

    def _not_checked(self) -> Diagnostic:
        signature = self._definition.signature
        names = ", ".join(
            c.name for c in signature.constants if c.default is REQUIRED and not c.fixes
        )
        return Diagnostic(
            "syntax",
            f"this kernel is checked only when it is called, since {names} has no default",
            signature.at,
            "note",
            help="give each constant a default",
        )

    def _variant(self, binding: Binding, target: Target) -> _Variant | Rejection:
        if binding in self._portable:
            return self._portable[binding]
        spy = _Spy(target)
        variant: _Variant | Rejection
        try:
            kernel = frontend.translate(self._definition, binding, cast(Target, spy))
        except KernelError as error:
            variant = Rejection(error)
        else:
            text = to_text(kernel) + repr([op.at for op in walk(kernel.body)])
            if text not in self._by_text:
                self._by_text[text] = _Variant(kernel, self._prover.prove(kernel))
            variant = self._by_text[text]
        if not spy.consulted:
            self._portable[binding] = variant
        return variant

    def _schedule_errors(
        self, variant: _Variant, target: Target, backend: Backend
    ) -> tuple[Diagnostic, ...]:
        """Dims that a tile holds whole are the least, so that no error rests on the sample."""
        kernel = variant.kernel
        if not (self._pins or kernel.requires) and variant.fixed_elements <= _ALWAYS_FITS:
            return ()
        try:
            if kernel not in self._problems:
                problem = sample_problem(kernel, 1, {}, self._pins, self._prover.solver)
                self._problems[kernel] = variant.proofs.apply(kernel), problem
            proved, problem = self._problems[kernel]
            backend.plan(proved, target, problem, self._pins)
        except KernelError as error:
            # An instruction that the target has, but its backend lacks, is no fault in the types.
            return tuple(
                replace(d, severity="note") if d.code == "capability" else d
                for d in error.diagnostics
            )
        return ()
