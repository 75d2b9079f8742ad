"""Tests a call's arguments against the kernel's signature. It touches no array's contents."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tiledsl.codegen.backend import Placement
from tiledsl.errors import ArgumentError
from tiledsl.forks import delays_forks
from tiledsl.frontend import Binding
from tiledsl.frontend.signature import (
    REQUIRED,
    ArrayParameter,
    ConstantParameter,
    ScalarParameter,
    Signature,
    TypeVariable,
)
from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType, i64
from tiledsl.ir.expr import Sym
from tiledsl.ir.ops import Number
from tiledsl.ir.types import Role
from tiledsl.runtime.arrays import NUMPY, Library, View, view_of
from tiledsl.runtime.arrays.view import from_numpy_dtype
from tiledsl.runtime.cuda import driver
from tiledsl.runtime.dims import Dims, variadic_dim
from tiledsl.runtime.overlap import find_aliases
from tiledsl.runtime.placements import group_axes, grouped, placement_of
from tiledsl.runtime.preconditions import verify_where
from tiledsl.runtime.scalars import describe, read_number

Reader = Callable[[str, object], View | None]


@frozen()
class Output:
    """An `Out` that the call has to allocate."""

    shape: tuple[int, ...]
    dtype: DType


@frozen()
class Forecast:
    """What shapes and dtypes alone tell of a call."""

    missing: dict[str, Output]
    binding: Binding
    dims: Dims


@frozen()
class Call:
    """Arguments that fit their kernel."""

    binding: Binding
    views: dict[str, View]
    """The arrays that were given, and the scalars that were given as arrays."""
    missing: dict[str, Output]
    numbers: dict[str, Number]
    sizes: dict[Sym, int]
    placements: dict[str, Placement]
    """Of `views` and `missing`, with the axes of each `*X` merged as `binding` says."""
    written: tuple[str, ...]
    """The given arrays that are not `In`."""
    results: tuple[str, ...]
    library: Library
    """The first array's. It allocates, and names the device and the stream."""

    def stream(self) -> int:
        """The library's current stream. Any other that an array names as its own is waited for."""
        stream = self.library.stream()
        for other in {view.ready_on for view in self.views.values()} - {stream}:
            if other is not None:
                driver.synchronize(other)
        return stream

    def is_ordered_on(self, stream: int | None) -> bool:
        """Whether the owner of each array will run its later work after what `stream` holds."""
        return all(v.ready_on in (None, stream) and v.ordered for v in self.views.values())

    def returned(self, allocated: Mapping[str, object]) -> object:
        arrays = tuple(
            allocated[name] if name in self.missing else self.views[name].array
            for name in self.results
        )
        return as_result(arrays)


def as_result(outputs: tuple[object, ...]) -> object:
    """The only one, a tuple of several, or None."""
    return outputs[0] if len(outputs) == 1 else outputs or None


def by_name(
    signature: Signature, args: Sequence[object], kwargs: Mapping[str, object]
) -> dict[str, object]:
    """The arguments that were passed. Unlike in Python, a parameter may be left out."""
    parameters = signature.python.parameters
    names = [n for n, p in parameters.items() if p.kind is not inspect.Parameter.KEYWORD_ONLY]
    if len(args) > len(names):
        raise ArgumentError(
            f"it takes up to {len(names)} positional arguments ({', '.join(names)}), "
            f"but got {len(args)}"
        )
    arguments = dict(zip(names, args, strict=False))
    for name in kwargs:
        if name in arguments:
            raise ArgumentError(f"`{name}` is given twice")
        if name not in parameters and name not in (part.name for part in signature.parts):
            raise ArgumentError(f"it has no parameter `{name}`, only {', '.join(parameters)}")
    return {**arguments, **kwargs}


@delays_forks
def bind(signature: Signature, arguments: Mapping[str, object]) -> Call:
    """Raises `ArgumentError` at the first argument that does not fit."""
    return _Binder(signature, arguments, view_of).finish(signature)


def foresee(signature: Signature, arguments: Mapping[str, object], read: Reader) -> Forecast:
    """The views that `read` gives need no memory, nor known sizes."""
    binder = _Binder(signature, arguments, read)
    dims = binder.dims(signature)
    return Forecast(binder.missing(signature, dims), binder.binding(signature, dims), dims)


def is_allocated(parameter: ArrayParameter, argument: object) -> bool:
    if parameter.role is not Role.OUT:
        return False
    return argument is REQUIRED or argument is True or (argument is None and not parameter.optional)


class _Binder:
    def __init__(self, signature: Signature, arguments: Mapping[str, object], read: Reader) -> None:
        self._arguments, self._read = arguments, read
        self._constants: dict[str, object] = {}
        self._absent: set[str] = set()
        self._views: dict[str, View] = {}
        self._numbers: dict[str, Number] = {}
        self._indirect: dict[str, DType] = {}
        self._fixed_dims: dict[Sym, int] = {}
        self._default_dims: dict[Sym, int] = {}
        self._dtypes: dict[str, DType] = {}
        self._default_dtypes: dict[str, object] = {}
        self._dtype_origins: dict[str, str] = {}
        for constant in signature.constants:
            self._constant(constant)
        for array in signature.plain_arrays:
            self._array(array)
        for scalar in signature.scalars:
            self._scalar(scalar)

    def _constant(self, parameter: ConstantParameter) -> None:
        name, given = parameter.name, self._arguments.get(parameter.name)
        default = None if parameter.default is REQUIRED else parameter.default
        match parameter.fixes:
            case None:
                self._constants[name] = self._required(parameter)
            case Sym() as dim if given is not None:
                self._fixed_dims[dim] = int(read_number(name, given, i64))
            case Sym() as dim if default is not None:
                self._default_dims[dim] = int(read_number(name, default, i64))
            case TypeVariable() as variable if given is not None:
                self._unify(name, variable, given)
            case TypeVariable() if default is not None:
                self._default_dtypes[name] = default

    def _array(self, parameter: ArrayParameter) -> None:
        name, is_output = parameter.name, parameter.role is Role.OUT
        if is_output:
            argument = self._arguments.get(name, parameter.default)
            if is_allocated(parameter, argument):
                return
        else:
            argument = self._required(parameter)
        if parameter.optional and (argument is None or (is_output and argument is False)):
            self._absent.add(name)
        else:
            self._views[name] = self._view(parameter, argument)

    def _scalar(self, parameter: ScalarParameter) -> None:
        name, argument = parameter.name, self._required(parameter)
        if argument is None and parameter.optional:
            self._absent.add(name)
            return
        is_int = parameter.weak and parameter.dtype is i64
        is_number = is_int or isinstance(argument, int | float)
        if not is_number and (view := self._read(name, argument)):
            self._indirect_scalar(parameter, view)
            return
        undecided = isinstance(parameter.dtype, TypeVariable) and not self._chosen(parameter.dtype)
        if undecided and isinstance(argument, np.generic):
            self._unify(name, parameter.dtype, from_numpy_dtype(argument.dtype))
        self._numbers[name] = read_number(name, argument, self._dtype(name, parameter.dtype))

    def dims(self, signature: Signature) -> Dims:
        shapes = [
            (a, self._views[a.name].shape) for a in signature.plain_arrays if a.name in self._views
        ]
        return Dims(shapes, self._fixed_dims, self._default_dims)

    def missing(self, signature: Signature, dims: Dims) -> dict[str, Output]:
        return {
            array.name: Output(dims.shape_of(array), self._dtype(array.name, array.dtype))
            for array in signature.plain_arrays
            if array.name not in self._views and array.name not in self._absent
        }

    def binding(self, signature: Signature, dims: Dims) -> Binding:
        """Without what depends on the arrays' memory."""
        return Binding(
            constants=self._constants,
            dtypes={v.name: self._chosen(v) or v.choices[0] for v in signature.type_variables},
            absent=frozenset(self._absent),
            sizes=_constant_sizes(signature, dims),
            indirect=frozenset(self._indirect),
            indirect_dtypes=self._indirect,
        )

    def finish(self, signature: Signature) -> Call:
        views = self._views
        arrays = [array for array in signature.plain_arrays if array.name not in self._absent]
        given = [array for array in arrays if array.name in views]
        library = _common_library(views)
        dims = self.dims(signature)
        dims.test_range()
        missing = self.missing(signature, dims)
        groups = {
            dim: group_axes(axes, [views[a.name] for a in given if _leads(dim, a)])
            for dim, axes in dims.leading.items()
        }
        placements = {name: placement_of(name, views[name]) for name in self._indirect}
        for array in arrays:
            name, merged = array.name, None
            if array.variadic and (dim := variadic_dim(array)) in groups:
                merged = len(dims.leading[dim]), groups[dim]
            if name in views:
                placements[name] = placement_of(name, views[name], merged)
            else:
                shape = missing[name].shape
                placements[name] = Placement.fresh(grouped(shape, *merged) if merged else shape)
        written = tuple(array.name for array in given if array.role is not Role.IN)
        # A dim or type variable of absent arrays alone can have any value.
        sizes = {dim: dims.sizes.get(dim, 0) for dim in signature.dims}
        binding = replace(
            self.binding(signature, dims),
            aliases=_same_to_the_kernel(find_aliases(views, written), given, placements),
            groups={dim.name: len(runs) for dim, runs in groups.items() if len(runs) > 1},
        )
        _test_hashable(binding)
        verify_where(signature, binding, sizes, self._numbers)
        for dim, runs in groups.items():
            sizes.update(zip(binding.group_dims(dim), (size for size, _ in runs), strict=False))
        results = tuple(array.name for array in arrays if array.role is Role.OUT)
        numbers = self._numbers
        return Call(binding, views, missing, numbers, sizes, placements, written, results, library)

    def _required(self, parameter: ArrayParameter | ScalarParameter | ConstantParameter) -> object:
        argument = self._arguments.get(parameter.name, parameter.default)
        if argument is REQUIRED:
            raise ArgumentError(f"`{parameter.name}` is missing")
        return argument

    def _view(self, parameter: ArrayParameter, argument: object) -> View:
        name = parameter.name
        if (view := self._read(name, argument)) is None:
            raise ArgumentError(f"`{name}` must be an array, but is {describe(argument)}")
        self._unify(name, parameter.dtype, view.dtype)
        if parameter.role is not Role.IN and not view.writable:
            raise ArgumentError(f"`{name}` must be writable, but is read-only")
        return view

    def _indirect_scalar(self, parameter: ScalarParameter, view: View) -> None:
        name = parameter.name
        if view.shape:
            raise ArgumentError(
                f"`{name}` must be a number or an array of rank 0, but has the shape {view.shape}"
            )
        if not parameter.weak:
            self._unify(name, parameter.dtype, view.dtype)
        if not isinstance(view.dtype, DType) or (parameter.weak and not view.dtype.is_float):
            raise ArgumentError(f"`{name}` must be a float, but is an array of {view.dtype}")
        self._views[name], self._indirect[name] = view, view.dtype

    def _unify(self, name: str, declared: DType | TypeVariable, found: object) -> None:
        allowed: tuple[DType, ...]
        if isinstance(declared, DType):
            allowed, reason = (declared,), ""
        elif declared.name in self._dtypes:
            allowed = (self._dtypes[declared.name],)
            reason = f", as `{self._dtype_origins[declared.name]}` is"
        else:
            allowed, reason = declared.choices, ""
        if not isinstance(found, DType) or found not in allowed:
            wanted = " or ".join(map(str, allowed))
            raise ArgumentError(f"`{name}` must be {wanted}{reason}, but is {found}")
        if isinstance(declared, TypeVariable):
            self._dtypes[declared.name] = found
            self._dtype_origins.setdefault(declared.name, name)

    def _chosen(self, variable: TypeVariable) -> DType | None:
        if variable.name not in self._dtypes and variable.name in self._default_dtypes:
            self._unify(variable.name, variable, self._default_dtypes[variable.name])
        return self._dtypes.get(variable.name)

    def _dtype(self, name: str, declared: DType | TypeVariable) -> DType:
        if isinstance(declared, DType):
            return declared
        if (chosen := self._chosen(declared)) is None:
            raise ArgumentError(f"no argument tells {declared.name}, the dtype of `{name}`")
        return chosen


def _leads(dim: Sym, array: ArrayParameter) -> bool:
    return array.variadic and variadic_dim(array) == dim


def _place(library: Library) -> str:
    return "the CPU" if library.device is None else f"GPU {library.device}"


def _common_library(views: Mapping[str, View]) -> Library:
    if not views:
        return NUMPY
    first, library = next((name, view.library) for name, view in views.items())
    for name, view in views.items():
        if view.library.device != library.device:
            raise ArgumentError(
                f"`{name}` must be on {_place(library)}, as `{first}` is, "
                f"but is on {_place(view.library)}"
            )
    return library


def _same_to_the_kernel(
    aliases: dict[str, str], arrays: Sequence[ArrayParameter], placements: Mapping[str, Placement]
) -> dict[str, str]:
    """The proofs can compare two arrays only if equal indices mean the same element."""
    ranks = {array.name: len(array.shape) for array in arrays}
    for name, first in aliases.items():
        if ranks.get(name) != ranks[first] or placements[name] != placements[first]:
            raise ArgumentError(
                f"`{first}` and `{name}` are the same array, and it is written, "
                "but the kernel indexes the two in different ways"
            )
    return aliases


def _constant_sizes(signature: Signature, dims: Dims) -> dict[str, int]:
    fixed = [constant.fixes for constant in signature.constants if isinstance(constant.fixes, Sym)]
    for dim in fixed:
        if dim not in dims.sizes:
            raise ArgumentError(f"`{dim}` is missing, and no array tells it")
    return {dim.name: dims.sizes[dim] for dim in fixed}


def _test_hashable(binding: Binding) -> None:
    try:
        hash(binding)
    except TypeError as error:
        names = ", ".join(f"`{name}`" for name in binding.constants)
        raise ArgumentError(f"constants ({names}) must be hashable: {error}") from error
