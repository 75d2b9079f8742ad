"""Takes sparse and quantized arguments apart, so that the rest of a call sees only arrays.

A sparse `a` becomes its elements, and perhaps `a.kept` and `a.places`. A quantized `w` becomes
`w.codes`, `w.scales` and perhaps `w.zeros`, and leaves an outline in its own place: an array with
its shape, which is never read.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tiledsl.capability import SPARSE_2_4, Target
from tiledsl.errors import ArgumentError
from tiledsl.formats.quantized import Quantized
from tiledsl.formats.sparse import Sparse24, around
from tiledsl.frontend.signature import ArrayParameter, Signature
from tiledsl.ir.types import Role


def taken_apart(
    signature: Signature, arguments: Mapping[str, object], target: Target | None
) -> dict[str, object]:
    """`target` is the one that was named, if any."""
    plain = dict(arguments)
    for parameter in signature.formatted:
        name = parameter.name
        argument = arguments.get(name)
        if argument is None or isinstance(argument, bool):
            continue
        if parameter.quantization:
            plain |= _parts(parameter, argument)
        elif isinstance(argument, Sparse24):
            plain[name] = argument._elements
            if parameter.parts and (argument._parts if target is None else target.has(SPARSE_2_4)):
                names = (part.name for part in parameter.parts)
                plain.update(zip(names, argument._repacked(), strict=False))
        else:
            raise ArgumentError(
                f"`{name}` must be a Sparse24, but is {_kind(argument)}; make one with "
                "tile.sparse24, or with tile.prune24"
            )
    return plain


def _parts(parameter: ArrayParameter, argument: object) -> dict[str, object]:
    wanted = parameter.quantization
    assert wanted
    if not (isinstance(argument, Quantized) and argument._format.means(wanted)):
        raise ArgumentError(
            f"`{parameter.name}` must be a {wanted}, but is {_kind(argument)}; make one with "
            f"tile.quantize(..., {wanted.codes}, {wanted.written_group}, scale={wanted.scale})"
        )
    names = (part.name for part in parameter.parts)
    parts = zip(names, (argument.codes, argument.scales, argument.zeros), strict=False)
    return {parameter.name: argument._outline, **dict(parts)}


def _kind(argument: object) -> str:
    return f"a {argument._format if isinstance(argument, Quantized) else type(argument).__name__}"


def put_together(signature: Signature, plain: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `taken_apart`."""
    arguments = dict(plain)
    for parameter in signature.formatted:
        parts = [arguments.pop(part.name, None) for part in parameter.parts]
        if (array := plain.get(parameter.name)) is None:
            continue
        format = parameter.quantization
        arguments[parameter.name] = (
            Quantized(*parts, group=format.group, dtype=format.codes, length=array.shape[-1])
            if format
            else around(array, *(part for part in parts if part is not None))
        )
    return arguments


def returned(signature: Signature, arguments: Mapping[str, object], result: Any) -> Any:
    """What a call gives, from what it gave on plain arrays."""
    for parameter in signature.formatted:
        written = None if parameter.role is Role.IN else arguments.get(parameter.name)
        if isinstance(written, Sparse24):
            written._changed()
    if all(parameter.role is not Role.OUT for parameter in signature.formatted):
        return result

    def is_result(output: ArrayParameter) -> bool:
        argument = arguments.get(output.name, output.default)
        return not (output.optional and (argument is None or argument is False))

    def formatted(output: ArrayParameter, array: object) -> object:
        if output not in signature.formatted:
            return array
        given = arguments.get(output.name)
        return given if isinstance(given, Sparse24) else around(array)._changed()

    outputs = [p for p in signature.arrays if p.role is Role.OUT and is_result(p)]
    if len(outputs) > 1:
        return tuple(map(formatted, outputs, result))
    return formatted(outputs[0], result) if outputs else None
