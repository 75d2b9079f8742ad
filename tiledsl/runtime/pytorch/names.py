"""What a kernel must have ready for Dynamo, which may start to trace it at any call."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

KERNELS: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
"""A graph can hold a string, but not a kernel."""

_numbers = itertools.count()


def new_name(kernel: Any) -> str:
    name = f"{kernel.definition.name}#{next(_numbers)}"
    KERNELS[name] = kernel
    return name


def is_traced() -> bool:
    """`torch.compiler.is_dynamo_compiling`, without torch."""
    return False


def _is_traced_by_dynamo() -> bool:
    return True


is_traced._torchdynamo_inline = _is_traced_by_dynamo  # type: ignore[attr-defined]
