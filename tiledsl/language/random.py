"""Random numbers that depend only on a seed and an index, so that any schedule gives the same."""

from __future__ import annotations

import math

from tiledsl.ir.dtypes import f32, i64, u32, u64
from tiledsl.language.casts import astype
from tiledsl.language.context import Refusal
from tiledsl.language.elementwise import FUNCTIONS, where
from tiledsl.language.operands import as_tile
from tiledsl.language.tile import Tile

# The constants of Philox 4x32-10: Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as
# easy as 1, 2, 3" (2011).
_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def rand(seed: object, index: object) -> Tile:
    """An `f32` in [0, 1): the top 24 bits of word `index % 4` of Philox's counter `index // 4`."""
    place = _integer(index)
    words = _philox(_integer(seed), place >> 2)
    odd = (place & 1) != 0
    pairs = where(odd, words[1], words[0]), where(odd, words[3], words[2])
    return _uniform(where((place & 2) != 0, pairs[1], pairs[0]))


def randn(seed: object, index: object) -> Tile:
    """A standard normal `f32`. Indices `2 * i` and `2 * i + 1` are one Box-Muller pair."""
    place = _integer(index)
    words = _philox(_integer(seed), place >> 2)
    upper = (place & 2) != 0
    first, second = (_uniform(where(upper, words[i + 2], words[i])) for i in (0, 1))
    radius, angle = FUNCTIONS["sqrt"](-2 * FUNCTIONS["log"](1 - first)), math.tau * second
    return radius * where((place & 1) != 0, FUNCTIONS["sin"](angle), FUNCTIONS["cos"](angle))


def _integer(operand: object) -> Tile:
    tile = as_tile(operand)
    if not tile.dtype.is_integer:
        raise Refusal("dtype", f"a seed and an index must be integers, not {tile.type}")
    return astype(tile, u64 if tile.dtype is u64 else i64)


def _uniform(word: Tile) -> Tile:
    return astype(word >> 8, f32) * 2.0**-24


def _halves(wide: Tile) -> tuple[Tile, Tile]:
    return astype(wide, u32), astype(wide >> 32, u32)


def _philox(seed: Tile, counter: Tile) -> tuple[Tile, ...]:
    key = _halves(seed)
    words = (*_halves(counter), astype(0, u32), astype(0, u32))
    for _ in range(_ROUNDS):
        low0, high0 = _halves(astype(words[0], u64) * _MULTIPLIERS[0])
        low1, high1 = _halves(astype(words[2], u64) * _MULTIPLIERS[1])
        words = high1 ^ words[1] ^ key[0], low1, high0 ^ words[3] ^ key[1], low0
        key = key[0] + _KEY_STEPS[0], key[1] + _KEY_STEPS[1]
    return words
