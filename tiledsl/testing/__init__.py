"""Property tests of kernels, on arguments that Hypothesis draws from their signatures."""

from importlib.util import find_spec

if find_spec("hypothesis") is None:
    raise ModuleNotFoundError(
        "tiledsl.testing needs Hypothesis: pip install 'tiledsl[testing]'", name="hypothesis"
    )

from tiledsl.testing.checking import check, strategy
from tiledsl.testing.comparison import Mismatch
from tiledsl.testing.examples import Undrawable

__all__ = ["Mismatch", "Undrawable", "check", "strategy"]
