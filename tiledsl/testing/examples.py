"""Draws all the arguments of one call from a kernel's signature."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from tiledsl.capability.target import Target
from tiledsl.errors import ArgumentError
from tiledsl.formats.quantized import quantize
from tiledsl.formats.sparse import prune24
from tiledsl.frontend import Binding, Definition, translate
from tiledsl.frontend.signature import (
    REQUIRED,
    ArrayParameter,
    ConstantParameter,
    Parameter,
    Precondition,
    ScalarParameter,
    TypeVariable,
)
from tiledsl.frozen import frozen
from tiledsl.ir.conditions import Condition
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import DType, f32, integer_range
from tiledsl.ir.expr import Sym
from tiledsl.ir.primitives import Elements
from tiledsl.ir.types import Refinement, Role
from tiledsl.testing import contents
from tiledsl.testing.guarded import GuardedArray, Layout, layouts, poison
from tiledsl.testing.references import marking_sparse
from tiledsl.testing.sizes import Choices, usual_sizes
from tiledsl.testing.traits import IndexUse, Traits

FLOAT_SCALARS = (0.5, 0.125, 2.0, -1.5, 0.001)
CONSTANT_SIZES = (1, 2, 3, 4, 8, 16, 32, 64)
UNBOUNDED_INDEX = 20
"""The limit of indices for which the kernel shows none."""


class Undrawable(ArgumentError):
    """The signature does not tell enough to make up a call."""


@frozen()
class Example:
    others: Mapping[str, object]
    """The scalars, constants and quantized arrays, and None for each argument that is left out."""
    arrays: Mapping[str, Elements]
    layouts: Mapping[str, Layout]
    dims: Mapping[str, int]
    traits: Traits

    def placed(self) -> dict[str, GuardedArray]:
        return {name: GuardedArray(a, self.layouts[name]) for name, a in self.arrays.items()}

    def arguments(self, placed: Mapping[str, GuardedArray]) -> dict[str, object]:
        arrays = {name: guarded.array for name, guarded in placed.items()}
        return {**marking_sparse(arrays, self.traits.kernel.arrays), **self.others}

    def __str__(self) -> str:
        lines = [", ".join(f"{name}={size}" for name, size in self.dims.items())]
        written = {array.name for array in self.traits.kernel.arrays if array.role is Role.OUT}
        for name, guarded in self.placed().items():
            array, dtype = guarded.array, guarded.dtype
            line = f"{name}: {dtype}{list(array.shape)}"
            if (layout := self.layouts[name]) != Layout.contiguous(array.ndim):
                strides = tuple(stride // dtype.itemsize for stride in array.strides)
                line += f" with strides {strides} and offset {layout.offset}"
            shown = np.array2string(array.ravel(), threshold=16, separator=", ", max_line_width=999)
            lines.append(line if name in written else f"{line} = {shown}")
        lines += [f"{name} = {value!r}" for name, value in self.others.items()]
        return "\n".join(f"  {line}" for line in lines if line)


class Examples:
    """The calls of one kernel.

    Only the parameters in `varied` leave their defaults. Indices leave their axes only if
    `may_stray`, which a reference written in NumPy would refuse or wrap.
    """

    def __init__(
        self,
        definition: Definition,
        target: Target,
        given: Mapping[str, object],
        varied: Collection[str],
        may_stray: bool,
    ) -> None:
        self._signature = signature = definition.signature
        self._given, self._varied, self._may_stray = given, varied, may_stray
        self._traits = cache(lambda binding: Traits(translate(definition, binding, target), target))
        if unknown := [name for name in given if name not in signature.names]:
            listed = ", ".join(sorted(signature.names))
            raise ArgumentError(f"{definition.name} has no `{unknown[0]}`, only {listed}")
        for array in signature.arrays:
            if given.get(array.name) is not None and not callable(given[array.name]):
                raise ArgumentError(f"give `{array.name}` as a function (rng, shape) -> array")
        for constant in signature.constants:
            if constant.default is REQUIRED and not constant.fixes and constant.name not in given:
                raise Undrawable(
                    f"the constant `{constant.name}` has no default, and none is given"
                )

    def strategy(self) -> st.SearchStrategy[Example]:
        return st.composite(lambda draw: self._example(draw))()

    def _example(self, draw: st.DrawFn) -> Example:
        signature = self._signature
        choices = Choices(draw, signature.names, signature.where)
        for name, value in self._given.items():
            if value is None or name not in (array.name for array in signature.arrays):
                choices.fix(name, value)
        binding = self._binding(choices)
        traits = self._traits(binding)
        choices.where += map(_precondition, traits.kernel.where)
        for dim in draw(st.permutations(signature.dims)):
            choices.choose_integer(dim.name, usual_sizes(traits.pinned_sizes), is_dim=True)
        for scalar in signature.scalars:
            _choose_scalar(choices, scalar, binding.dtype(scalar.dtype))
        values = dict.fromkeys(signature.names, True) | choices.values
        assume(all(condition.holds(values) for condition in choices.where))

        sizes = {dim: choices.of_type(dim.name, int) for dim in signature.dims}
        arrays, placements = {}, {}
        present = [array for array in signature.arrays if array.name not in binding.absent]
        for array, shape in _shapes(draw, present, sizes):
            name, dtype = array.name, binding.dtype(array.dtype)
            if array.quantization:
                choices.fix(name, self._quantized(draw, array, shape))
                continue
            is_data = not (array.refinement or name in traits.index_uses or name in self._given)
            placements[name] = draw(layouts(len(shape), is_data and array.role is Role.IN))
            elements = self._contents(draw, array, dtype, shape, sizes, traits)
            if array.refinement is Refinement.SPARSE_2_4 and array.role is not Role.OUT:
                elements = prune24(elements).dense()
            arrays[name] = GuardedArray(elements, placements[name]).array.copy()
        others = {
            p.name: choices.values[p.name] for p in signature.parameters if p.name not in arrays
        }
        return Example(others, arrays, placements, {d.name: n for d, n in sizes.items()}, traits)

    def _binding(self, choices: Choices) -> Binding:
        signature = self._signature
        for parameter in signature.parameters:
            if parameter.name not in self._given:
                self._choose_early(choices, parameter)
        for variable in signature.type_variables:
            choices.choose(variable.name, variable.choices)
            if (dtype := choices.values[variable.name]) not in variable.choices:
                raise ArgumentError(f"{variable.name} is one of {variable.choices}, not {dtype!r}")
        values, constants = choices.values, signature.constants
        optional = (
            p.name
            for p in signature.parameters
            if not isinstance(p, ConstantParameter) and p.optional
        )
        return Binding(
            constants={c.name: values[c.name] for c in constants if not c.fixes},
            dtypes={v.name: choices.of_type(v.name, DType) for v in signature.type_variables},
            absent=frozenset(name for name in optional if values.get(name, True) is None),
            sizes={
                c.name: choices.of_type(c.name, int) for c in constants if isinstance(c.fixes, Sym)
            },
        )

    def _choose_early(self, choices: Choices, parameter: Parameter) -> None:
        """Settles what the kernel's IR depends on, and whatever stays at its default."""
        name, default = parameter.name, parameter.default
        stays = name not in self._varied and default is not REQUIRED
        match parameter:
            case ConstantParameter(fixes=Sym()) if default in (REQUIRED, None):
                choices.choose_integer(name, CONSTANT_SIZES, is_dim=False)
            case ConstantParameter(fixes=TypeVariable()) if default in (REQUIRED, None):
                pass
            case ConstantParameter(default=bool()) if not stays:
                choices.choose(name, (default, not default))
            case ConstantParameter():
                choices.fix(name, default)
            case ScalarParameter() if stays:
                choices.fix(name, default)
            case _ if parameter.optional and (stays or choices.draw(st.booleans())):
                choices.fix(name, None)

    def _quantized(self, draw: st.DrawFn, array: ArrayParameter, shape: tuple[int, ...]) -> object:
        format = array.quantization
        assert format
        if callable(make := self._given.get(array.name)):
            values = np.broadcast_to(make(draw(contents.generators), shape), shape)
        else:
            values = draw(contents.data(f32, shape, finite=True))
        zeros = format.takes_zeros and draw(st.booleans())
        values = convert(values, f32)
        return quantize(values, format.codes, format.group, scale=format.scale, zeros=zeros)

    def _contents(
        self,
        draw: st.DrawFn,
        array: ArrayParameter,
        dtype: DType,
        shape: tuple[int, ...],
        sizes: Mapping[Sym, int],
        traits: Traits,
    ) -> Elements:
        if array.role is Role.OUT:
            return np.full(shape, poison(dtype))
        if callable(make := self._given.get(array.name)):
            made = np.asarray(make(draw(contents.generators), shape))
            return convert(np.broadcast_to(made, shape), dtype)
        use = traits.index_uses.get(array.name)
        if array.refinement is Refinement.SPARSE_2_4 or not (use or array.refinement):
            # Whether a `dot` ever multiplies a masked NaN by 0 depends on the block sizes.
            return draw(contents.data(dtype, shape, finite=traits.has_dot))
        use = use or IndexUse()
        extents = (e.evaluate(sizes) for e in use.extents if e.symbols <= sizes.keys())
        limit = min(extents, default=max(UNBOUNDED_INDEX, math.prod(shape)))
        wanted = contents.Positions(limit, array.refinement, use.scatters, self._may_stray)
        return draw(contents.indices(dtype, shape, wanted))


def _precondition(condition: Condition) -> Precondition:
    """The IR has the conditions that a kernel inherits from its helpers, too."""
    symbols = [variable for variable in condition.variables if isinstance(variable, Sym)]

    def holds(values: Mapping[str, Any]) -> bool:
        return condition.evaluate({symbol: values[symbol.name] for symbol in symbols})

    return Precondition(str(condition), holds, frozenset(map(str, symbols)))


def _choose_scalar(choices: Choices, scalar: ScalarParameter, dtype: DType) -> None:
    if dtype.is_integer:
        low, high = integer_range(dtype)
        usual = [n for n in (*usual_sizes(), -1, -3) if low <= n <= high]
        choices.choose_integer(scalar.name, usual, is_dim=False)
    elif dtype.is_float:
        default = [scalar.default] if isinstance(scalar.default, int | float) else []
        choices.choose(scalar.name, convert(np.array([*default, *FLOAT_SCALARS]), dtype).tolist())
    else:
        choices.choose(scalar.name, (False, True))


def _shapes(
    draw: st.DrawFn, arrays: Sequence[ArrayParameter], sizes: Mapping[Sym, int]
) -> Iterator[tuple[ArrayParameter, tuple[int, ...]]]:
    leading = cache(lambda dim: _factors(draw, sizes[dim]))
    for array in arrays:
        shape = tuple(extent.evaluate(sizes) for extent in array.shape)
        assume(min(shape, default=0) >= 0)
        yield array, (*leading(array.shape[0]), *shape[1:]) if array.variadic else shape


def _factors(draw: st.DrawFn, size: int) -> tuple[int, ...]:
    """Up to three axes that have `size` elements together."""
    rank = draw(st.sampled_from((1, 2, 3, 0) if size == 1 else (1, 2, 3)))
    axes = [size]
    while len(axes) < rank:
        axes.append(draw(st.sampled_from([n for n in range(1, 9) if axes[0] % n == 0])))
        axes[0] //= axes[-1]
    return tuple(axes[:rank])
