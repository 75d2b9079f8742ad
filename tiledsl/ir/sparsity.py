"""The form in which matrix units take a 2:4 sparse matrix.

Of each aligned four along a row, two values are *kept*, zeros if need be. Their *places* in the
four, the lesser first, take two bits each, so a word of 16 bits describes 16 elements:

    [0, 5, 0, 7]   ->   kept [5, 7], places (1 | 3 << 2) ^ FIRST_TWO
"""

from __future__ import annotations

from tiledsl.ir.dtypes import i16

GROUP, KEPT = 4, 2
WORD, WORD_ELEMENTS = i16, 16
FIRST_TWO = 0b0100
"""Each group's places are stored xor this. So the zeros that are read past an array's edge name two
different places, as the instructions demand."""


def part_names(array: str) -> tuple[str, str]:
    """Of the arrays that hold the kept values, and their places."""
    return f"{array}.kept", f"{array}.places"
