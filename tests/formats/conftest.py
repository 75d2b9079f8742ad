import numpy as np
import pytest


@pytest.fixture(params=["numpy", "torch"])
def held(request):
    """Takes a NumPy array to each library."""
    return np.asarray if request.param == "numpy" else pytest.importorskip("torch").from_numpy
