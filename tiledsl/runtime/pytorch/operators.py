"""Registers a site as a custom operator, whose fake outputs follow from the kernel's signature."""

from __future__ import annotations

import collections
import re
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from tiledsl import cache
from tiledsl.frontend.binding import constant_key
from tiledsl.runtime.arguments import as_result
from tiledsl.runtime.arrays.tensors import TO_TORCH
from tiledsl.runtime.arrays.view import is_a
from tiledsl.runtime.memo import Memo
from tiledsl.runtime.pytorch.sites import Site, as_tuple

_operators: Memo[Hashable, Any] = Memo(None)
"""Never forgotten, since a compiled graph may name any of them."""
_namesakes: collections.Counter[str] = collections.Counter()


def operator_for(site: Site, operands: Sequence[object]) -> Any:
    """It returns `site.made`: one as itself, several as a tuple, none as None."""
    parameters = (
        f"{_type(place, operand, name in site.written)} operand{place}"
        for place, (name, operand) in enumerate(zip(site.operands, operands, strict=True))
    )
    schema = f"({', '.join(parameters)}) -> ({', '.join('Tensor' for _ in site.made)})"
    key = site.kernel, site.rule, schema, *site.operands, constant_key(site.fixed)
    operator = _operators.get(key, lambda: _register(site, schema))
    # Importing DTensor takes a second, which only its users should pay.
    if any(is_a(operand, "torch.distributed.tensor", "DTensor") for operand in operands):
        from tiledsl.runtime.pytorch.sharding import register_sharding

        register_sharding(operator._opoverload, site)
    return operator


def _type(place: int, operand: object, written: bool) -> str:
    match operand:
        case torch.Tensor():
            return f"Tensor(a{place}!)" if written else "Tensor"
        case bool() | torch.SymBool():
            return "bool"
        case int() | torch.SymInt():
            return "SymInt"
    return "float"


def _register(site: Site, schema: str) -> Any:
    def run(*operands: object) -> object:
        return as_result(site.run(*operands))

    def save(ctx: Any, inputs: Sequence[object], output: object) -> None:
        site.save(ctx, inputs, as_tuple(output))

    written = [f"operand{site.operands.index(name)}" for name in site.written]
    operator = torch.library.custom_op(
        _name(site, schema), run, mutates_args=written, schema=schema
    )
    operator.register_fake(lambda *operands: as_result(_fake_outputs(site, operands)))
    if site.rule:
        operator.register_autograd(site.backward, setup_context=save)
    return operator


def _name(site: Site, schema: str) -> str:
    """Inductor's disk cache knows an operator by its name alone, so that tells its outputs."""
    definition = site.kernel.definition
    shapes = repr((definition.signature.arrays, site.operands, site.fixed))
    stem = re.sub(r"\W", "_", definition.name, flags=re.ASCII)
    name = f"tiledsl::{stem}_{cache.digest((schema, shapes))[:12]}"
    _namesakes[name] += 1
    return f"{name}_{_namesakes[name]}"


def _fake_outputs(site: Site, operands: Sequence[Any]) -> tuple[object, ...]:
    outputs = site.forecast(operands).missing.values()
    first = next(operand for operand in operands if isinstance(operand, torch.Tensor))
    return tuple(first.new_empty(out.shape, dtype=TO_TORCH[out.dtype]) for out in outputs)
