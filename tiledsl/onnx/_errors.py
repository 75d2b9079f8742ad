"""What can be wrong with a model, as opposed to the arrays that it is given."""

from tiledsl.errors import TileError


class ModelError(TileError):
    """A model cannot be read, or one of its nodes does not fit its operands."""


class UnsupportedError(ModelError):
    """A model is valid, but uses an operator, attribute or type that tiledsl lacks."""
