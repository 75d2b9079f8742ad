import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def cache_folder(tmp_path_factory):
    """Keeps the tests out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        if not os.environ.get("TILEDSL_CACHE_DIR"):
            patch.setenv("TILEDSL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
