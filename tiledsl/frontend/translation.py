"""From a definition to the tile IR."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from tiledsl.errors import Diagnostic, KernelError
from tiledsl.frontend.arguments import constants
from tiledsl.frontend.binding import Binding
from tiledsl.frontend.calls import Inlinable, Inliner, inline
from tiledsl.frontend.definition import Definition
from tiledsl.frontend.frames import RESULT, enclosing
from tiledsl.frontend.indirect import load_in_grids
from tiledsl.frontend.signature import ArrayParameter, ScalarParameter
from tiledsl.ir import ops
from tiledsl.ir.conditions import Condition, equal
from tiledsl.ir.dtypes import i64
from tiledsl.ir.expr import Sym
from tiledsl.ir.sparsity import GROUP
from tiledsl.ir.types import Array, Refinement, Role, Value
from tiledsl.language.context import Refusal, entered
from tiledsl.language.helpers import stated
from tiledsl.language.memory import ArrayRef
from tiledsl.language.quantized import QuantizedRef
from tiledsl.language.symbolic import as_condition
from tiledsl.language.tile import Tile
from tiledsl.language.trace import Trace

if TYPE_CHECKING:
    from tiledsl.capability.target import Target

_SAMPLE_SIZE = 64


class Refused(KernelError):
    """`rest` is the kernel without the statements at fault, if all that it does would happen."""

    rest: ops.Kernel | None = None


def translate(definition: Definition, binding: Binding, target: Target | None) -> ops.Kernel:
    """Raises `KernelError`, with every error that the types show."""
    try:
        return _Translation(definition, binding, target).kernel()
    except KernelError as error:
        found = {(d.code, d.message, d.position): d for d in error.diagnostics}
        real = _whatever_the_constants(list(found.values()), definition, binding, target)
        refused = Refused(replace(d, kernel=definition.name) for d in real)
        if isinstance(error, Refused) and len(real) == len(found):
            refused.rest = error.rest
        raise refused from None


def _whatever_the_constants(
    errors: list[Diagnostic], definition: Definition, binding: Binding, target: Target | None
) -> list[Diagnostic]:
    """A constant that fixes a dim is left symbolic by a check if it has no default.

    No call leaves it so. An error that goes away once it is a number is therefore not one.
    """
    fixing = (p.name for p in definition.signature.constants if isinstance(p.fixes, Sym))
    if not (names := [name for name in fixing if name not in binding.sizes]):
        return errors
    sample = replace(binding, sizes={**binding.sizes, **dict.fromkeys(names, _SAMPLE_SIZE)})
    try:
        _Translation(definition, sample, target).kernel()
    except KernelError as error:
        places = {d.position for d in error.diagnostics}
        errors = [d for d in errors if d.position in places]
    else:
        errors = []
    message = (
        f"`{definition.name}` is checked only when called, since it needs the value of `{names[0]}`"
    )
    advice = f"give `{names[0]}` a default"
    return errors or [Diagnostic("syntax", message, definition.signature.at, "note", help=advice)]


class _Translation:
    def __init__(self, definition: Definition, binding: Binding, target: Target | None) -> None:
        self.definition, self.binding, self.signature = definition, binding, definition.signature
        self.fixed = {Sym(name): size for name, size in binding.sizes.items()}
        self.arrays: list[Array] = []
        self.scalars: list[Value] = []
        self.indirect: dict[Value, Array] = {}
        self.where: list[Condition] = []
        dims = [dim for dim in self.signature.dims if dim not in self.fixed]
        present = [p for p in self.signature.scalars if p.name not in binding.absent]
        integers = [Sym(p.name) for p in present if p.weak and p.dtype is i64]
        self.trace = Trace(dims, integers, self.fixed, binding.dtypes, target, inline)
        self.trace.findings.names.update(self.signature.python.parameters)

    def kernel(self) -> ops.Kernel:
        with entered(self.trace):
            kernel = self._kernel()
        if errors := self.trace.findings.diagnostics:
            refused = Refused(errors)
            refused.rest = kernel if self.trace.coherent else None
            raise refused
        return kernel

    def _kernel(self) -> ops.Kernel:
        definition, signature, trace = self.definition, self.signature, self.trace
        arguments = constants(signature, self.binding, self.fixed)
        arguments |= {p.name: self._array(p) for p in signature.arrays if p.name not in arguments}
        arguments |= {p.name: self._scalar(p) for p in signature.scalars if p.name not in arguments}
        function = Inlinable(definition.source, signature.python, enclosing(definition.fn))
        inliner = Inliner(trace, function.frame(arguments))
        with inliner.at(definition.source.node):
            inliner.state_requirements(definition)
            # A condition on floats is tested at each call, and is of no use to the proofs.
            with trace.scope():
                flags = [f for entry in definition.where for f in inliner.flags(definition, entry)]
            self.where += filter(trace.in_scope, filter(None, map(as_condition, flags)))
            for entry in definition.where if self.binding.standalone else ():
                for flag in inliner.flags(definition, entry):
                    if as_condition(flag) not in self.where:
                        trace.add(ops.Assert(flag.value, f"it needs {stated(entry)}"))
            for condition in self.where:
                trace.assume(condition)
            self._run(inliner)
        findings = trace.findings
        body = ops.Region(tuple(trace.ops))
        where = (c for c in (*self.where, *findings.where) if c.variables or not c.evaluate({}))
        return ops.Kernel(
            definition.name,
            tuple(self.arrays),
            tuple(trace.dims),
            tuple(trace.integers),
            tuple(self.scalars),
            tuple(dict.fromkeys(where)),
            tuple(findings.blocks.values()),
            load_in_grids(body, self.indirect) if self.indirect else body,
            tuple(findings.requires.items()),
            signature.at,
        )

    def _run(self, inliner: Inliner) -> None:
        errors: list[Diagnostic] = []
        try:
            if inliner.run() is not None:
                refusal = Refusal(
                    "syntax", "a kernel returns no value", "write it to an Out argument"
                )
                errors.append(
                    refusal.diagnostic(inliner.frame.assigned_at.get(RESULT, self.signature.at))
                )
        except KernelError as error:
            errors += error.diagnostics
        except RecursionError:
            message = "its expressions, branches and calls nest too deeply"
            errors.append(Diagnostic("syntax", message, self.signature.at, help="split them up"))
        if errors:
            raise KernelError(self.trace.findings.diagnostics + errors)

    def _array(self, parameter: ArrayParameter) -> ArrayRef:
        array = self._declare(parameter.outline)
        parts = [self._declare(p) for p in parameter.parts if p.name not in self.binding.absent]
        if not parameter.quantization:
            return ArrayRef(array)
        return QuantizedRef(array, quantization=parameter.quantization, parts=tuple(parts))

    def _declare(self, parameter: ArrayParameter) -> Array:
        shape = tuple(extent.substitute(self.fixed) for extent in parameter.shape)
        array = Array(
            parameter.name,
            self.binding.dtype(parameter.dtype),
            shape,
            parameter.role,
            parameter.refinement,
            self.binding.aliases.get(parameter.name),
        )
        if parameter.refinement is Refinement.SPARSE_2_4:
            self.where.append(equal(shape[-1] % GROUP, 0))
        self.arrays.append(array)
        return array

    def _scalar(self, parameter: ScalarParameter) -> Tile:
        name, dtype = parameter.name, self.binding.dtype(parameter.dtype)
        if Sym(name) in self.trace.integers:
            return Tile.scalar(Sym(name))
        value = Value(dtype, (), name)
        if name in self.binding.indirect:
            stored = self.binding.indirect_dtypes.get(name, dtype)
            self.indirect[value] = Array(name, stored, (), Role.IN)
            self.arrays.append(self.indirect[value])
        else:
            self.scalars.append(value)
        return Tile.of(value, parameter.weak)
