"""`tiledsl compile`: prints one stage of a kernel's compilation, without example arguments."""

from __future__ import annotations

import pprint
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from tiledsl import capability, check, frontend
from tiledsl.capability import Target
from tiledsl.check.samples import sample_problem
from tiledsl.check.solver import Solver
from tiledsl.cli.discovery import discover
from tiledsl.cli.options import assignments, load_target
from tiledsl.errors import ArgumentError, KernelError, TargetError, TileError
from tiledsl.frontend import Binding, Definition
from tiledsl.ir.dtypes import i64
from tiledsl.ir.expr import Sym
from tiledsl.ir.printer import to_text
from tiledsl.runtime.kernel import Kernel
from tiledsl.runtime.stages import specialize

_WHOLE_DIM = 64


class Stage(StrEnum):
    TRACED = "traced"
    IR = "ir"
    SCHEDULE = "schedule"
    LLVM = "llvm"
    ASM = "asm"
    BINARY = "binary"


def compile_kernel(
    source: Annotated[str, typer.Argument(help="A file or module, which is imported.")],
    name: Annotated[str | None, typer.Argument(help="The kernel, if there are several.")] = None,
    target: Annotated[
        str, typer.Option("--target", "-t", help="A name, or a table's path.")
    ] = "cpu",
    stage: Annotated[Stage, typer.Option("--stage", help="What to print.")] = Stage.ASM,
    choices: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            help="A dim, type variable, constant or optional argument: M=512, T=bf16, bias=True.",
        ),
    ] = None,
    pins: Annotated[
        list[str] | None, typer.Option("--schedule", help="A choice to pin: m=128, stages=4.")
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write to a file.")] = None,
) -> None:
    """Print a stage of a kernel's compilation, for any target. It needs no device."""
    if stage is Stage.BINARY and output is None:
        raise typer.BadParameter("a binary needs --output", param_hint="--stage")
    chip, values = load_target(target), assignments(choices or (), "--set")
    try:
        pinned = {k: _integer(k, v) for k, v in assignments(pins or (), "--schedule").items()}
        kernel = _kernel(source, name).schedule(**pinned)
        made = _stage(kernel.definition, chip, stage, values, kernel._pins)
    except (ArgumentError, TargetError) as error:
        raise typer.BadParameter(str(error)) from None
    except TileError as error:
        typer.echo(error, err=True)
        raise typer.Exit(1) from None
    if output is None:
        typer.echo(made, nl=False)
        return
    try:
        output.write_bytes(made if isinstance(made, bytes) else made.encode())
    except OSError as error:
        raise typer.BadParameter(f"cannot write {output}: {error.strerror}") from None


def _kernel(source: str, name: str | None) -> Kernel:
    found = discover([source])
    if found.failures:
        raise KernelError(found.failures)
    matches = [kernel for known, kernel in found.kernels if name in (None, known)]
    if len(matches) != 1:
        names = ", ".join(known for known, _ in found.kernels) or "none"
        raise typer.BadParameter(f"name exactly one kernel of {source}, which has {names}")
    return matches[0]


def _stage(
    definition: Definition,
    target: Target,
    stage: Stage,
    values: dict[str, object],
    pins: Mapping[str, int],
) -> str | bytes:
    signature = definition.signature
    fixed = {constant.name for constant in signature.constants}
    sized = {dim.name for dim in signature.dims} - fixed
    sized |= {
        scalar.name for scalar in signature.scalars if scalar.dtype is i64 and not scalar.optional
    }
    sizes = {name: _integer(name, value) for name, value in values.items() if name in sized}
    binding = _binding(definition, {k: v for k, v in values.items() if k not in sizes})
    if stage is Stage.TRACED:
        return to_text(frontend.translate(definition, binding, target))
    if stage is Stage.IR:
        kernel = frontend.translate(definition, binding, target)
        if errors := [d for d in capability.match(kernel, target) if d.severity == "error"]:
            raise KernelError(errors)
        return to_text(check.prove(kernel).apply(kernel))
    special = specialize(definition, binding, target)
    plan = special.plan(sample_problem(special.kernel, _WHOLE_DIM, sizes, pins, Solver()), pins)
    if stage is Stage.SCHEDULE:
        return f"{pprint.pformat(plan.choices, width=100)}\n\n{to_text(plan.kernel)}"
    code = special.compile(plan)
    if stage is Stage.ASM:
        return special.backend.assembly(code, target)
    return code.llvm if stage is Stage.LLVM else code.binary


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
