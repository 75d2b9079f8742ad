"""A kernel as its author wrote it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property

from tiledsl.frontend.binding import Binding
from tiledsl.frontend.signature import Signature


class Definition:
    """Make it while the function is being decorated, so that its annotations can be resolved."""

    def __init__(
        self,
        fn: Callable[..., object],
        requires: Iterable[object] = (),
        where: Iterable[object] = (),
    ) -> None:
        self.fn = fn
        self.name: str = fn.__name__
        self.requires = tuple(map(str, requires))
        self.where = tuple(where)

    @cached_property
    def signature(self) -> Signature:
        """Raises `KernelError` if the annotations are at fault."""
        raise NotImplementedError

    def default_bindings(self) -> list[Binding]:
        """Each choice of dtypes and optional arguments, with constants at their defaults.

        There are none if a constant that fixes nothing has no default.
        """
        raise NotImplementedError
