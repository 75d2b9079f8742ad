import pytest

import tiledsl as tile

QUICK = (tile.bool_, tile.i32, tile.u8, tile.bf16, tile.f32, tile.f8e4m3)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Compiling takes time, so by default only the reference mode sees every dtype."""
    for item in items:
        given = item.callspec.params if hasattr(item, "callspec") else {}
        rare = given.get("dtype", tile.f32) not in QUICK
        if (
            item.path.parent.name == "language"
            and rare
            and given.get("backend", "numpy") != "numpy"
        ):
            item.add_marker(pytest.mark.sweep)
