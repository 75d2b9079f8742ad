"""Runs ONNX models on NumPy arrays, as fused kernels. It imports no torch."""

from importlib.util import find_spec as _find_spec

if _find_spec("onnx") is None:
    raise ModuleNotFoundError("tiledsl.onnx needs onnx: pip install 'tiledsl[onnx]'", name="onnx")

from tiledsl.onnx._errors import ModelError, UnsupportedError
from tiledsl.onnx._model import Model, load

__all__ = ["Model", "ModelError", "UnsupportedError", "load"]
