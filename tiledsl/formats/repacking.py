"""Makes the copy of a 2:4 sparse array that matrix units read. `ir/sparsity.py` has its form."""

from __future__ import annotations

import math

from tiledsl.formats import arrays
from tiledsl.formats.arrays import Array
from tiledsl.ir.dtypes import DTYPES
from tiledsl.ir.sparsity import FIRST_TWO, GROUP, WORD, WORD_ELEMENTS

_ROW_STEP, _COLUMN_STEP = 8, 32
"""They make the lines of both parts start at multiples of 16 bytes."""


def repacked(elements: Array, nonzero: Array) -> tuple[Array, Array]:
    """The kept values, and their places. It never waits for a device.

    The words of neighbouring rows are neighbours, since a tile has many rows but few words in each.
    """
    xp, (*leading, length) = arrays.library(elements), elements.shape
    rows = math.prod(leading)
    room = -(-rows // _ROW_STEP) * _ROW_STEP, -(-length // _COLUMN_STEP) * _COLUMN_STEP

    def quarters(array: Array) -> list[Array]:
        whole = arrays.padded(array.reshape(rows, length), room)
        return [whole[:, place::GROUP] for place in range(GROUP)]

    # On the bits, since torch cannot choose among 8-bit floats.
    values = quarters(arrays.viewed(elements, DTYPES[f"i{8 * elements.itemsize}"]))
    used = quarters(nonzero)
    first = arrays.cast(~used[0], WORD) + arrays.cast(~(used[0] | used[1]), WORD)
    last = used[3] | (first == 2)
    second = 1 + arrays.cast(last, WORD) + arrays.cast(last | used[2] | (first == 1), WORD)

    def chosen(place: Array, least: int) -> Array:
        later = xp.where(place == least + 1, values[least + 1], values[least + 2])
        return xp.where(place == least, values[least], later)

    pairs = arrays.contiguous(xp.stack([chosen(first, 0), chosen(second, 1)], -1))
    kept = pairs.reshape(room[0], room[1] // 2)[:rows, : length // 2]
    nibbles, each = (first | second << 2) ^ FIRST_TWO, WORD_ELEMENTS // GROUP
    words: Array = sum(nibbles[:, place::each] << 4 * place for place in range(each))
    places = arrays.contiguous(words.T).T[:rows, : -(-length // WORD_ELEMENTS)]
    return (
        arrays.viewed(kept, arrays.dtype_of(elements)).reshape(*leading, kept.shape[1]),
        places.reshape(*leading, places.shape[1]),
    )
