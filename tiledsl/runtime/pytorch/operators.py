"""Registers a site as a custom operator, whose fake outputs follow from the kernel's signature."""

from __future__ import annotations

import collections
import re
from collections.abc import Hashable, Sequence
from typing import Any

import torch

from tiledsl import cache
from tiledsl.errors import ArgumentError
from tiledsl.frontend.binding import constant_key
from tiledsl.runtime.arguments import as_result, foresee
from tiledsl.runtime.arrays.tensors import TO_TORCH, view_at
from tiledsl.runtime.arrays.view import View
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
    return _operators.get(key, lambda: _register(site, schema))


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
    # No output's shape depends on a scalar, and `where` is tested when the graph runs.
    symbolic = torch.SymInt, torch.SymFloat
    arguments = site.arguments([0 if isinstance(each, symbolic) else each for each in operands])
    definition = site.kernel.definition
    try:
        outputs = foresee(definition.signature, arguments, _fake_view)
    except ArgumentError as error:
        raise ArgumentError(f"{definition.name}: {error}") from None
    first = next(operand for operand in operands if isinstance(operand, torch.Tensor))
    return tuple(first.new_empty(out.shape, dtype=TO_TORCH[out.dtype]) for out in outputs.values())


def _fake_view(name: str, argument: object) -> View | None:
    return view_at(argument, 0) if isinstance(argument, torch.Tensor) else None
