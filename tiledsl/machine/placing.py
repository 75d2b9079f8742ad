"""Picks the device for `.on("auto")`."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable

from tiledsl.capability import Target
from tiledsl.codegen.backend import Plan, Problem
from tiledsl.errors import DeviceError, KernelError
from tiledsl.forks import delays_forks
from tiledsl.machine import prediction
from tiledsl.machine.inventory import HOST, Device, devices
from tiledsl.runtime.arguments import Call
from tiledsl.runtime.calls import MOST_PROBLEMS
from tiledsl.runtime.memo import Memo
from tiledsl.runtime.stages import Specialization

Planning = Callable[[Target], tuple[Specialization, Problem, Plan]]

_COPY_SECONDS = 1e-4
"""To allocate for one array, copy it and wait, however small it is."""


class Placer:
    """Remembers the choice for each problem that one kernel has met."""

    def __init__(self) -> None:
        self._chosen: Memo[Hashable, Device] = Memo(MOST_PROBLEMS)

    @delays_forks
    def device_for(self, call: Call, planning: Planning) -> Device:
        """The arrays of `call` are NumPy's."""
        key = call.binding, *call.sizes.values(), *call.placements.values(), *call.missing
        return self._chosen.get(key, lambda: _fastest(call, planning))


def _fastest(call: Call, planning: Planning) -> Device:
    # A quantized array's outline has a shape, but no more than one byte.
    spans = {name: view.span() for name, view in call.views.items()}
    given = {
        name: min(spans[name][1] - spans[name][0], math.prod(view.shape) * view.itemsize)
        for name, view in call.views.items()
    }
    made = [math.prod(output.shape) * output.dtype.itemsize for output in call.missing.values()]
    copies = [*given.values(), *(given[name] for name in call.written), *made]
    needed = sum(given.values()) + sum(made)

    times: dict[Device, float] = {}
    refusals: list[KernelError | DeviceError] = []
    for device in devices():
        if device.target is None:
            continue
        try:
            seconds = prediction.seconds(*planning(device.target))
        except KernelError as refusal:
            refusals.append(refusal)
            continue
        if device.name == HOST:
            times[device] = seconds
        elif needed > device.memory:
            message = f"the arrays take {needed} bytes, and {device.name} has {device.memory}"
            refusals.insert(0, DeviceError(message))
        else:
            moving = sum(copies) / device.target.link_bandwidth + len(copies) * _COPY_SECONDS
            times[device] = seconds + moving
    if not times:
        raise refusals[0]
    return min(times, key=times.__getitem__)
