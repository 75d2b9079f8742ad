import pytest

import tiledsl as tile

QUICK = {"cpu": (tile.u8, tile.f32, tile.f8e4m3), "simulated": (tile.i32, tile.bf16)}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Compiling takes time, so these two backends see most dtypes only in a sweep."""
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        quick = QUICK.get(given.get("backend")) if item.path.parent.name == "language" else None
        if quick and given.get("dtype", quick[0]) not in quick:
            item.add_marker(pytest.mark.sweep)
