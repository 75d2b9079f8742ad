"""Run-time scalar arguments, and the words that carry them."""

from __future__ import annotations

import numbers
import operator
import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiledsl.errors import ArgumentError
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import DType, bool_, integer_range
from tiledsl.ir.ops import DIM_LIMIT, Number
from tiledsl.runtime.arrays.view import MEMORY_DTYPES

POSITIVE_RANGE = 2.0**-40, 2.0**40
"""A backend may rely on a float that lies strictly between these being positive."""


def read_number(name: str, argument: object, dtype: DType) -> Number:
    """`argument` as a Python number that `dtype` can take."""
    number = argument
    if isinstance(argument, np.generic) and argument.dtype in MEMORY_DTYPES:
        number = argument.item()
    if dtype.is_float and isinstance(number, numbers.Real):
        try:
            return float(number)
        except OverflowError as error:
            raise ArgumentError(f"`{name}` is too large for a float") from error
    if dtype.is_float or not isinstance(number, int):
        wanted = "a number" if dtype.is_float else "a bool" if dtype is bool_ else "an integer"
        raise ArgumentError(f"`{name}` must be {wanted}, but is {describe(argument)}")
    low, high = integer_range(dtype)
    if not low <= number <= high:
        shown = number if number.bit_length() < 256 else f"of {number.bit_length()} bits"
        raise ArgumentError(f"`{name}` must be from {low} to {high} ({dtype}), but is {shown}")
    return bool(number) if dtype is bool_ else int(number)


def read_pin(name: str, argument: Any) -> int:
    """A choice of a schedule. No block needs to be longer than a dim can be."""
    try:
        size = None if isinstance(argument, bool) else operator.index(argument)
    except TypeError:
        size = None
    if size is None:
        raise ArgumentError(f"the pin `{name}` must be an integer, but is {describe(argument)}")
    if not 0 <= size < DIM_LIMIT:
        raise ArgumentError(f"the pin `{name}` cannot be negative or reach 2**48, but is {size}")
    return size


def is_positive(number: float) -> bool:
    return POSITIVE_RANGE[0] < number < POSITIVE_RANGE[1]


def element(number: Number, dtype: DType) -> NDArray[Any]:
    """A rank-0 array. A float is rounded to `dtype` as by a cast."""
    if not dtype.is_float:
        return np.array(number, dtype.numpy)
    with np.errstate(all="ignore"):
        return convert(np.array(number, np.float64), dtype)


def word(scalar: NDArray[Any]) -> int:
    """The signed 64-bit integer that has the bits of `scalar` in its low bytes."""
    return int.from_bytes(scalar.tobytes().ljust(8, b"\0"), "little", signed=True)


def describe(argument: object) -> str:
    return "None" if argument is None else f"the {type(argument).__name__} {reprlib.repr(argument)}"
