"""Runs ONNX models on NumPy arrays, as fused kernels. It imports no torch."""

from tiledsl import extras as _extras

_extras.require("onnx", "tiledsl.onnx", extra="onnx")

from tiledsl.onnx._errors import ModelError, UnsupportedError
from tiledsl.onnx._model import Model, load

__all__ = ["Model", "ModelError", "UnsupportedError", "load"]
