"""The forms that stand in a kernel's signature. They only record; the frontend validates."""

from __future__ import annotations

from dataclasses import replace
from typing import Self

from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType, bool_, f32
from tiledsl.ir.types import Refinement, Role
from tiledsl.language.context import Refusal
from tiledsl.language.memory import in_memory
from tiledsl.language.operands import as_entries, describe


@frozen(eq=False)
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
Const = Form("Const")


@frozen()
class Quantization:
    """Each `group` of elements, along the last one or two axes, shares a scale."""

    codes: DType
    group: tuple[int, ...]
    scale: DType

    @staticmethod
    def of(codes: object, group: object, scale: object = f32) -> Quantization:
        sizes = [size for size in as_entries(group) if isinstance(size, int) and size > 0]
        if len(sizes) != len(as_entries(group)) or len(sizes) not in (1, 2):
            raise Refusal("shape", f"a group is a positive int or a pair of them, not {group}")
        if not isinstance(codes, DType) or codes.bits > 8 or codes is bool_:
            raise Refusal("dtype", f"codes have a dtype of 4 or 8 bits, not {describe(codes)}")
        if not (isinstance(scale, DType) and scale.is_float):
            raise Refusal("dtype", f"a scale is a float dtype, not {describe(scale)}")
        return Quantization(codes, tuple(sizes), in_memory(scale))

    @property
    def takes_zeros(self) -> bool:
        """Zero points have the dtype of the scales, which has to hold every code."""
        return self.codes.is_integer and self.scale.bits >= 16

    @property
    def written_group(self) -> int | tuple[int, ...]:
        return self.group if len(self.group) > 1 else self.group[0]

    def along(self, rank: int) -> tuple[int, ...]:
        """The size of a group along each axis."""
        return (1,) * (rank - len(self.group)) + self.group

    def means(self, other: Quantization) -> bool:
        """Groups of 128 and of (1, 128) are the same."""
        same_dtypes = self.codes is other.codes and self.scale is other.scale
        return same_dtypes and self.along(2) == other.along(2)

    def __str__(self) -> str:
        return f"Quantized[{self.codes}, {self.written_group}, {self.scale}]"
