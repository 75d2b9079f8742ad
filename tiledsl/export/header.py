"""The C header of an exported kernel. Names from the kernel stand only in its comments."""

from __future__ import annotations

import textwrap

from tiledsl.export.interface import Argument, Interface, passed_as
from tiledsl.export.platform import Platform
from tiledsl.ir.dtypes import DType, Kind, f32, f64
from tiledsl.ir.ops import DIM_LIMIT
from tiledsl.ir.types import Array, Role

_TEMPLATE = """\
/*
{notes}
 */
#ifndef {guard}
#define {guard}

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif
{structs}
const char *{symbol}(
{parameters}
);

#ifdef __cplusplus
}}
#endif

#endif
"""


def header(interface: Interface, platform: Platform) -> str:
    declared = [_declared(each) for each in interface.arguments]
    declared += filter(None, [platform.declaration])
    types = [f"{type_}," for type_, _ in declared[:-1]] + [type_ for type_, _ in declared[-1:]]
    width = max(map(len, types), default=0)
    parameters = (
        f"    {type_:{width}} /* {_commented(meaning)} */"
        for type_, (_, meaning) in zip(types, declared, strict=True)
    )
    notes = filter(None, [*_notes(interface, platform), *platform.notes()])
    paragraphs = (
        textwrap.fill(_commented(note), 96, initial_indent=" * ", subsequent_indent=" * ")
        for note in notes
    )
    return _TEMPLATE.format(
        notes="\n *\n".join(paragraphs),
        guard=f"TILEDSL_{interface.symbol}_H",
        structs="".join(f"\n{t.rstrip(' *')};\n" for t, _ in declared if t.startswith("struct")),
        symbol=interface.symbol,
        parameters="\n".join(parameters) or "    void",
    )


def _notes(interface: Interface, platform: Platform) -> list[str]:
    limits = [f"0 <= {s} <= {most}" for s, most in interface.limits.items() if most < DIM_LIMIT - 1]
    conditions = "; ".join([*limits, *interface.where])
    typical = ", ".join(f"{symbol}={size}" for symbol, size in platform.typical.sizes.items())
    uncovered = ", ".join(interface.uncovered)
    return [
        f"The kernel {interface.kernel.name} for {platform.target}, written by `tiledsl export`.",
        f"It serves all sizes from 0 to below 2**48{conditions and f' where {conditions}'}."
        + (typical and f" Its schedule was chosen for {typical}."),
        "Arrays are row-major, with no gaps. One that is written may overlap no other. A float "
        "narrower than `float` is stored as its bits.",
        uncovered and f"It is not proved to write every element of {uncovered}.",
        "It returns NULL, or else the text of an error, which is never to be freed. If the "
        "arguments are at fault, nothing has been written. Several threads may call it at once.",
    ]


def _commented(text: str) -> str:
    return " ".join(text.split()).replace("*/", "* /").replace("/*", "/ *").replace("??", "? ?")


def _declared(argument: Argument) -> tuple[str, str]:
    if not isinstance(argument, Array):
        return _c_type(passed_as(argument)), argument.name
    element = f"{argument.refinement.value}[{argument.dtype}]" if argument.refinement else None
    form = ", ".join(map(str, [element or argument.dtype, *(argument.shape or ["()"])]))
    type_ = f"{'const ' * (argument.role is Role.IN)}{_c_type(argument.dtype)} *"
    return type_, f"{argument.name}: {argument.role.value}[{form}]"


def _c_type(dtype: DType) -> str:
    if dtype.kind is Kind.BOOL:
        return "bool"
    if dtype in (f32, f64):
        return "float" if dtype is f32 else "double"
    return f"{'u' * (dtype.kind is not Kind.SIGNED)}int{dtype.bits}_t"
