"""The meaning of AMD's own instructions.

The layouts here are formulas, which a test compares with AMD's own data. None comes from the
compiler's tables, or the simulator would only agree with the compiler.
"""

from tiledsl.simulator.amd import matrices

__all__ = ["matrices"]
