"""The stages from a kernel's source to its machine code."""

from __future__ import annotations

import base64
import functools
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import asdict, replace

from tiledsl import cache, capability, frontend
from tiledsl.capability import Target
from tiledsl.capability.requirement import demands
from tiledsl.codegen.backend import Backend, Code, Plan, Problem
from tiledsl.codegen.llvm import worker
from tiledsl.errors import ArgumentError, Diagnostic, KernelError, KernelWarning, TargetError
from tiledsl.faults import owning_faults
from tiledsl.forks import cached_property, delays_forks
from tiledsl.frontend import Binding, Definition
from tiledsl.frozen import frozen
from tiledsl.ir import ops, traversal
from tiledsl.ir.expr import Sym
from tiledsl.ir.printer import to_text
from tiledsl.ir.proofs import Proofs
from tiledsl.ir.verifier import verify
from tiledsl.runtime.backends import backend_for
from tiledsl.runtime.dims import variadic_dim
from tiledsl.runtime.findings import Sites
from tiledsl.runtime.instrument import instrument
from tiledsl.runtime.leading_axes import split_leading_axes
from tiledsl.runtime.watch import Watch
from tiledsl.schedule.sizes import shaping_symbols


@frozen(eq=False)
class Specialization:
    """A proved kernel, for one binding and one target, and for all sizes."""

    kernel: ops.Kernel
    target: Target
    backend: Backend
    uncovered: tuple[str, ...]
    """The `Out`s that must start as zeros, if the call allocates them."""
    warnings: tuple[Diagnostic, ...]
    sites: Sites
    watch: Watch
    evidence: Mapping[str, object]
    """What it was made from, for the report of a fault."""

    @cached_property
    def text(self) -> str:
        return to_text(self.kernel)

    @cached_property
    def shaping_integers(self) -> frozenset[Sym]:
        """The `int` arguments that a tile's extent depends on."""
        return frozenset(self.kernel.integers) & shaping_symbols(self.kernel)

    def plan(self, problem: Problem, pins: Mapping[str, int]) -> Plan:
        with self.owning_faults("scheduling", Problem=problem, Pins=dict(pins)):
            return self.backend.plan(self.kernel, self.target, problem, pins)

    def code_key(self, plan: Plan) -> tuple[str, ...]:
        return self.text, plan.key, self.target.fingerprint, worker.LLVM_VERSION

    def compile(self, plan: Plan) -> Code:
        def build() -> dict[str, object]:
            with self.owning_faults("compiling", Schedule=plan.key):
                code = self.backend.compile(plan, self.target)
            return {**asdict(code), "binary": base64.b64encode(code.binary).decode()}

        fields = cache.cached_json("code", self.code_key(plan), build)
        return Code(**{**fields, "binary": base64.b64decode(fields["binary"])})

    def owning_faults(self, doing: str, **more: object) -> AbstractContextManager[None]:
        evidence = {**self.evidence, **more, "IR": self.text}
        return owning_faults(f"{doing} {self.kernel.name} for {self.target}", evidence)


def specialize(
    definition: Definition, binding: Binding, target: Target, checked: bool = False
) -> Specialization:
    """Raises `KernelError` if the kernel is refused. `checked` makes guards report."""
    evidence = {**definition.evidence, "Binding": binding, "Checked": checked}
    with owning_faults(f"checking {definition.name} for {target}", evidence):
        return _specialize(definition, binding, target, checked, evidence)


def _specialize(
    definition: Definition,
    binding: Binding,
    target: Target,
    checked: bool,
    evidence: Mapping[str, object],
) -> Specialization:
    if (backend := backend_for(target)) is None:
        raise TargetError(f"kernels can be checked for {target}, but not yet compiled for it")
    watch = Watch([definition.fn, *binding.constants.values()])
    merged = replace(binding, groups={})
    kernel = _translated(definition, merged, target)
    proofs = _proved(kernel)
    if binding.aliases:
        apart = _proved(frontend.translate(definition, replace(merged, aliases={}), target))
        _refuse_unsafe_aliases(binding, proofs, apart)
    _refuse_errors([*capability.match(kernel, target), *proofs.diagnostics], kernel, target)
    kernel, sites = instrument(proofs.apply(kernel), checked)
    if demands([text for text, _ in kernel.requires], capability.REPRODUCIBLE):
        from tiledsl.numerics.reproducible import make_reproducible

        kernel = make_reproducible(kernel)
    kernel = split_leading_axes(kernel, _leading_parts(definition, binding))
    verify(kernel)
    doubts = tuple(d for d in proofs.diagnostics if d.severity == "warning")
    return Specialization(kernel, target, backend, proofs.uncovered, doubts, sites, watch, evidence)


def proved_kernel(definition: Definition, binding: Binding, target: Target) -> ops.Kernel:
    """The IR with only the guards that can act. Raises `KernelError` if the proofs fail."""
    kernel = frontend.translate(definition, binding, target)
    proofs = _proved(kernel)
    _refuse_errors(proofs.diagnostics, kernel, target)
    return proofs.apply(kernel)


@functools.cache
@delays_forks
def anticipate_compiling() -> None:
    """With no code cached, LLVM is sure to be needed, and can load while tables are parsed."""
    if not cache.holds_any("code"):
        worker.start()


def warn(diagnostic: Diagnostic) -> None:
    """Attributes the warning to the kernel's line, not to whichever call came first."""
    file, line = (at.file, at.line) if (at := diagnostic.position) else ("<kernel>", 0)
    warnings.warn_explicit(str(diagnostic), KernelWarning, file, line)


def _leading_parts(definition: Definition, binding: Binding) -> dict[str, tuple[Sym, ...]]:
    declared = definition.signature.plain_arrays
    arrays = (a for a in declared if a.variadic and a.name not in binding.absent)
    parts = {array.name: binding.group_dims(variadic_dim(array)) for array in arrays}
    return {name: dims for name, dims in parts.items() if len(dims) > 1}


def _translated(definition: Definition, binding: Binding, target: Target) -> ops.Kernel:
    try:
        return frontend.translate(definition, binding, target)
    except KernelError as error:
        from tiledsl.check.refused import Rejection

        raise KernelError(Rejection(error).on(target)) from None


def _proved(kernel: ops.Kernel) -> Proofs:
    def build() -> bytes:
        # Code is all but sure to be missing too, and LLVM can load while the solver runs.
        worker.start()
        from tiledsl import check

        return check.prove(kernel).to_json().encode()

    parts = to_text(kernel), *_wording(kernel)
    return Proofs.from_json(cache.cached_bytes("proofs", parts, build))


def _wording(kernel: ops.Kernel) -> Iterator[str]:
    """What diagnostics quote, but the printed IR leaves out."""
    yield repr((kernel.at, kernel.requires))
    for op in traversal.walk(kernel.body):
        yield repr((op.at, [value.name for value in traversal.results(op)]))


def _refuse_errors(diagnostics: Iterable[Diagnostic], kernel: ops.Kernel, target: Target) -> None:
    if errors := [d for d in diagnostics if d.severity == "error"]:
        raise KernelError(replace(d, kernel=kernel.name, target=target.name) for d in errors)


def _refuse_unsafe_aliases(binding: Binding, aliased: Proofs, apart: Proofs) -> None:
    """A finding that appears only when two arguments are one array is the caller's fault."""
    if not apart.ok:
        return
    findings = (d for d in aliased.diagnostics if d.severity != "note")
    if new := [d for d in findings if d not in apart.diagnostics]:
        pairs = ", and ".join(f"`{b}` and `{a}`" for a, b in binding.aliases.items())
        raise ArgumentError(f"{pairs} are the same array, which is not proved safe:\n{new[0]}")
