"""The rules by which `fuzz.tiles.tile` makes a tile. Importing a module registers its rules."""

from fuzz.rules import axes, control, elementwise, products

__all__ = ["axes", "control", "elementwise", "products"]
