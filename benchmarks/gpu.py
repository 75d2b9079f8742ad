"""What the GPU rows share: random data, checks, and timing by device events."""

from __future__ import annotations

import importlib.util
import statistics
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from benchmarks.harness import Case, Contender, Row
from tiledsl import Kernel
from tiledsl.capability import Target, load_target
from tiledsl.runtime.cuda import driver

if importlib.util.find_spec("torch"):
    import torch

_FLUSH_BYTES = 1 << 29
_SECONDS = 0.02
"""About how long one contender runs in a round. Longer rounds would measure the power limit."""


def unavailable() -> str | None:
    if not importlib.util.find_spec("torch"):
        return "it needs torch"
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        return "it needs a Hopper GPU"
    return None


def row(title: str, must: float, goal: float, cases: Callable[[], Iterable[Case]]) -> Row:
    return Row(title, must, goal, cases, timer=device_seconds, unavailable=unavailable)


@cache
def _ballast() -> Any:
    return torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda")


def median_seconds(contender: Contender, calls: int) -> float:
    """Each call follows a flush of L2, which also hides its launch."""
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(calls)]
    for start, stop in events:
        _ballast().zero_()
        start.record()
        contender()
        stop.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(stop) for start, stop in events)) / 1e3


def device_seconds(contender: Contender) -> float:
    return median_seconds(contender, min(max(int(_SECONDS / median_seconds(contender, 2)), 3), 30))


class Call:
    """A kernel with its arguments, as a contender that can also be asked about its schedule."""

    def __init__(self, kernel: Kernel, *args: Any, **kwargs: Any) -> None:
        self.kernel, self.args, self.kwargs = kernel, args, kwargs

    def __call__(self) -> Any:
        return self.kernel(*self.args, **self.kwargs)

    def pinned(self, pins: dict[str, int]) -> Call:
        return Call(self.kernel.schedule(**pins), *self.args, **self.kwargs)

    def predicted_seconds(self) -> float | None:
        return self.kernel.explain(_this_gpu(), *self.args, **self.kwargs).seconds

    def schedules(self) -> list[dict[str, int]]:
        special, problem, _ = self.kernel._planned(_this_gpu(), self.args, self.kwargs)
        return special.backend.candidates(special.kernel, special.target, problem, {})


def _this_gpu() -> Target:
    device = driver.current_device()
    return replace(load_target("sm_90"), cores=device.cores, bandwidth=device.bandwidth)


def normal(*shape: int, dtype: str = "bfloat16", scale: float = 1) -> Any:
    return (torch.randn(shape, device="cuda") * scale).to(getattr(torch, dtype))


def agrees(reference: Callable[[], Any], tolerance: float = 1e-2) -> Callable[[Any], None]:
    """Compares in the 2-norm with a reference that is computed in `f32`."""

    def check(result: Any) -> None:
        expected = reference()
        pairs = (
            zip(result, expected, strict=True)
            if isinstance(result, tuple)
            else [(result, expected)]
        )
        for ours, theirs in pairs:
            error = float((ours.float() - theirs).norm() / theirs.norm())
            if not error < tolerance:
                raise AssertionError(f"the relative error is {error:.3g}")

    return check


def compiled(name: str, function: Callable[..., Any], *args: Any) -> dict[str, Contender]:
    """A function through `torch.compile`, untuned and tuned, since either may be faster."""
    modes = {name: "default", f"{name}, tuned": "max-autotune-no-cudagraphs"}
    return {
        peer: partial(torch.compile(function, mode=mode, dynamic=False), *args)
        for peer, mode in modes.items()
    }


def copy_of(moved_bytes: int) -> dict[str, Contender]:
    """A device copy that reads and writes this many bytes in all."""
    source = normal(moved_bytes // 4)
    target = torch.empty_like(source)
    return {"copy": lambda: target.copy_(source)}
