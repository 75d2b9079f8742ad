"""Reads the values of options. A bad one is a wrong call, which exits with 2."""

from __future__ import annotations

import ast
from collections.abc import Iterable

import typer

from tiledsl.ir.dtypes import DTYPES


def assignments(texts: Iterable[str], option: str) -> dict[str, object]:
    """Each `name=value`, where the value is a dtype or a Python literal."""
    values: dict[str, object] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        try:
            values[name] = DTYPES.get(value) or ast.literal_eval(value)
        except (SyntaxError, ValueError, TypeError):
            # A bare word is not taken for a string, since `causal=false` would then be true.
            message = (
                f"{text!r} is not name=value, with a dtype or a Python literal as the value; "
                """a string needs quotes that the shell keeps, as in 'mode="fast"'"""
            )
            raise typer.BadParameter(message, param_hint=option) from None
    return values
