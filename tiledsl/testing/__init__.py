"""Property tests of kernels, on arguments that Hypothesis draws from their signatures."""

from tiledsl import extras as _extras

_extras.require("hypothesis", "tiledsl.testing", extra="testing")

from tiledsl.testing.checking import check, strategy
from tiledsl.testing.comparison import Mismatch
from tiledsl.testing.examples import Undrawable

__all__ = ["Mismatch", "Undrawable", "check", "strategy"]
