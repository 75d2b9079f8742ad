"""Builds the algebra of a model, node by node, for the shapes of one call."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import Any

import onnx
from onnx import helper

from tiledsl import graph as g
from tiledsl.graph import GraphError, Node
from tiledsl.onnx._errors import ModelError, UnsupportedError
from tiledsl.onnx._operators import LOWERINGS, Context, attributes_of, unsupported
from tiledsl.onnx._reading import Body, Contents, Reference, Step, plain, read_function

Operands = Sequence[Node | None]

_DEEPEST_CALL = 50


def lacking(contents: Contents) -> list[str]:
    """The operators that have neither a lowering nor a definition in terms of others."""
    bodies = contents.body, *contents.functions.values()
    used = {(step.operator, opset) for body in bodies for step, opset in body.walk()}
    return sorted(
        {name for name, opset in used if name not in contents.functions and not _has(name, opset)}
    )


def _has(operator: str, opset: int) -> bool:
    if not onnx.defs.has(operator, opset):
        return False
    return operator in LOWERINGS or operator == "If" or _definition(operator, opset) is not None


def _definition(operator: str, opset: int) -> int | None:
    """The opset in which the standard defines it as a function, as near as may be to this one."""
    versions = onnx.defs.get_schema(operator, opset).all_function_opset_versions
    return max((each for each in versions if each <= opset), default=min(versions, default=None))


@functools.cache
def _defaults(operator: str, opset: int) -> dict[str, Any]:
    attributes = onnx.defs.get_schema(operator, opset).attributes
    return {name: plain(a.default_value) for name, a in attributes.items() if a.default_value.type}


class Tracer:
    def __init__(self, functions: Mapping[str, Body], context: Context) -> None:
        self._functions, self._context = functions, context
        self._depth = 0

    def run(
        self, body: Body, outer: MutableMapping[str, Any], attributes: Mapping[str, Any]
    ) -> list[Node]:
        """`attributes` are those of the call to the function that this is, or is in."""
        scope = ChainMap({name: g.constant(array) for name, array in body.constants.items()}, outer)
        for step in body.steps:
            try:
                operands = [_named(scope, name) if name else None for name in step.inputs]
                results = self._step(step, operands, body.opset, scope, attributes)
                if any(step.outputs[len(results) :]):
                    raise UnsupportedError(f"only its first {len(results)} outputs are supported")
            except (GraphError, ModelError) as error:
                kind = type(error) if isinstance(error, ModelError) else ModelError
                raise kind(f"{step}: {error}") from error.__cause__
            scope.update(zip(step.outputs, results, strict=False))
        return [_named(scope, name) for name in body.outputs]

    def _step(
        self,
        step: Step,
        operands: Operands,
        opset: int,
        scope: MutableMapping[str, Any],
        outer: Mapping[str, Any],
    ) -> Sequence[Node]:
        given = dict(_resolved(step.attributes, outer))
        if step.operator in self._functions:
            function = self._functions[step.operator]
            return self._call(function, step, operands, {**function.defaults, **given})
        if not _has(step.operator, opset):
            raise UnsupportedError("the operator is not supported")
        at = replace(self._context, opset=opset, results=len(step.outputs))
        attributes = {**_defaults(step.operator, opset), **given}
        if step.operator == "If":
            return self.run(_branch(at, operands, attributes), scope, outer)
        if step.operator not in LOWERINGS:
            function = _expanded(step, operands, attributes, opset)
            return self._call(function, step, operands, attributes)
        results = _lowered(step.operator, at, operands, attributes)
        return [results] if isinstance(results, Node) else results

    def _call(
        self, function: Body, step: Step, operands: Operands, attributes: Mapping[str, Any]
    ) -> list[Node]:
        if self._depth == _DEEPEST_CALL:
            raise ModelError("functions call one another without end")
        scope = dict.fromkeys(function.inputs) | dict(zip(function.inputs, operands, strict=False))
        # The standard's functions do not define the outputs that a call leaves out.
        pairs = zip(function.outputs, step.outputs, strict=False)
        wanted = tuple(name if used else function.outputs[0] for name, used in pairs)
        self._depth += 1
        results = self.run(replace(function, outputs=wanted), scope, attributes)
        self._depth -= 1
        return results


def _named(scope: Mapping[str, Any], name: str) -> Any:
    if name not in scope:
        raise ModelError(f"nothing before it defines `{name}`")
    return scope[name]


def _resolved(attributes: Mapping[str, Any], outer: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in attributes.items():
        if not isinstance(value, Reference):
            yield name, value
        elif value.name in outer:
            yield name, outer[value.name]


def _branch(at: Context, operands: Operands, attributes: Mapping[str, Any]) -> Body:
    match operands, attributes:
        case [Node() as test], {"then_branch": Body() as then, "else_branch": Body() as otherwise}:
            return then if at.scalar(test) else otherwise
    raise ModelError("it takes a condition and two branches")


def _lowered(
    operator: str, at: Context, operands: Operands, attributes: Mapping[str, Any]
) -> Node | Sequence[Node]:
    """An attribute that the lowering does not know must have its default, not be passed over."""
    known, defaults = attributes_of(operator), _defaults(operator, at.opset)
    passed = {}
    for name, value in attributes.items():
        if name in known:
            passed[name] = value
        elif name not in defaults or value != defaults[name]:
            raise unsupported(name, value)
    return LOWERINGS[operator](at, *operands, **passed)


def _expanded(step: Step, operands: Operands, attributes: Mapping[str, Any], opset: int) -> Body:
    schema, version = onnx.defs.get_schema(step.operator, opset), _definition(step.operator, opset)
    if version in schema.function_opset_versions:
        text = schema.get_function_with_opset_version(version)
    else:
        names = [
            name if operand else "" for name, operand in zip(step.inputs, operands, strict=True)
        ]
        node = helper.make_node(step.operator, names, step.outputs, **attributes)
        types = [_type(operand).SerializeToString() for operand in operands]
        text = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), types
        )
    if not text:
        raise UnsupportedError("the standard does not define it for these operands")
    return read_function(onnx.FunctionProto.FromString(text), version or opset)


def _type(operand: Node | None) -> onnx.TypeProto:
    if operand is None:
        return onnx.TypeProto()
    code = helper.np_dtype_to_tensor_dtype(operand.dtype.numpy)
    return helper.make_tensor_type_proto(code, [size.constant for size in operand.shape])
