"""The lane instructions that only NVIDIA's chips have. Each is one PTX instruction."""

from __future__ import annotations

import numpy as np

from tiledsl.codegen.gpu.coarse import flushed
from tiledsl.codegen.gpu.lanes import Address, Instruction, Operand, Register
from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DType
from tiledsl.ir.primitives import FLOATS, Primitive

# The special function unit, on f32. Those marked `ftz` read and give subnormals as zero.
EX2 = Primitive("ex2.approx", 1, FLOATS, np.exp2)
EX2_FTZ = Primitive("ex2.approx.ftz", 1, FLOATS, lambda x: flushed(np.exp2(x)))
RCP_FTZ = Primitive("rcp.approx.ftz", 1, FLOATS, lambda x: flushed(1 / flushed(x)))
RSQRT = Primitive("rsqrt.approx", 1, FLOATS, lambda x: 1 / np.sqrt(x))
DIV_FULL = Primitive("div.full", 2, FLOATS, np.divide)
APPROXIMATE = (EX2, EX2_FTZ, RCP_FTZ, RSQRT, DIV_FULL)


@frozen(eq=False)
class Elect(Instruction):
    """Gives true in one lane of the warp, which need not be the first. All lanes take part."""

    result: Register


@frozen(eq=False)
class MbarrierInit(Instruction):
    barrier: Address
    arrivals: int


@frozen(eq=False)
class MbarrierArrive(Instruction):
    """One arrival for each thread where `when` holds, which also expects `expect_bytes` more."""

    barrier: Address
    expect_bytes: int = 0
    when: Operand | None = None


@frozen(eq=False)
class MbarrierWait(Instruction):
    """Waits until the phase of this parity is over. On a new barrier, parity 1 passes at once."""

    barrier: Address
    parity: Operand


@frozen(eq=False)
class FenceAsyncProxy(Instruction):
    """Orders the ordinary shared writes that precede it before later uses by TMA or `wgmma`.

    They are this thread's own, and those of others that a barrier has put before it.
    """


@frozen(eq=False)
class TmaLoad(Instruction):
    """Copies one box of a tensor map, whose `i32` corner is given innermost first."""

    destination: Address
    tensor_map: int
    corner: tuple[Operand, ...]
    barrier: Address


@frozen(eq=False)
class TmaStore(Instruction):
    source: Address
    tensor_map: int
    corner: tuple[Operand, ...]


@frozen(eq=False)
class TmaStoreCommit(Instruction):
    """Closes this thread's group of bulk stores."""


@frozen(eq=False)
class TmaStoreWait(Instruction):
    """Waits until all but the latest `pending` groups have read their shared memory."""

    pending: int


@frozen(eq=False)
class PrefetchTensorMap(Instruction):
    tensor_map: int


@frozen(eq=False)
class CopyAsync(Instruction):
    """`cp.async` of 4, 8 or 16 bytes. Only the first `valid_bytes` are read; the rest are zero."""

    destination: Address
    source: Address
    size: int
    valid_bytes: Operand


@frozen(eq=False)
class CopyAsyncCommit(Instruction):
    """Closes this thread's group of `cp.async` copies."""


@frozen(eq=False)
class CopyAsyncArrive(Instruction):
    """One arrival for each thread, made once all its earlier `cp.async` copies have landed.

    It publishes no ordinary store, and the copies count as ordinary writes for `FenceAsyncProxy`.
    """

    barrier: Address


@frozen(eq=False)
class CopyAsyncWait(Instruction):
    pending: int


@frozen(eq=False)
class StoreMatrix(Instruction):
    """`stmatrix.m8n8.b16` of one, two or four `u32`."""

    address: Address
    values: tuple[Operand, ...]
    transposed: bool = False


@frozen(eq=False)
class LoadMatrix(Instruction):
    """`ldmatrix.m8n8.b16` of one, two or four `u32`."""

    results: tuple[Register, ...]
    address: Address
    transposed: bool = False


@frozen()
class Metadata:
    """Makes a product sparse: `a` holds the kept half of a 2:4 matrix, and `b` has twice the k."""

    register: Operand
    """Four bits for each group of four: the places of its two kept values, the lesser first."""
    selector: int
    """For 16-bit factors, which two of each four lanes give their registers. Otherwise 0."""


@frozen(eq=False)
class Mma(Instruction):
    """`mma.sync`: `results = a @ b + c` for m16, n8 and 32 bytes of k, by one warp.

    `a` is four registers of 32 bits and `b` two. `c` and `results` are four `f32`, or `i32` for
    integers. An `f32` operand is read as tf32. Turing's forms have 16 bytes of k, and for integers
    m8, with as many fewer registers.
    """

    results: tuple[Register, ...]
    a: tuple[Operand, ...]
    b: tuple[Operand, ...]
    c: tuple[Operand, ...]
    a_dtype: DType
    b_dtype: DType
    metadata: Metadata | None = None

    @property
    def shape(self) -> str:
        return f"m{4 * len(self.results)}n8k{16 * len(self.b) // self.b_dtype.itemsize}"


@frozen(eq=False)
class SetMaxRegisters(Instruction):
    """`setmaxnreg`, by a whole warpgroup."""

    count: int
    increase: bool


@frozen()
class SharedMatrix:
    """A `wgmma` operand in shared memory: the fields of its descriptor, in bytes."""

    start: Address
    leading_offset: int
    stride_offset: int
    swizzle: int
    """32, 64 or 128."""
    transposed: bool = False
    """M or N, not K, is contiguous."""


@frozen(eq=False)
class WgmmaFence(Instruction):
    """`wgmma.fence`. No instruction that touches the variables `results` moves across it."""

    results: tuple[Register, ...]


@frozen(eq=False)
class Wgmma(Instruction):
    """`results += a @ b` for m64, the `n` that `results` implies, and 32 bytes of k.

    `results` are variables, in flight until a wait covers them. An `f32` operand is read as tf32.
    """

    results: tuple[Register, ...]
    a: SharedMatrix | tuple[Operand, ...]
    b: SharedMatrix
    a_dtype: DType
    b_dtype: DType
    accumulate: Operand
    """A bool. If false, what `results` held is ignored, and need not have been written."""
    metadata: Metadata | None = None

    @property
    def shape(self) -> str:
        return (
            f"m64n{2 * len(self.results)}k{(64 if self.metadata else 32) // self.b_dtype.itemsize}"
        )


@frozen(eq=False)
class WgmmaCommit(Instruction):
    """Closes the warpgroup's group of `wgmma`s."""


@frozen(eq=False)
class WgmmaWait(Instruction):
    """Waits for all but the latest `pending` groups. No use of `results` moves before it."""

    results: tuple[Register, ...]
    pending: int
    stays: bool = False
    """ptxas moves no arithmetic from before it to after it. That costs a few dozen clocks."""
