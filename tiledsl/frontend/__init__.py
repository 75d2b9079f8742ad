"""From a kernel's Python source to the tile IR, and the reference mode."""

from tiledsl.frontend.binding import Binding
from tiledsl.frontend.definition import Definition
from tiledsl.frontend.reference import interpret
from tiledsl.frontend.translation import Refused, translate

__all__ = ["Binding", "Definition", "Refused", "interpret", "translate"]
