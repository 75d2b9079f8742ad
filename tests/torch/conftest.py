import logging

import pytest


@pytest.fixture(autouse=True)
def no_trace(monkeypatch):
    """Seeing pytest's handlers on this logger, torch would print every graph and guard for it."""
    monkeypatch.setattr(logging.getLogger("torch.__trace"), "addHandler", lambda _: None)
