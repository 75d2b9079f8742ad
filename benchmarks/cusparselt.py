"""cuSPARSELt's product with a 2:4 matrix, planned and tuned once. torch plans at every call."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from benchmarks import gpu
from benchmarks.harness import Contender

_COLUMN_MAJOR, _ROW_MAJOR = 1, 2
_BF16, _SUMS_IN_F32, _ALIGNMENT = 14, 2, 16
_WORKSPACE_BYTES = 1 << 28


@cache
def _library() -> ctypes.CDLL:
    """torch has loaded it."""
    return ctypes.CDLL("libcusparseLt.so.0")


def _call(name: str, *arguments: Any) -> None:
    """A tensor stands for its address. Every integer is passed in a whole register."""
    given = (x.data_ptr() if isinstance(x, gpu.torch.Tensor) else x for x in arguments)
    function = getattr(_library(), f"cusparseLt{name}")
    if status := function(*(ctypes.c_int64(x) if isinstance(x, int) else x for x in given)):
        raise RuntimeError(f"cusparseLt{name} gave the status {status}")


def _described(handle: Any, kind: str, matrix: Any, *more: int) -> Any:
    order = _ROW_MAJOR if matrix.is_contiguous() else _COLUMN_MAJOR
    form = *matrix.shape, max(matrix.stride()), _ALIGNMENT, _BF16, order
    _call(f"{kind}DescriptorInit", handle, descriptor := _opaque(), *form, *more)
    return descriptor


def _opaque() -> Any:
    return gpu.torch.zeros(16384, dtype=gpu.torch.uint8)


def _on_device(size: int) -> Any:
    return gpu.torch.empty(size, dtype=gpu.torch.uint8, device="cuda")


def product(a: Any, b: Any, c: Any) -> Contender:
    """What computes `c = a @ b` in `bf16`. `a` has the pattern, and is stored with its zeros."""
    handle, matmul, algorithm, plan = (_opaque() for _ in range(4))
    _call("Init", handle)
    is_turned = not b.is_contiguous()
    left = _described(handle, "Structured", a, 0)
    right, result = (_described(handle, "Dense", x) for x in (b.T if is_turned else b, c))
    matrices = left, right, result, result
    _call("MatmulDescriptorInit", handle, matmul, 0, int(is_turned), *matrices, _SUMS_IN_F32)
    _call("MatmulAlgSelectionInit", handle, algorithm, matmul, 0)
    _call("MatmulPlanInit", handle, plan, matmul, algorithm)

    stream = ctypes.c_void_p(gpu.torch.cuda.current_stream().cuda_stream)
    sizes = ctypes.c_size_t(), ctypes.c_size_t()
    _call("SpMMACompressedSize", handle, plan, *map(ctypes.byref, sizes))
    compressed, buffer = (_on_device(size.value) for size in sizes)
    _call("SpMMACompress", handle, plan, a, compressed, buffer, stream)
    one, zero = (ctypes.byref(ctypes.c_float(number)) for number in (1, 0))
    arguments = (
        one,
        compressed,
        b,
        zero,
        c,
        c,
        _on_device(_WORKSPACE_BYTES),
        ctypes.byref(stream),
        1,
    )
    _call("MatmulSearch", handle, plan, *arguments)

    # The plan points into the descriptors, so they must live as long.
    def multiply(kept: object = (matrices, matmul, algorithm)) -> Any:
        _call("Matmul", handle, plan, *arguments)
        return c

    return multiply
