"""What a kernel's author touches. Each operation has its type rule, meaning and IR in one place."""

# A tile's methods reach the operations that are built on tiles as attributes of this package.
from tiledsl.language import casts, elementwise, loops, matmul, memory, operands, shapes, subscripts

__all__ = ["casts", "elementwise", "loops", "matmul", "memory", "operands", "shapes", "subscripts"]
