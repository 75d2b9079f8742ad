"""Reads a signature from a function's annotations, and says what is wrong with them."""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import typing
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tiledsl.errors import Diagnostic, KernelError
from tiledsl.frontend.signature import (
    ArrayParameter,
    ConstantParameter,
    Parameter,
    Precondition,
    ScalarParameter,
    Signature,
    TypeVariable,
)
from tiledsl.frontend.source import Source
from tiledsl.ir.conditions import Compare, Junction
from tiledsl.ir.dtypes import DType, Kind, f32, f64, i64
from tiledsl.ir.expr import Expr, Sym, as_expr
from tiledsl.ir.ops import DIM_LIMIT
from tiledsl.ir.types import Refinement, Role
from tiledsl.language.annotations import Form, Quantization
from tiledsl.language.context import Refusal, Run, entered
from tiledsl.language.helpers import Decorated, stated
from tiledsl.language.memory import in_memory
from tiledsl.language.operands import as_entries, describe
from tiledsl.language.tile import Size, Tile


def resolved_annotations(definition: Decorated) -> dict[str, object]:
    """Each parameter's annotation, or the `Refusal` that says why it has none."""
    resolved: dict[str, object] = {}
    for name, annotation in definition.fn.__annotations__.items():
        try:
            # It is text twice over if it was quoted under `from __future__ import annotations`.
            for _ in range(2):
                if isinstance(annotation, str):
                    annotation = eval(annotation, definition.fn.__globals__, definition.namespace)
        except Exception as error:
            annotation = Refusal("syntax", f"the annotation of `{name}` cannot be read: {error}")
        resolved[name] = annotation
    return resolved


def read_signature(
    definition: Decorated, source: Source, annotations: Mapping[str, object]
) -> Signature:
    python = inspect.signature(definition.fn, follow_wrapped=False)
    nodes = {n.arg: n for n in ast.walk(source.node.args) if isinstance(n, ast.arg)}
    at = source.position(source.node)
    parameters: list[Parameter] = []
    errors: list[Diagnostic] = []

    def report(refusal: Refusal, name: str | None = None) -> None:
        errors.append(refusal.diagnostic(source.position(nodes[name]) if name else at))

    for name, parameter in python.parameters.items():
        try:
            parameters.append(_parameter(parameter, annotations.get(name)))
        except Refusal as refusal:
            report(refusal, name)
    declared = (p.dtype for p in parameters if not isinstance(p, ConstantParameter))
    variables = tuple(dict.fromkeys(d for d in declared if isinstance(d, TypeVariable)))
    arrays = [p for p in parameters if isinstance(p, ArrayParameter)]
    used = dict.fromkeys(s for p in arrays for e in p.shape for s in sorted(e.symbols, key=str))
    fixable: dict[str, Sym | TypeVariable] = {dim.name: dim for dim in used}
    fixable |= {variable.name: variable for variable in variables}
    for place, found in enumerate(parameters):
        if isinstance(found, ConstantParameter):
            parameters[place] = replace(found, fixes=fixable.get(found.name))
        elif isinstance(found, ScalarParameter) and found.name in fixable:
            message = f"`{found.name}` names both a run-time scalar and a dim or type variable"
            report(Refusal("syntax", message, "annotate it Const[int], or rename it"), found.name)
    fixed = [p.fixes for p in parameters if isinstance(p, ConstantParameter)]
    dims = _solving_order(arrays, [dim for dim in used if dim in fixed])
    for fault, name in () if errors else _faults_of_dims(arrays, dims):
        report(fault, name)
    if len({variable.name for variable in variables}) < len(variables):
        report(Refusal("syntax", "two type variables have one name", "rename one"))
    where = []
    for condition in definition.where:
        try:
            where.append(_precondition(definition, condition, dims, set(python.parameters)))
        except Refusal as refusal:
            report(refusal)
    if errors:
        raise KernelError(replace(error, kernel=definition.name) for error in errors)
    return Signature(tuple(parameters), python, dims, variables, tuple(where), at)


def _parameter(parameter: inspect.Parameter, annotation: object) -> Parameter:
    name, default = parameter.name, parameter.default
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        raise Refusal("syntax", f"a kernel cannot take `{parameter}`", "name each parameter")
    if isinstance(annotation, Refusal):
        raise annotation
    members = typing.get_args(annotation)
    optional = len(members) == 2 and type(None) in members
    if optional:
        annotation = members[members[0] is type(None)]
    match annotation:
        case Form(Role()):
            return _array(
                name, annotation, default, optional or annotation.optional or default is None
            )
        case Form("Const"):
            return ConstantParameter(name, default=default)
        case Form():
            message = f"`{name}` needs In, Out or InOut around {annotation}"
            raise Refusal("syntax", message, f"write In[{annotation}, N]")
    optional = optional or default is None
    if annotation is int or annotation is float:
        return ScalarParameter(name, i64 if annotation is int else f64, True, optional, default)
    if isinstance(annotation, DType | typing.TypeVar):
        return ScalarParameter(name, _dtype(annotation), False, optional, default)
    return ConstantParameter(name, default=default)


def _array(name: str, form: Form, default: object, optional: bool) -> ArrayParameter:
    assert isinstance(form.kind, Role)
    if len(form.arguments) < 2:
        advice = f"write {form.kind.value}[f32, M, N], or {form.kind.value}[f32, ()] for rank 0"
        raise Refusal("syntax", f"`{name}` needs a dtype and a shape", advice)
    element, *axes = form.arguments
    entries = [entry for axis in axes for entry in as_entries(axis)]
    stars = [i for i, entry in enumerate(entries) if isinstance(entry, Size) and entry.variadic]
    if any(stars):
        message = f"*{entries[stars[-1]]} stands for leading axes, so it must come first, and once"
        raise Refusal("shape", message)
    shape = tuple(map(_extent, entries))
    array = ArrayParameter(
        name, form.kind, f32, shape, bool(stars), optional=optional, default=default
    )
    match element:
        case Form(Refinement() as refinement, (inner,)):
            array = replace(array, dtype=_dtype(inner), refinement=refinement)
        case Form("Quantized", (DType() as codes, group, *scale)) if len(scale) < 2:
            array = replace(array, dtype=codes, quantization=Quantization.of(codes, group, *scale))
        case _:
            array = replace(array, dtype=_dtype(element))
    _check_refinement(array)
    return array


def _dtype(element: object) -> DType | TypeVariable:
    if isinstance(element, typing.TypeVar):
        choices = element.__constraints__
        if not choices or not all(isinstance(choice, DType) for choice in choices):
            advice = f'list them: TypeVar("{element.__name__}", f16, bf16)'
            raise Refusal("dtype", f"the type variable {element.__name__} needs dtypes", advice)
        return TypeVariable(element.__name__, tuple(map(in_memory, choices)))
    if not isinstance(element, DType):
        shown = repr(element) if isinstance(element, Form) else describe(element)
        raise Refusal("dtype", f"{shown} is not a dtype", "write one such as tile.f32")
    return in_memory(element)


def _extent(entry: object) -> Expr:
    data = entry.data if isinstance(entry, Tile) else entry
    if isinstance(data, Expr):
        return data
    if isinstance(data, int) and not isinstance(data, bool) and 0 <= data < DIM_LIMIT:
        return as_expr(data)
    advice = 'write a dim from tile.dims("M N"), an int from 0 to below 2**48, or an expression'
    raise Refusal("shape", f"{describe(entry)} cannot be the length of an axis", advice)


def _check_refinement(array: ArrayParameter) -> None:
    name, refinement = array.name, array.refinement
    choices = array.dtype.choices if isinstance(array.dtype, TypeVariable) else (array.dtype,)
    promised = refinement in (Refinement.UNIQUE, Refinement.SORTED)
    if (promised or array.quantization) and array.role is not Role.IN:
        kind = refinement.value if refinement else "Quantized"
        raise Refusal("effect", f"{kind} goes only on In, since a store to `{name}` could break it")
    if refinement is Refinement.UNIQUE and any(d.kind is not Kind.SIGNED for d in choices):
        raise Refusal("dtype", "Unique takes a signed integer dtype, whose negatives are padding")
    if refinement is Refinement.SORTED and not all(dtype.is_integer for dtype in choices):
        raise Refusal("dtype", "Sorted takes an integer dtype")
    fixed_axes = len(array.shape) - array.variadic
    if array.quantization and len(array.quantization.group) > fixed_axes:
        raise Refusal("shape", f"`{name}` has fewer axes than its groups have")
    if refinement is Refinement.SPARSE_2_4 and (
        not fixed_axes or (array.shape[-1].constant or 0) % 4
    ):
        raise Refusal("sparsity", f"`{name}` is Sparse24, so 4 must divide its last axis")


def _solving_order(arrays: list[ArrayParameter], fixed: list[Sym]) -> tuple[Sym, ...]:
    extents = [extent for array in arrays for extent in array.shape]
    order: list[Sym] = []
    while True:
        unknowns = ((extent, extent.symbols.difference(order)) for extent in extents)
        solvable = (d for extent, ds in unknowns if len(ds) == 1 for d in ds if extent.split(d))
        dim = next(solvable, None) or next((dim for dim in fixed if dim not in order), None)
        if dim is None:
            return tuple(order)
        order.append(dim)


def _faults_of_dims(
    arrays: list[ArrayParameter], dims: tuple[Sym, ...]
) -> Iterator[tuple[Refusal, str]]:
    reported = set(dims)
    for array in arrays:
        for dim in sorted({s for e in array.shape for s in e.symbols} - reported, key=str):
            reported.add(dim)
            message = f"the dim {dim} cannot be found from the arguments"
            advice = f"give some array an axis of length a * {dim} + b, or add `{dim}: Const[int]`"
            yield Refusal("shape", message, advice), array.name


def _precondition(
    definition: Decorated, condition: object, dims: tuple[Sym, ...], parameters: set[str]
) -> Precondition:
    form = condition.data if isinstance(condition, Tile) else condition
    if isinstance(form, str):
        tree = parsed_condition(form)
        known = {*parameters, *map(str, dims), *definition.namespace, *definition.fn.__globals__}
        names = {n.id for n in ast.walk(tree) if isinstance(n, ast.Name)}
        unknown = names - known - set(vars(builtins))
    elif isinstance(form, bool | Compare | Junction):
        names = set() if isinstance(form, bool) else set(map(str, form.variables))
        unknown = names - set(map(str, dims))
    else:
        message = f"`where` takes comparisons of dims, and strings, not {describe(condition)}"
        raise Refusal("syntax", message, 'write where=[N >= 1, "0 <= shift < N"]')
    if unknown:
        message = f"`{stated(condition)}` names {min(unknown)}, which is not in the signature"
        raise Refusal("shape", message)
    holds = functools.partial(_holds, definition, condition, dims)
    return Precondition(stated(condition), holds, frozenset(names))


def parsed_condition(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except SyntaxError as error:
        raise Refusal("syntax", f"the condition {text!r} cannot be read: {error.msg}") from None


def _holds(
    definition: Decorated,
    condition: object,
    dims: tuple[Sym, ...],
    values: Mapping[str, typing.Any],
) -> bool:
    sizes = {dim: values[dim.name] for dim in dims if dim.name in values}
    with entered(Run(sizes)):
        return definition.holds(condition, values)
