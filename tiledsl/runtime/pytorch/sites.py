"""A call as torch sees one: a function from operands to new tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from tiledsl.errors import ArgumentError
from tiledsl.forks import cached_property
from tiledsl.formats.passing import put_together
from tiledsl.frontend.signature import ArrayParameter, Parameter, ScalarParameter
from tiledsl.ir.types import Role
from tiledsl.runtime.arguments import Forecast, as_result, foresee, is_allocated
from tiledsl.runtime.arrays.tensors import Torch, refuse_tangent, view_at
from tiledsl.runtime.arrays.view import View
from tiledsl.runtime.processors import gpu_of, host_target
from tiledsl.runtime.pytorch.splitting import Splitting

if TYPE_CHECKING:
    from tiledsl.runtime.kernel import Kernel
    from tiledsl.runtime.pytorch.rules import Rule

_NUMBERS = int, float, torch.SymInt, torch.SymFloat, torch.SymBool


class Site:
    """Tensors and run-time scalars are operands, and the other arguments are part of the site.

    It keeps no operand. `rule` is None unless gradients are being recorded.
    """

    def __init__(self, kernel: Kernel, rule: Rule | None, arguments: Mapping[str, object]) -> None:
        self.kernel, self.rule = kernel, rule
        self.operands: list[str] = []
        self.written: list[str] = []
        self.fixed: dict[str, object] = {}
        self.made: list[str] = []
        """The `Out`s that it allocates: those that the caller wants, and those that `rule` does."""
        self.results: list[str] = []
        """The `Out`s that the caller gets."""
        signature = kernel.definition.signature
        for parameter in (*signature.parameters, *signature.parts):
            name = parameter.name
            if isinstance(parameter, ArrayParameter) and parameter.role is Role.OUT:
                self._output(parameter, arguments.get(name, parameter.default))
            elif name in arguments:
                self._input(parameter, arguments[name])

    def run(self, *operands: object) -> tuple[Any, ...]:
        """Gives `made`."""
        returned = as_tuple(self.kernel(**self.arguments(operands)))
        return tuple(r for r in returned if not any(r is operand for operand in operands))

    def arguments(self, operands: Sequence[object]) -> dict[str, object]:
        return dict(zip(self.operands, operands, strict=True), **self.fixed)

    def forecast(self, operands: Sequence[object]) -> Forecast:
        """The operands may be fake, and their sizes symbolic."""
        # No output's shape depends on a scalar, and `where` is tested when the call is made.
        symbolic = torch.SymInt, torch.SymFloat
        arguments = self.arguments([0 if isinstance(each, symbolic) else each for each in operands])
        with self.kernel._naming_errors():
            return foresee(self.kernel.definition.signature, arguments, _outline)

    def splitting(self, operands: Sequence[object], device_type: str) -> Splitting:
        """A kernel may branch on its target, so the proofs are for this process's device."""
        target = self.kernel._options.target or host_target()
        if device_type == "cuda" and not self.kernel._options.target:
            target = gpu_of(Torch(torch.device("cuda", torch.cuda.current_device()))).target
        return Splitting(self.kernel.definition, self.forecast(operands), target)

    def returned(self, arguments: Mapping[str, object], made: Sequence[object]) -> object:
        """What the kernel's own call would return."""
        arrays = {**arguments, **dict(zip(self.made, made, strict=True))}
        return as_result(tuple(arrays[name] for name in self.results))

    def save(self, context: Any, operands: Sequence[object], made: Sequence[object]) -> None:
        assert self.rule
        outputs = dict(zip(self.made, made, strict=True))
        values = self.arguments(operands) | outputs
        needed = {name: values.get(name, default) for name, default in self.rule.needs.items()}
        parts = (part.name for part in self.kernel.definition.signature.parts)
        needed |= {name: values.get(name) for name in parts if name.split(".")[0] in needed}
        context.tensors = [name for name in needed if isinstance(needed[name], torch.Tensor)]
        context.save_for_backward(*map(needed.pop, context.tensors))
        context.others = needed
        context.mark_non_differentiable(*map(outputs.get, self._undifferentiated))

    def backward(self, context: Any, *gradients: object) -> tuple[object, ...]:
        """Takes a gradient for each of `made`, and gives one for each operand."""
        rule = self.rule
        assert rule
        if torch.is_grad_enabled() and (lost := set(rule.needs) & set(self._undifferentiated)):
            raise ArgumentError(
                f"{rule.kernel} has no second derivative: its backward rule uses `{min(lost)}`, "
                "but takes no gradient for it"
            )
        given = dict(zip(self.made, gradients, strict=True))
        needed = dict(zip(context.tensors, context.saved_tensors, strict=True), **context.others)
        needed = put_together(self.kernel.definition.signature, needed)
        found = rule.gradients([given.get(name) for name in rule.outputs], needed)
        return tuple(map(found.get, self.operands))

    @cached_property
    def _undifferentiated(self) -> list[str]:
        assert self.rule
        return [name for name in self.made if name not in self.rule.outputs]

    def _output(self, parameter: ArrayParameter, argument: object) -> None:
        name, wanted = parameter.name, is_allocated(parameter, argument)
        absent = argument is None or argument is False
        if wanted or not absent:
            self.results.append(name)
        if wanted or (absent and self.rule and name in self.rule.needs):
            self.made.append(name)
            self.fixed[name] = True
        else:
            self._input(parameter, None if absent else argument)

    def _input(self, parameter: Parameter, argument: object) -> None:
        name = parameter.name
        match parameter, argument:
            case ArrayParameter() | ScalarParameter(), torch.Tensor():
                self._tensor(parameter, argument)
            case ScalarParameter(), _ if isinstance(argument, _NUMBERS):
                self.operands.append(name)
            case ArrayParameter(), _ if argument is not None:
                raise ArgumentError(
                    f"`{name}` must be a tensor, for torch to follow the call, "
                    f"but is a {type(argument).__name__}"
                )
            case _:
                self.fixed[name] = _concrete(argument)

    def _tensor(self, parameter: Parameter, tensor: Any) -> None:
        name = parameter.name
        refuse_tangent(name, tensor)
        self.operands.append(name)
        if not isinstance(parameter, ArrayParameter):
            if self.rule and tensor.requires_grad:
                raise ArgumentError(
                    f"`{name}` requires gradients, which a scalar does not get; "
                    f"make it an `In` of rank 0, or pass `{name}.detach()`"
                )
        elif parameter.role is not Role.IN:
            if self.rule:
                advice = "leave it out" if parameter.role is Role.OUT else "use `torch.no_grad()`"
                raise ArgumentError(
                    f"`{name}` would be written in place while gradients are recorded, "
                    f"which autograd could not follow; {advice}"
                )
            self.written.append(name)


def as_tuple(result: object) -> tuple[Any, ...]:
    """Undoes `as_result`."""
    return result if isinstance(result, tuple) else () if result is None else (result,)


def _outline(name: str, argument: object) -> View | None:
    return view_at(argument, 0) if isinstance(argument, torch.Tensor) else None


def _concrete(constant: object) -> object:
    """A constant that torch traces as a symbol gets its value, and the graph a guard on that."""
    match constant:
        case torch.SymInt():
            return int(constant)
        case torch.SymFloat():
            return float(constant)
        case torch.SymBool():
            return bool(constant)
        case tuple() if type(constant) is tuple:
            return tuple(map(_concrete, constant))
        case list():
            return list(map(_concrete, constant))
    return constant
