"""Decides which calls torch has to see: those that it differentiates, and those that it traces."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from tiledsl.errors import ArgumentError, TileError
from tiledsl.runtime.arrays.tensors import is_virtual, missing_rule
from tiledsl.runtime.pytorch.operators import operator_for
from tiledsl.runtime.pytorch.sites import Site, as_tuple

if TYPE_CHECKING:
    from tiledsl.runtime.kernel import Kernel
    from tiledsl.runtime.pytorch.rules import Rule


def divert(
    kernel: Kernel, rule: Rule | None, arguments: Mapping[str, object]
) -> Callable[[], object] | None:
    """What makes the call through torch, or None if torch need not know of it."""
    if torch.jit.is_tracing():
        raise ArgumentError(
            "torch.jit.trace cannot see what a kernel does, so its program would be wrong; "
            "use torch.compile or torch.export"
        )
    tensors = [each for each in arguments.values() if isinstance(each, torch.Tensor)]
    traced = any(map(is_virtual, tensors)) or get_proxy_mode() is not None
    rule = rule_in_force(rule, arguments)
    if not (traced or rule):
        return None
    site = Site(kernel, rule, arguments)
    operands = [arguments[name] for name in site.operands]
    if not traced:
        return lambda: site.returned(arguments, _Recorded.apply(site, *operands))
    operator = operator_for(site, operands)
    return lambda: site.returned(arguments, _dispatched(operator, operands))


def _dispatched(operator: Any, operands: Sequence[object]) -> tuple[object, ...]:
    try:
        return as_tuple(operator(*operands))
    except RuntimeError as error:
        # DTensor wraps whatever a sharding rule raises.
        if isinstance(error.__cause__, TileError):
            raise error.__cause__ from None
        raise


def rule_in_force(rule: Rule | None, arguments: Mapping[str, Any]) -> Rule | None:
    """None unless gradients are being recorded for an argument."""
    if torch.is_grad_enabled():
        for name, argument in arguments.items():
            if isinstance(argument, torch.Tensor) and argument.requires_grad:
                if rule is None:
                    raise missing_rule(name)
                return rule
    return None


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    """Does what the site's operator would, without the time that torch's dispatcher takes."""

    @staticmethod
    def forward(context: Any, site: Site, *operands: object) -> tuple[object, ...]:
        context.site, made = site, site.run(*operands)
        site.save(context, operands, made)
        return made

    @staticmethod
    def backward(context: Any, *gradients: object) -> tuple[object, ...]:
        return None, *context.site.backward(context, *gradients)
