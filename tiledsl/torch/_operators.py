"""Shows a kernel's call as torch sees it: as an operator, with a sharding rule."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from tiledsl.formats.passing import taken_apart
from tiledsl.runtime.arguments import by_name
from tiledsl.runtime.kernel import Kernel
from tiledsl.runtime.pytorch.dispatch import rule_in_force
from tiledsl.runtime.pytorch.operators import operator_for
from tiledsl.runtime.pytorch.sites import Site


def as_operator(kernel: Kernel, /, *args: Any, **kwargs: Any) -> tuple[Any, tuple[Any, ...]]:
    """The custom operator for this call, and its operands, as `torch.library.opcheck` takes them.

    The operands are the tensors and the run-time scalars. Constants are part of the operator.
    """
    site, operands = _site(kernel, args, kwargs)
    return operator_for(site, operands), operands


def explain_sharding(kernel: Kernel, /, *args: Any, **kwargs: Any) -> str:
    """A line for each dim: that this call on DTensors splits along it, or why it does not.

    The arguments may be plain tensors, and no process group is needed.
    """
    with torch.no_grad():
        site, operands = _site(kernel, args, kwargs)
    devices = (operand.device.type for operand in operands if isinstance(operand, torch.Tensor))
    return str(site.splitting(operands, next(devices, "cpu")))


def _site(
    kernel: Kernel, args: tuple[object, ...], kwargs: Mapping[str, object]
) -> tuple[Site, tuple[Any, ...]]:
    signature = kernel.definition.signature
    with kernel._naming_errors():
        arguments = by_name(signature, args, kwargs)
        if signature.formatted:
            arguments = taken_apart(signature, arguments, kernel._options.target)
            kernel = kernel._plain
        site = Site(kernel, rule_in_force(kernel._family.rule, arguments), arguments)
    return site, tuple(arguments[name] for name in site.operands)
