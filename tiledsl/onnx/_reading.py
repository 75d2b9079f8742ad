"""Reads a model's protocol buffers, and the weights beside them, into plain records."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import checker, external_data_helper, helper, numpy_helper

from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType
from tiledsl.onnx._errors import ModelError, UnsupportedError
from tiledsl.runtime.arrays.view import from_numpy_dtype

OLDEST_OPSET = 7
"""Before it, operators broadcast by other rules."""


@frozen()
class Declared:
    """An input. A size is a number, a name, or None for any. So is the rank, if `shape` is None."""

    dtype: DType
    shape: tuple[int | str | None, ...] | None


@frozen()
class Reference:
    """Stands for an attribute of the call to the function that it is in."""

    name: str


@frozen()
class Step:
    """A node. Its operator is prefixed with its domain, unless that is the standard one."""

    operator: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]

    def __str__(self) -> str:
        return f"{self.operator} `{self.name or ', '.join(filter(None, self.outputs))}`"


@frozen()
class Body:
    """A graph, or a function with the defaults of its attributes."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    steps: tuple[Step, ...]
    constants: Mapping[str, NDArray[Any]]
    defaults: Mapping[str, Any]
    opset: int

    def walk(self) -> Iterator[tuple[Step, int]]:
        """Each step, those of subgraphs included, with its opset."""
        for step in self.steps:
            yield step, self.opset
            for attribute in step.attributes.values():
                if isinstance(attribute, Body):
                    yield from attribute.walk()


@frozen()
class Contents:
    body: Body
    inputs: Mapping[str, Declared]
    """Those that have no initializer."""
    functions: Mapping[str, Body]


def read_model(source: str | os.PathLike[str] | onnx.ModelProto) -> Contents:
    if isinstance(source, onnx.ModelProto):
        return _contents(source, None)
    if not isinstance(source, str | os.PathLike):
        raise ModelError(f"a model is a path or an onnx.ModelProto, not a {type(source).__name__}")
    try:
        model = onnx.load(source, format="protobuf", load_external_data=False)
        return _contents(model, Path(source).absolute().parent)
    except OSError as error:
        raise ModelError(f"{source} cannot be read: {error.strerror}") from error
    except DecodeError as error:
        raise ModelError(f"{source} is no ONNX model, or is cut short") from error
    except ModelError as error:
        raise type(error)(f"{source}: {error}") from error.__cause__


def read_function(function: onnx.FunctionProto, opset: int, folder: Path | None = None) -> Body:
    """`opset` serves if the function names none of its own."""
    reader = _Reader(folder, _opset(function.opset_import) or opset, checks=False)
    defaults = reader.attributes(function.attribute_proto)
    steps = tuple(map(reader.step, function.node))
    return Body(tuple(function.input), tuple(function.output), steps, {}, defaults, reader.opset)


def dtype_of(code: int) -> DType:
    if code not in helper.get_all_tensor_dtypes():
        raise ModelError(f"{code} stands for no type")
    dtype = from_numpy_dtype(np.dtype(helper.tensor_dtype_to_np_dtype(code)))
    if isinstance(dtype, str):
        raise UnsupportedError(
            f"tensors of {onnx.TensorProto.DataType.Name(code)} are not supported"
        )
    return dtype


def _contents(model: onnx.ModelProto, folder: Path | None) -> Contents:
    opset, newest = _opset(model.opset_import), onnx.defs.onnx_opset_version()
    if not model.graph.output or not model.opset_import:
        raise ModelError("it lacks outputs or an opset, so it is no ONNX model, or is cut short")
    if opset and not OLDEST_OPSET <= opset <= newest:
        raise UnsupportedError(
            f"it has opset {opset}, and only {OLDEST_OPSET} to {newest} are supported"
        )
    body = _Reader(folder, opset or newest, checks=True).graph(model.graph)
    given = (each for each in model.graph.input if each.name not in body.constants)
    functions = {
        _qualified(each.domain, each.name, each.overload): read_function(each, body.opset, folder)
        for each in model.functions
    }
    return Contents(body, {each.name: _declared(each) for each in given}, functions)


def _opset(imports: Iterable[onnx.OperatorSetIdProto]) -> int | None:
    return next((each.version for each in imports if each.domain in ("", "ai.onnx")), None)


def _qualified(domain: str, name: str, overload: str) -> str:
    prefix = "" if domain in ("", "ai.onnx") else f"{domain}."
    return f"{prefix}{name}{overload and ':'}{overload}"


def _declared(info: onnx.ValueInfoProto) -> Declared:
    if not info.type.HasField("tensor_type"):
        kind = info.type.WhichOneof("value")
        raise UnsupportedError(f"the input `{info.name}` is no tensor, but has the type {kind}")
    tensor = info.type.tensor_type
    sizes = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    return Declared(dtype_of(tensor.elem_type), sizes if tensor.HasField("shape") else None)


@frozen()
class _Reader:
    folder: Path | None
    opset: int
    checks: bool
    """A function's nodes are incomplete until it is called, so they cannot be checked."""

    def graph(self, graph: onnx.GraphProto) -> Body:
        if graph.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported")
        constants = {tensor.name: self._tensor(tensor) for tensor in graph.initializer}
        inputs, outputs = (tuple(i.name for i in side) for side in (graph.input, graph.output))
        return Body(inputs, outputs, tuple(map(self.step, graph.node)), constants, {}, self.opset)

    def step(self, node: onnx.NodeProto) -> Step:
        operator = _qualified(node.domain, node.op_type, node.overload)
        attributes = self.attributes(node.attribute)
        step = Step(operator, node.name, tuple(node.input), tuple(node.output), attributes)
        # The checker would look for external data in the wrong place, and for names in no scope.
        is_flat = not any(isinstance(each, Body | np.ndarray) for each in attributes.values())
        if self.checks and is_flat and onnx.defs.has(operator, self.opset):
            self._check(node, step)
        return step

    def attributes(self, attributes: Iterable[onnx.AttributeProto]) -> dict[str, Any]:
        return {attribute.name: self._attribute(attribute) for attribute in attributes}

    def _check(self, node: onnx.NodeProto, step: Step) -> None:
        context = checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {node.domain: self.opset}
        try:
            checker.check_node(node, context)
        except (checker.ValidationError, UnicodeDecodeError) as error:
            raise ModelError(f"{step} is invalid: {error}") from error

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        if attribute.ref_attr_name:
            return Reference(attribute.ref_attr_name)
        if attribute.type == attribute.TENSOR:
            return self._tensor(attribute.t)
        return self.graph(attribute.g) if attribute.type == attribute.GRAPH else plain(attribute)

    def _tensor(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        dtype_of(tensor.data_type)
        place = ""
        if external_data_helper.uses_external_data(tensor):
            files = (entry.value for entry in tensor.external_data if entry.key == "location")
            place = f" from the file {next(files, '')!r} beside the model"
            if self.folder is None:
                raise ModelError(f"`{tensor.name}` comes{place}, so pass the model's path")
        try:
            return np.asarray(numpy_helper.to_array(tensor, str(self.folder)))
        except (OSError, ValueError, checker.ValidationError) as error:
            raise ModelError(f"`{tensor.name}` cannot be read{place}: {error}") from error


def plain(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
