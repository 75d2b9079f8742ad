"""How each ONNX operator is written in the algebra. Importing a module fills the table."""

from tiledsl.onnx._operators import (  # noqa: F401
    elementwise,
    products,
    quantization,
    reductions,
    resizing,
    selections,
    shapes,
    windows,
)
from tiledsl.onnx._operators.table import LOWERINGS, Context, attributes_of, unsupported

__all__ = ["LOWERINGS", "Context", "attributes_of", "unsupported"]
