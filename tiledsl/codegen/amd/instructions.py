"""The lane instructions that only AMD's chips have."""

from __future__ import annotations

import numpy as np

from tiledsl.capability import Family
from tiledsl.codegen.gpu.coarse import flushed
from tiledsl.codegen.gpu.lanes import Instruction, Operand, Register
from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType
from tiledsl.ir.primitives import FLOATS, Primitive

# On f32, and named as LLVM's intrinsics. The instructions read and give subnormals as zero, so for
# the first LLVM scales around one.
EXP2 = Primitive("exp2", 1, FLOATS, np.exp2)
EXP2_FTZ = Primitive("amdgcn.exp2", 1, FLOATS, lambda x: flushed(np.exp2(x)))
RCP_FTZ = Primitive("amdgcn.rcp", 1, FLOATS, lambda x: flushed(1 / flushed(x)))
APPROXIMATE = (EXP2, EXP2_FTZ, RCP_FTZ)
_SPARSE_NAMES = {Family.MFMA: "smfmac", Family.WMMA: "swmmac"}


@frozen(eq=False)
class MatrixProduct(Instruction):
    """One MFMA or WMMA: `c + a @ b`, for a square `c`. All lanes of the wave take part.

    Factors narrower than 32 bits are packed into `u32`s, low bits first.
    """

    results: tuple[Register, ...]
    a: tuple[Operand, ...]
    b: tuple[Operand, ...]
    c: tuple[Operand, ...]
    family: Family
    side: int
    k: int
    a_dtype: DType
    b_dtype: DType
    tf32: bool = False
    places: Operand | None = None
    """Makes it SMFMAC or SWMMAC: `a` holds the kept half of a 2:4 matrix, and the low bits of this
    `u32` say where in its four each of the lane's values stands."""

    @property
    def mnemonic(self) -> str:
        shape = f"{self.side}x{self.side}x{self.k}"
        name = _SPARSE_NAMES[self.family] if self.places else self.family.value.lower()
        return f"v_{name}_{self.results[0].dtype}_{shape}"
