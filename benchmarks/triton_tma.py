"""A persistent Triton matmul that moves its tiles by TMA, as a peer for large products."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from benchmarks import gpu
from benchmarks.harness import Contender

_ROWS, _DEPTH = 128, 64


class _Setting(NamedTuple):
    columns: int
    warps: int
    stages: int
    halved: bool
    """Whether a tile is stored in two halves, which leaves shared memory for one more stage."""


_SETTINGS = (
    _Setting(256, warps=8, stages=3, halved=False),
    _Setting(256, warps=8, stages=4, halved=True),
    _Setting(128, warps=4, stages=5, halved=False),
    _Setting(128, warps=8, stages=5, halved=False),
)


@triton.jit
def _corner(tile, down, across, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """Tiles go in bands of eight rows, so that neighbours share their factors in L2."""
    top, place = tile // (8 * across) * 8, tile % (8 * across)
    height = min(down - top, 8)
    return (top + place % height) * ROWS, place // height * COLUMNS


@triton.jit
def _kernel(a, b, c, M, N, K, CORES: tl.constexpr, COLUMNS: tl.constexpr, NXK: tl.constexpr):
    ROWS: tl.constexpr = a.block_shape[0]
    DEPTH: tl.constexpr = a.block_shape[1]
    down, across = tl.cdiv(M, ROWS), tl.cdiv(N, COLUMNS)
    # With a count of its own, a tile's stores overlap the next tile's loads.
    stored = tl.program_id(0)
    for tile in tl.range(tl.program_id(0), down * across, CORES, flatten=True):
        m, n = _corner(tile, down, across, ROWS, COLUMNS)
        acc = tl.zeros((ROWS, COLUMNS), tl.float32)
        for step in range(tl.cdiv(K, DEPTH)):
            k = step * DEPTH
            acc = tl.dot(a.load([m, k]), b.load([n, k]).T if NXK else b.load([k, n]), acc)
        m, n = _corner(stored, down, across, ROWS, COLUMNS)
        stored += CORES
        if c.block_shape[1] == COLUMNS:
            c.store([m, n], acc.to(c.dtype))
        else:
            left, right = acc.reshape(ROWS, 2, COLUMNS // 2).permute(0, 2, 1).split()
            c.store([m, n], left.to(c.dtype))
            c.store([m, n + COLUMNS // 2], right.to(c.dtype))


def _matmul(setting: _Setting, a: Any, b: Any) -> Any:
    (m, k), n, columns = a.shape, b.shape[1], setting.columns
    c, transposed = a.new_empty((m, n)), not b.is_contiguous()
    tiles = [
        (a, [_ROWS, _DEPTH]),
        (b.T, [columns, _DEPTH]) if transposed else (b, [_DEPTH, columns]),
        (c, [_ROWS, columns // 2 if setting.halved else columns]),
    ]
    descriptors = [TensorDescriptor.from_tensor(*each) for each in tiles]
    cores = torch.cuda.get_device_properties(a.device).multi_processor_count
    launch = partial(_kernel[(cores,)], num_warps=setting.warps, num_stages=setting.stages)
    launch(*descriptors, m, n, k, cores, columns, transposed)
    return c


def tuned_matmul(a: Any, b: Any) -> Contender:
    """The fastest of the settings for these factors."""
    return min((partial(_matmul, each, a, b) for each in _SETTINGS), key=gpu.device_seconds)
