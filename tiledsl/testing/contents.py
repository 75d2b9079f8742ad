"""Draws what an array holds. Hypothesis picks a kind and a seed, and NumPy makes the elements."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from tiledsl.frozen import frozen
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import DType, Kind, integer_range
from tiledsl.ir.primitives import Elements
from tiledsl.ir.types import Refinement

Shape = tuple[int, ...]

generators = st.integers(0, 1 << 16).map(np.random.default_rng)


@st.composite
def data(draw: st.DrawFn, dtype: DType, shape: Shape, finite: bool) -> Elements:
    """Shrinks from random numbers with special values among them to 1, 2, 3 and so on."""
    kind = draw(st.sampled_from(("counting", "whole", "random", "random", "special", "special")))
    if kind == "counting":
        counts = np.arange(math.prod(shape)).reshape(shape) % 7 + 1
        return convert(counts % 2 if dtype.kind is Kind.BOOL else counts, dtype)
    rng = draw(generators)
    if dtype.kind is Kind.BOOL:
        return np.asarray(rng.random(shape) < 0.5)
    values: Elements
    if kind == "whole" or dtype.is_integer:
        reach = 3 if kind == "whole" else 100
        values = rng.integers(0 if dtype.kind is Kind.UNSIGNED else -reach, reach + 1, shape)
    else:
        values = rng.standard_normal(shape)
    array = np.array(convert(np.asarray(values), dtype))
    if kind == "special" and array.size:
        specials = _special_values(dtype, finite)
        for special in draw(st.lists(st.sampled_from(specials), min_size=1, max_size=4)):
            array.flat[rng.integers(array.size)] = convert(np.array(special), dtype)
    return array


def _special_values(dtype: DType, finite: bool) -> list[float] | list[int]:
    if dtype.is_integer:
        return [0, *integer_range(dtype)]
    least = float(ml_dtypes.finfo(dtype.numpy).smallest_subnormal)
    return [0.0, -0.0, least, *(() if finite else (math.inf, -math.inf, math.nan))]


@frozen()
class Positions:
    """What the elements of an array of indices must satisfy."""

    limit: int
    """The extent of the axis that they index."""
    refinement: Refinement | None
    distinct: bool
    may_stray: bool
    """Some may lie outside the axis."""


@st.composite
def indices(draw: st.DrawFn, dtype: DType, shape: Shape, wanted: Positions) -> Elements:
    rng, count = draw(generators), math.prod(shape)
    beyond = 2 if wanted.may_stray and draw(st.booleans()) else 0
    least, greatest = integer_range(dtype)
    low, high = max(-beyond, least), min(wanted.limit + beyond, greatest)
    if wanted.refinement is Refinement.SORTED:
        values = np.sort(rng.integers(low, high + 1, count))
        if count > 1 and not (wanted.may_stray and draw(st.booleans())):
            values[0], values[-1] = low, high
    elif wanted.refinement is Refinement.UNIQUE:
        padding = max(count - high, draw(st.integers(0, min(count, 2))))
        values = rng.permutation(
            np.append(rng.permutation(high)[: count - padding], [-1] * padding)
        )
    elif wanted.distinct:
        assume(count <= high - low)
        values = rng.permutation(high - low)[:count] + low
    else:
        assume(low < high or not count)
        values = rng.integers(low, high, count)
    return np.asarray(values).astype(dtype.numpy).reshape(shape)
