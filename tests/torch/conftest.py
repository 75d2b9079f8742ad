import logging
import sys

import pytest

# From the root of a checkout, transformers would take the folder `kernels` for its own package.
sys.modules.setdefault("kernels", None)


@pytest.fixture(autouse=True)
def no_trace(monkeypatch):
    """Seeing pytest's handlers on this logger, torch would print every graph and guard for it."""
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "addHandler", lambda _: None)
