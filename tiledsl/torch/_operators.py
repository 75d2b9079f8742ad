"""Hands out the operator that stands for a call in torch's graphs."""

from __future__ import annotations

from typing import Any

from tiledsl.runtime.arguments import by_name
from tiledsl.runtime.kernel import Kernel
from tiledsl.runtime.pytorch.dispatch import rule_in_force
from tiledsl.runtime.pytorch.operators import operator_for
from tiledsl.runtime.pytorch.sites import Site


def as_operator(kernel: Kernel, /, *args: Any, **kwargs: Any) -> tuple[Any, tuple[Any, ...]]:
    """The custom operator for this call, and its operands, as `torch.library.opcheck` takes them.

    The operands are the tensors and the run-time scalars. Constants are part of the operator.
    """
    with kernel._naming_errors():
        arguments = by_name(kernel.definition.signature, args, kwargs)
        site = Site(kernel, rule_in_force(kernel._family.rule, arguments), arguments)
    operands = tuple(arguments[name] for name in site.operands)
    return operator_for(site, operands), operands
