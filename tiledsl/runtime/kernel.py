"""What `@tile.kernel` makes of a function."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import overload

from tiledsl.frontend import Definition

Function = Callable[..., object]


class Kernel:
    def __init__(self, definition: Definition) -> None:
        self.definition = definition
        functools.update_wrapper(self, definition.fn)  # type: ignore[arg-type]


@overload
def kernel(fn: Function, /) -> Kernel: ...
@overload
def kernel(
    *, requires: Iterable[object] = (), where: Iterable[object] = ()
) -> Callable[[Function], Kernel]: ...
def kernel(
    fn: Function | None = None, /, *, requires: Iterable[object] = (), where: Iterable[object] = ()
) -> Kernel | Callable[[Function], Kernel]:
    """Makes a kernel of a function."""

    def decorate(fn: Function) -> Kernel:
        return Kernel(Definition(fn, requires, where))

    return decorate if fn is None else decorate(fn)
