"""What the CPU lowering needs to know of a target."""

from __future__ import annotations

from tiledsl.capability.target import Target
from tiledsl.frozen import frozen

CACHE_LINE = 64


@frozen()
class Chip:
    target: Target

    @property
    def lanes(self) -> int:
        """The elements in one step of a vector loop, of any dtype: one register of `f32`."""
        return self.target.vector_bits // 32

    @property
    def first_cache(self) -> int:
        return self.target.caches[0]

    @property
    def own_cache(self) -> int:
        """The largest cache that a core has to itself."""
        return max(self.target.caches[:-1], default=self.first_cache)

    @property
    def register_tile(self) -> tuple[int, int]:
        """The rows, and the registers in each, that a `dot` accumulates in: three quarters."""
        return 6, self.target.vector_registers // 8

    @property
    def has_masks(self) -> bool:
        """Whether an access under a mask is as fast as a plain one."""
        return self.has("avx512bw")

    @property
    def widest_atomic(self) -> int:
        """The bytes that it can compare and exchange at once. Early x86-64 chips lack 16."""
        return 16 if self.has("avx2") or self.has("neon") else 8

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or self.has("neon")

    def has(self, feature: str) -> bool:
        """Whether it has an extension, by LLVM's name."""
        return feature in self.target.llvm.enabled
