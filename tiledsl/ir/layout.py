"""How a tile's elements are spread over the threads of a GPU block.

A thread's index is read as a mixed-radix number. Each digit moves along one axis of the tile, by a
stride, or along none, which makes copies. All that the digits leave out lives in registers.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from tiledsl.frozen import frozen

Point = tuple[int, ...]


@frozen()
class Digit:
    size: int
    axis: int | None = None
    stride: int = 0


def locate(digits: Iterable[Digit], number: int, rank: int) -> Point:
    """The position that `number` stands for. The first digit varies fastest."""
    point = [0] * rank
    for digit in digits:
        number, value = divmod(number, digit.size)
        if digit.axis is not None:
            point[digit.axis] += value * digit.stride
    return tuple(point)


def count(digits: Iterable[Digit]) -> int:
    return math.prod(digit.size for digit in digits)


@frozen()
class Layout:
    """The digits of a thread's index: lanes first, then warps. Equal layouts compare equal."""

    digits: tuple[Digit, ...]

    def __post_init__(self) -> None:
        merged: list[Digit] = []
        for digit in self.digits:
            last = merged[-1] if merged else None
            if digit.size == 1:
                continue
            if last and last.axis == digit.axis and digit.stride == last.stride * last.size:
                merged[-1] = Digit(last.size * digit.size, last.axis, last.stride)
            else:
                merged.append(digit)
        object.__setattr__(self, "digits", tuple(merged))
        for axis in {digit.axis for digit in merged if digit.axis is not None}:
            period = 1
            for digit in sorted(self.along(axis), key=lambda digit: digit.stride):
                if digit.stride < 1 or digit.stride % period:
                    raise ValueError(f"the digits along axis {axis} overlap")
                period = digit.stride * digit.size

    @staticmethod
    def replicated(threads: int) -> Layout:
        """Every thread holds every element."""
        return Layout((Digit(threads),))

    @property
    def threads(self) -> int:
        return count(self.digits)

    def along(self, axis: int) -> list[Digit]:
        return [digit for digit in self.digits if digit.axis == axis]

    def reach(self, axis: int) -> int:
        """The farthest that a thread's own position lies along `axis`."""
        return sum((digit.size - 1) * digit.stride for digit in self.along(axis))

    def run(self, axis: int, size: int) -> int:
        """How many consecutive elements along `axis` each thread holds."""
        return min([size, *(digit.stride for digit in self.along(axis))])

    def offsets(self, axis: int, size: int) -> list[int]:
        """What each register adds to a thread's position. A sum may lie past `size`."""
        offsets, period = [0], 1
        for digit in sorted(self.along(axis), key=lambda digit: digit.stride):
            offsets = [gap + p for gap in range(0, digit.stride, period) for p in offsets]
            period = digit.stride * digit.size
        return [gap + p for gap in range(0, size, period) for p in offsets if gap + p < size]

    def registers(self, shape: Sequence[int]) -> list[Point]:
        return list(itertools.product(*(self.offsets(*item) for item in enumerate(shape))))

    def moved(self, axes: Sequence[int | None]) -> Layout:
        """The layout with axis `i` renamed `axes[i]`. Threads along a dropped axis hold copies."""
        return Layout(
            tuple(
                Digit(digit.size)
                if digit.axis is None or axes[digit.axis] is None
                else Digit(digit.size, axes[digit.axis], digit.stride)
                for digit in self.digits
            )
        )


@frozen()
class Fragment:
    """One operand of a matrix instruction: which thread holds which element, and in what order."""

    threads: Layout
    elements: tuple[Digit, ...]
    """The digits of an element's place among a thread's operands, low bits of a register first."""

    def points(self) -> list[Point]:
        """The offset of each of a thread's elements, in the instruction's order."""
        return [locate(self.elements, number, 2) for number in range(count(self.elements))]
