"""The register that tells a sparse instruction where its kept values stand."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from tiledsl.codegen.gpu.context import Context
from tiledsl.codegen.gpu.lanes import Load, Operand, Register
from tiledsl.codegen.gpu.shared import Swizzled
from tiledsl.codegen.gpu.staged import SPARSE_DEPTH, Issue
from tiledsl.codegen.nvidia.instructions import Metadata
from tiledsl.ir import primitives as prim
from tiledsl.ir.sparsity import FIRST_TWO, WORD, WORD_ELEMENTS

_UPPER_ROWS = 8


def reader(ctx: Context, op: Issue, row: Operand) -> Callable[[int, int], Metadata | None]:
    """Gives it for the warp's 16 rows from `row + top` on, and the instruction that starts at `k`.

    The four lanes that hold two rows of the sums share out those rows' words, for 64 of k.
    """
    if op.places is None:
        return lambda top, k: None
    b, shared = ctx.b, ctx[op.places]
    assert isinstance(shared, Swizzled)
    line, lane = b.divide(ctx.threads.lane, 4)
    if op.a.dtype.bits == 16:
        position, halves = [b.plus(row, line), lane], [(0, 0), (_UPPER_ROWS, 0)]
    else:
        later, lower = b.divide(lane, 2)
        position = [b.plus(b.plus(row, line), b.times(lower, _UPPER_ROWS)), b.times(later, 2)]
        halves = [(0, 0), (0, 1)]

    @cache
    def register(top: int, word: int) -> Operand:
        loaded = [Register(WORD) for _ in halves]
        for half, (y, x) in zip(loaded, halves, strict=True):
            b.add(Load((half,), shared.address(b, position, (top + y, word + x))))
        return b.compute(prim.XOR, b.pack(loaded), FIRST_TWO * 0x11111111)

    def read(top: int, k: int) -> Metadata:
        within = k % SPARSE_DEPTH
        return Metadata(register(top, (k - within) // WORD_ELEMENTS), within // op.unit.k)

    return read
