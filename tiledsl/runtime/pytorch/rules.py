"""The rule that `kernel.backward` registers."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence

from tiledsl.errors import ArgumentError
from tiledsl.frontend import Definition
from tiledsl.frontend.signature import ArrayParameter, Signature, TypeVariable
from tiledsl.frozen import frozen
from tiledsl.ir.types import Role
from tiledsl.runtime.scalars import describe


@frozen(eq=False)
class Rule:
    fn: Callable[..., object]
    outputs: tuple[str, ...]
    """The `Out`s whose gradients `fn` takes first."""
    needs: Mapping[str, object]
    """The kernel's parameters that `fn` takes after those, each with its default or None."""
    inputs: tuple[str, ...]
    """The `In`s whose gradients `fn` returns."""
    kernel: str

    def gradients(
        self, given: Sequence[object], needed: Mapping[str, object]
    ) -> Mapping[str, object]:
        result = self.fn(*given, **needed)
        results = result if isinstance(result, tuple | list) else (result,)
        if len(results) != len(self.inputs):
            raise ArgumentError(
                f"the backward rule of {self.kernel} must return a gradient or None for each of "
                f"{', '.join(self.inputs)}, but returned {len(results)}"
            )
        return dict(zip(self.inputs, results, strict=True))


def read_rule(definition: Definition, fn: Callable[..., object]) -> Rule:
    """`fn` may be a kernel, whose own `Out`s are then the gradients that it returns."""
    if not callable(fn):
        raise ArgumentError(f"a backward rule must be a function, but is {describe(fn)}")
    signature = definition.signature
    own = _outputs(fn.definition.signature) if hasattr(fn, "definition") else ()
    parameters = [p for p in inspect.signature(fn).parameters.values() if p.name not in own]
    known, outputs = signature.python.parameters, _outputs(signature)

    def is_gradient(parameter: inspect.Parameter) -> bool:
        positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        return positional and parameter.name not in known and parameter.default is parameter.empty

    count = min(len(list(itertools.takewhile(is_gradient, parameters))), len(outputs))
    if not count:
        raise ArgumentError(
            "a backward rule must start with a parameter for the gradient of an `Out`, under a "
            f"name other than the kernel's own ({', '.join(known)})"
        )
    for parameter in parameters[count:]:
        if parameter.name not in known and parameter.default is parameter.empty:
            raise ArgumentError(
                f"the backward rule takes `{parameter.name}`, but after the gradients of "
                f"{', '.join(outputs[:count])} it may take only {', '.join(known)}"
            )
    named = (known[p.name] for p in parameters[count:] if p.name in known)
    needs = {p.name: None if p.default is p.empty else p.default for p in named}
    inputs = tuple(a.name for a in signature.arrays if a.role is Role.IN and _may_be_float(a))
    return Rule(fn, outputs[:count], needs, inputs, definition.name)


def _outputs(signature: Signature) -> tuple[str, ...]:
    return tuple(array.name for array in signature.arrays if array.role is Role.OUT)


def _may_be_float(array: ArrayParameter) -> bool:
    choices = array.dtype.choices if isinstance(array.dtype, TypeVariable) else (array.dtype,)
    return not array.quantization and any(dtype.is_float for dtype in choices)
