"""The forms that stand in a kernel's signature. They only record; the frontend validates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

from tiledsl.ir.dtypes import DType
from tiledsl.ir.types import Refinement, Role


@dataclass(frozen=True, eq=False)
class Form:
    """A name such as `In` or `Sorted`, with what has been written in its brackets."""

    kind: Role | Refinement | str
    arguments: tuple[object, ...] = ()
    optional: bool = False

    def __getitem__(self, arguments: object) -> Self:
        return replace(self, arguments=arguments if isinstance(arguments, tuple) else (arguments,))

    def __or__(self, other: None) -> Self:
        return replace(self, optional=True) if other is None else NotImplemented

    __ror__ = __or__

    def __repr__(self) -> str:
        name = self.kind if isinstance(self.kind, str) else self.kind.value
        inside = f"[{', '.join(map(repr, self.arguments))}]" if self.arguments else ""
        return name + inside + " | None" * self.optional


In, Out, InOut = Form(Role.IN), Form(Role.OUT), Form(Role.INOUT)
Unique, Sorted = Form(Refinement.UNIQUE), Form(Refinement.SORTED)
Sparse24 = Form(Refinement.SPARSE_2_4)
Const, Quantized = Form("Const"), Form("Quantized")


@dataclass(frozen=True)
class Quantization:
    """Each `group` of elements, along the last one or two axes, shares a scale."""

    group: tuple[int, ...]
    scale: DType
