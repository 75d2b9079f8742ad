"""Torch's operators in terms of the algebra. Torch's decompositions reduce the rest to these."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch._decomp import core_aten_decompositions, get_decompositions

from tiledsl.torch._lowerings import (  # noqa: F401
    attention,
    elementwise,
    indexing,
    layers,
    pooling,
    reductions,
    shapes,
)
from tiledsl.torch._lowerings.table import LOWERINGS, Result, aten

__all__ = ["LOWERINGS", "Result", "decompositions"]

_FURTHER = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional
    _fused_rms_norm _fused_rms_norm_backward _native_batch_norm_legit
    _native_batch_norm_legit_functional _native_batch_norm_legit_no_training adaptive_max_pool2d
    adaptive_max_pool3d addmv batch_norm_backward dist elu gelu_backward grid_sampler_2d hardtanh
    ldexp leaky_relu linalg_vector_norm narrow_copy native_batch_norm
    native_batch_norm_backward native_group_norm native_layer_norm_backward permute_copy
    reflection_pad1d reflection_pad2d reflection_pad3d repeat replication_pad1d replication_pad2d
    replication_pad3d tril_indices triu_indices unbind_copy upsample_bilinear2d upsample_nearest1d
    upsample_nearest2d upsample_nearest3d view_copy
"""
"""Torch has decompositions of these too, but leaves them out of its core set."""


@functools.cache
def decompositions() -> dict[Any, Any]:
    further = [getattr(aten, name) for name in _FURTHER.split() if hasattr(aten, name)]
    table = {**core_aten_decompositions(), **get_decompositions(further)}
    table |= {
        op: _for_floats(rule) for op, rule in table.items() if op.overloadpacket is aten.linspace
    }
    return {op: rule for op, rule in table.items() if op.overloadpacket not in LOWERINGS}


def _for_floats(rule: Callable[..., object]) -> Callable[..., object]:
    """Of integers, torch's decomposition of `linspace` gives other values than eager does."""

    def decompose(*args: object, **kwargs: Any) -> object:
        is_float = (dtype := kwargs.get("dtype")) is None or dtype.is_floating_point
        return rule(*args, **kwargs) if is_float else NotImplemented

    return decompose
