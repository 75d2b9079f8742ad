"""A capability-typed tile language embedded in Python."""

# Names are grouped by what they are for.
# ruff: noqa: I001, RUF022

import importlib as _importlib
import math as _math
import typing as _typing

from tiledsl.capability import (
    AMX, ASYNC_COPY, DETERMINISTIC, FP4, FP8, FP8_FNUZ, MFMA, MMA, REPRODUCIBLE, SPARSE_2_4,
    TENSOR_CORES, TMA, WGMMA, WMMA,
)  # fmt: skip
from tiledsl.errors import (
    ArgumentError, CompilerError, DeviceError, ExecutionError, KernelError, KernelWarning,
    TargetError, TileError,
)  # fmt: skip
from tiledsl.formats.checkpoints import from_awq, from_bitsandbytes, from_gptq, from_mxfp4
from tiledsl.formats.quantized import quantize
from tiledsl.formats.sparse import prune24, sparse24
from tiledsl.frontend.source import from_source
from tiledsl.language.elementwise import FUNCTIONS as _FUNCTIONS
from tiledsl.language.helpers import func, target
from tiledsl.language.loops import blocks, grid
from tiledsl.language.memory import scratch, store, unchecked
from tiledsl.language.operands import dims
from tiledsl.language.public import (
    all, any, arange, argmax, argmin, argsort, atomic_add, atomic_and, atomic_compare_exchange,
    atomic_exchange, atomic_max, atomic_min, atomic_or, atomic_xor, broadcast_to, cdiv, clip,
    concatenate, cumsum, dot, flip, full, load, max, min, ones, permute, prod, rand, randn, reshape,
    sort, stack, sum, take_along_axis, topk, where, zeros, zeros_like,
)  # fmt: skip
from tiledsl.language.scans import reduce, scan
from tiledsl.machine.inventory import devices
from tiledsl.runtime.arrays.pycuda_arrays import pycuda_stream
from tiledsl.runtime.kernel import Kernel, kernel

if _typing.TYPE_CHECKING:
    from tiledsl.language.static import (
        Const, In, InOut, Out, Quantized, Sorted, Sparse24, Unique,
        bf16, bool_, f4e2m1, f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f8e8m0, f16, f32, f64,
        i4, i8, i16, i32, i64, nf4, u4, u8, u16, u32, u64,
    )  # fmt: skip
else:
    from tiledsl.ir.dtypes import (
        bf16, bool_, f4e2m1, f8e4m3, f8e4m3fnuz, f8e5m2, f8e5m2fnuz, f8e8m0, f16, f32, f64,
        i4, i8, i16, i32, i64, nf4, u4, u8, u16, u32, u64,
    )  # fmt: skip
    from tiledsl.formats.quantized import Quantized
    from tiledsl.formats.sparse import Sparse24
    from tiledsl.language.annotations import Const, In, InOut, Out, Sorted, Unique

inf = _math.inf

__all__ = [
    "AMX", "ASYNC_COPY", "DETERMINISTIC", "FP4", "FP8", "FP8_FNUZ", "MFMA", "MMA", "REPRODUCIBLE",
    "SPARSE_2_4", "TENSOR_CORES", "TMA", "WGMMA", "WMMA",
    "ArgumentError", "CompilerError", "DeviceError", "ExecutionError", "KernelError",
    "KernelWarning", "TargetError", "TileError",
    "Const", "In", "InOut", "Out", "Quantized", "Sorted", "Sparse24", "Unique",
    "bf16", "bool_", "f4e2m1", "f8e4m3", "f8e4m3fnuz", "f8e5m2", "f8e5m2fnuz", "f8e8m0", "f16",
    "f32", "f64", "i4", "i8", "i16", "i32", "i64", "nf4", "u4", "u8", "u16", "u32", "u64",
    "Kernel", "devices", "dims", "from_source", "func", "kernel", "pycuda_stream", "target",
    "from_awq", "from_bitsandbytes", "from_gptq", "from_mxfp4", "prune24", "quantize", "sparse24",
    "blocks", "grid", "load", "scratch", "store", "unchecked",
    "atomic_add", "atomic_and", "atomic_compare_exchange", "atomic_exchange", "atomic_max",
    "atomic_min", "atomic_or", "atomic_xor",
    "arange", "full", "ones", "zeros", "zeros_like", "rand", "randn",
    "cdiv", "clip", "dot", "inf", "where",
    "all", "any", "argmax", "argmin", "cumsum", "max", "min", "prod", "reduce", "scan", "sum",
    "argsort", "sort", "topk",
    "broadcast_to", "concatenate", "flip", "permute", "reshape", "stack", "take_along_axis",
]  # fmt: skip

# `exp`, `maximum` and the like are no more than their primitives, so they are not listed again.
globals().update(_FUNCTIONS)
__all__ += _FUNCTIONS


def __getattr__(name: str) -> _typing.Any:
    if name in ("kernels", "onnx", "testing", "torch"):
        return _importlib.import_module(f"tiledsl.{name}")
    if name == "__version__":
        return _importlib.import_module("importlib.metadata").version("tiledsl")
    raise AttributeError(f"module 'tiledsl' has no attribute {name!r}")
