"""Times a device, and writes the table under which the cost model predicts those times."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import tiledsl as tile
from tiledsl import In, Out, kernels
from tiledsl.capability import schema
from tiledsl.errors import TileError
from tiledsl.files import write_atomically
from tiledsl.ir.dtypes import DType, bf16, f16, f32
from tiledsl.machine import prediction
from tiledsl.machine.inventory import Device, table_path
from tiledsl.runtime.arrays.cuda_arrays import download, upload
from tiledsl.runtime.arrays.ndarrays import view_ndarray
from tiledsl.runtime.kernel import Kernel
from tiledsl.runtime.processors import Gpu

_ROUND_SECONDS, _ROUNDS = 0.03, 3
_CACHES_COPIED, _LEAST_COPIED = 4, 1 << 26
"""A copy must be this much larger than the last cache, to time the memory behind it."""
_CPU_SIDE, _GPU_SIDE = 1024, 4096

N = tile.dims("N")


@tile.kernel
def _copy(x: In[f32, N], y: Out[f32, N]):  # type: ignore[no-untyped-def]
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[n]  # type: ignore[index]


def measure(device: Device) -> Path:
    """`device` has its shipped table. Gives the path of the new one."""
    target, bench = device.target, _Bench(device)
    assert target
    figures: dict[str, tuple[Any, str]] = {}
    with device._entered():
        size = min(max(_CACHES_COPIED * target.caches[-1], _LEAST_COPIED), device.memory // 8)
        x = np.ones(size // f32.itemsize, f32.numpy)
        seconds, gain = bench.time(_copy, x, x.copy())
        speed = _speed(2 * x.nbytes / seconds)
        figures["bandwidth"] = _speed(target.bandwidth * gain), f"a copy moved {speed}"
        if bench.gpu:
            speed = _speed(bench.transfers(x))
            figures["link_bandwidth"] = speed, f"an array went there and back at {speed}"
        if not target.matmul(f32):
            gain, seen = bench.product(f32)
            figures["vector_rate"] = round(target.vector_rate * gain, 2), seen
        if dtype := next(filter(target.matmul, (bf16, f16)), None):
            gain, seen = bench.product(dtype)
            figures["rate_factor"] = round(gain, 3), seen
    table = {
        "format": schema.FORMAT,
        "name": f"{target.name}_measured",
        "description": f"{device.model}, as measured",
        "extends": target.name,
        "cores": target.cores,
        **{key: value for key, (value, _) in figures.items()},
        "sources": [
            {"figures": key, "source": f"Measured: {s}"} for key, (_, s) in figures.items()
        ],
    }
    path = table_path(device)
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, yaml.safe_dump(table, sort_keys=False).encode())
    except OSError as error:
        raise TileError(f"cannot save the table {path}: {error}") from error
    return path


def _speed(bytes_a_second: float) -> str:
    return f"{bytes_a_second / 1e9:.2f} GB/s"


class _Bench:
    def __init__(self, device: Device) -> None:
        assert device.target
        self._target = device.target
        self.gpu = device._processor.memory if isinstance(device._processor, Gpu) else None

    def time(self, kernel: Kernel, *arrays: Any) -> tuple[float, float]:
        """The seconds of a call, and how many times as fast as predicted that is."""
        predicted = prediction.seconds(*kernel._planned(self._target, arrays, {}))
        if self.gpu:
            arrays = tuple(upload(view_ndarray(array), self.gpu) for array in arrays)
        seconds = self._least(lambda: kernel(*arrays))
        return seconds, predicted / seconds

    def product(self, dtype: DType) -> tuple[float, str]:
        """A chip that is short of power multiplies zeros faster, so the factors are random."""
        side = _GPU_SIDE if self.gpu else _CPU_SIDE
        a = np.random.default_rng(0).standard_normal((side, side), np.float32).astype(dtype.numpy)
        seconds, gain = self.time(kernels.matmul, a, a.T.copy(), a.copy())
        return gain, f"a product of {dtype} ran at {2 * side**3 / seconds / 1e12:.3g} TFLOP/s"

    def transfers(self, array: Any) -> float:
        gpu = self.gpu
        assert gpu
        seconds = self._least(lambda: download(upload(view_ndarray(array), gpu).view, gpu.stream()))
        return float(2 * array.nbytes / seconds)

    def _least(self, run: Callable[[], object]) -> float:
        def timed(calls: int) -> float:
            start = time.perf_counter()
            for _ in range(calls):
                run()
            if self.gpu:
                self.gpu.api.synchronize(self.gpu.stream())
            return (time.perf_counter() - start) / calls

        # The first two calls compile the kernel, and then its launcher.
        timed(2)
        calls = max(round(_ROUND_SECONDS / timed(1)), 1)
        return min(timed(calls) for _ in range(_ROUNDS))
