"""The meaning of NVIDIA's own instructions.

All layouts here are written from the PTX ISA and checked against CUTLASS. None comes from the
compiler's tables, or the simulator would only agree with the compiler.
"""

from tiledsl.simulator.nvidia import copies, matrices, mbarriers, tma, warpgroups

__all__ = ["copies", "matrices", "mbarriers", "tma", "warpgroups"]
