"""A kernel as its author wrote it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from tiledsl.errors import KernelError, Position
from tiledsl.forks import cached_property
from tiledsl.frontend.binding import Binding
from tiledsl.frontend.reading import read_signature, resolved_annotations
from tiledsl.frontend.signature import REQUIRED, ConstantParameter, Signature
from tiledsl.frontend.source import Source
from tiledsl.language.context import Refusal
from tiledsl.language.helpers import Decorated


class Definition(Decorated):
    """Make it while the function is being decorated, so that its annotations can be resolved."""

    def __init__(self, fn: object, requires: object = (), where: object = ()) -> None:
        super().__init__(fn, requires, where)
        self._annotations = resolved_annotations(self)

    @cached_property
    def source(self) -> Source:
        try:
            return Source.of(self.fn, self.lines)
        except Refusal as refusal:
            code = self.fn.__code__
            at = Position(code.co_filename, code.co_firstlineno, 1, 1, self.name)
            raise KernelError([refusal.diagnostic(at)]) from None

    @cached_property
    def signature(self) -> Signature:
        """Raises `KernelError` if the annotations are at fault."""
        return read_signature(self, self.source, self._annotations)

    @cached_property
    def evidence(self) -> Mapping[str, str]:
        """What the report of a fault quotes."""
        return {f"Source of {self.fn.__code__.co_filename}": "".join(self.lines)}

    def default_bindings(self, **choices: object) -> list[Binding]:
        """Each choice of dtypes and optional arguments, with constants at their defaults.

        There are none if a constant that fixes nothing has no default. `choices` settles type
        variables and constants, and by True or False whether an optional argument is there.
        """
        signature = self.signature
        options: dict[str, tuple[object, ...]] = {
            variable.name: variable.choices for variable in signature.type_variables
        }
        for parameter in signature.parameters:
            if not isinstance(parameter, ConstantParameter):
                options |= {parameter.name: (False, True)} if parameter.optional else {}
            elif parameter.fixes is None:
                options[parameter.name] = (
                    () if parameter.default is REQUIRED else (parameter.default,)
                )
            elif parameter.default is not REQUIRED and parameter.default is not None:
                options[parameter.name] = (parameter.default,)
        options |= {name: (choice,) for name, choice in choices.items()}
        return [self._binding(chosen) for chosen in _combinations(options)]

    def _binding(self, chosen: Mapping[str, Any]) -> Binding:
        signature = self.signature
        given = (p for p in signature.parameters if not isinstance(p, ConstantParameter))
        optionals = (p.name for p in given if p.optional)
        return Binding(
            constants={p.name: chosen[p.name] for p in signature.constants if p.fixes is None},
            dtypes={variable.name: chosen[variable.name] for variable in signature.type_variables},
            absent=frozenset(name for name in optionals if not chosen[name]),
            sizes={dim.name: chosen[dim.name] for dim in signature.dims if dim.name in chosen},
        )


def _combinations(options: Mapping[str, tuple[object, ...]]) -> Iterator[dict[str, object]]:
    return (dict(zip(options, row, strict=True)) for row in itertools.product(*options.values()))
