"""From a kernel's Python source to the tile IR, and the reference mode."""

from tiledsl.frontend.binding import Binding
from tiledsl.frontend.definition import Definition

__all__ = ["Binding", "Definition"]
