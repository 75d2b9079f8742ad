import pytest


@pytest.fixture(autouse=True)
def nothing_measured(monkeypatch, tmp_path):
    """Keeps measured tables apart from the user's own, and from those of other tests."""
    monkeypatch.setattr("tiledsl.machine.inventory._folder", lambda: tmp_path)
