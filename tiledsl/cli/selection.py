"""The options by which a command picks one kernel, its target, its sizes and its schedule."""

from __future__ import annotations

from typing import Annotated

import typer

from tiledsl.capability import Target, load_target
from tiledsl.check.samples import sample_problem
from tiledsl.check.solver import Solver
from tiledsl.cli.discovery import discover
from tiledsl.cli.options import assignments
from tiledsl.codegen.backend import Plan, Problem
from tiledsl.errors import ArgumentError, KernelError
from tiledsl.frontend import Binding, Definition
from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import i64
from tiledsl.ir.expr import Sym
from tiledsl.runtime.kernel import Kernel
from tiledsl.runtime.stages import Specialization, specialize

_WHOLE_DIM = 64

Source = Annotated[str, typer.Argument(help="A file or module, which is imported.")]
Name = Annotated[str | None, typer.Argument(help="The kernel, if there are several.")]
TargetName = Annotated[str, typer.Option("--target", "-t", help="A name, or a table's path.")]
Choices = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        help="A dim, type variable, constant or optional argument: M=512, T=bf16, bias=True.",
    ),
]
Pins = Annotated[
    list[str] | None, typer.Option("--schedule", help="A choice to pin: m=128, stages=4.")
]


@frozen()
class Selection:
    definition: Definition
    binding: Binding
    target: Target
    sizes: dict[str, int]
    pins: dict[str, int]

    def sampled(self) -> tuple[Specialization, Problem]:
        special = specialize(self.definition, self.binding, self.target)
        return special, sample_problem(special.kernel, _WHOLE_DIM, self.sizes, self.pins, Solver())

    def planned(self) -> tuple[Specialization, Problem, Plan]:
        special, problem = self.sampled()
        return special, problem, special.plan(problem, self.pins)


def select(
    source: str, name: str | None, target: str, choices: list[str] | None, pins: list[str] | None
) -> Selection:
    chip, values = load_target(target), assignments(choices or (), "--set")
    pinned = {k: _integer(k, v) for k, v in assignments(pins or (), "--schedule").items()}
    kernel = _kernel(source, name).schedule(**pinned)
    signature = kernel.definition.signature
    fixed = {constant.name for constant in signature.constants}
    sized = {dim.name for dim in signature.dims} - fixed
    sized |= {
        scalar.name for scalar in signature.scalars if scalar.dtype is i64 and not scalar.optional
    }
    sizes = {name: _integer(name, value) for name, value in values.items() if name in sized}
    binding = _binding(kernel.definition, {k: v for k, v in values.items() if k not in sizes})
    return Selection(kernel.definition, binding, chip, sizes, kernel._pins)


def _kernel(source: str, name: str | None) -> Kernel:
    found = discover([source])
    if found.failures:
        raise KernelError(found.failures)
    matches = [kernel for known, kernel in found.kernels if name in (None, known)]
    if len(matches) != 1:
        names = ", ".join(known for known, _ in found.kernels) or "none"
        raise typer.BadParameter(f"name exactly one kernel of {source}, which has {names}")
    return matches[0]


def _binding(definition: Definition, choices: dict[str, object]) -> Binding:
    """What is not chosen takes its default, or its first dtype, or is absent."""
    signature = definition.signature
    allowed: dict[str, tuple[object, ...] | None] = {c.name: None for c in signature.constants}
    allowed |= {array.name: (True, False) for array in signature.arrays if array.optional}
    allowed |= {scalar.name: (True, False) for scalar in signature.scalars if scalar.optional}
    allowed |= {variable.name: variable.choices for variable in signature.type_variables}
    for name, value in choices.items():
        if name not in allowed:
            names = ", ".join(dict.fromkeys([*allowed, *map(str, signature.dims)])) or "nothing"
            raise ArgumentError(f"{name}={value!r} cannot be set; {definition.name} has {names}")
        if Sym(name) in signature.dims:
            _integer(name, value)
        if (options := allowed[name]) and value not in options:
            raise ArgumentError(f"{name} is one of {', '.join(map(str, options))}, not {value!r}")
    bindings = definition.default_bindings(**choices)
    if not bindings:
        raise ArgumentError("give each constant that has no default a value, with --set")
    return bindings[0]


def _integer(name: str, value: object) -> int:
    if type(value) is not int:
        raise ArgumentError(f"{name} must be an integer, not {value!r}")
    return value
