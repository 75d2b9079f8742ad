"""Where MFMA and WMMA find each element. A lane's elements count from its low bits.

An instruction multiplies `side` by `k` and `k` by `side`, and treats its two factors alike.
"""

from __future__ import annotations

import numpy as np

from tiledsl.simulator.clocks import Indices


def factor(wave: int, side: int, k: int, each: int, bits: int) -> tuple[Indices, Indices]:
    """For each lane and each of its `each` elements: the row of A or column of B, and the term."""
    lane, element = np.indices((wave, each))
    group, line = np.divmod(lane, side)
    if each == k:
        # RDNA 3: the upper half of the wave repeats the lower.
        return line, element
    if wave == 32 and bits == 16:
        # RDNA 4: the halves take turns, with a pair of registers each.
        return line, element // 4 * 8 + group * 4 + element % 4
    return line, group * each + element


def sparse_factor(wave: int, side: int, k: int) -> tuple[Indices, Indices]:
    """As `factor`, for SMFMAC and SWMMAC on 16 bits. The lanes take turns, with 8 terms each.

    A's zeros count: each four elements stand for a register of A, and for four bits of its places.
    """
    lane, element = np.indices((wave, side * k // wave))
    group, line = np.divmod(lane, side)
    return line, (element // 8 * (wave // side) + group) * 8 + element % 8


def sums(wave: int, side: int, bits: int, repeated: bool) -> tuple[Indices, Indices]:
    """For each lane and each of its elements: the row and the column. RDNA 3 is `repeated`."""
    groups = wave // side
    lane, element = np.indices((wave, side // groups))
    group, column = np.divmod(lane, side)
    rows = 1 if repeated or bits == 64 else 8 if wave == 32 else 4
    return element // rows * rows * groups + group * rows + element % rows, column
