import json
import os
import resource
import stat
import subprocess
import sys

import pytest

from tiledsl import TileError, cache


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEDSL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entry(value, *parts):
    return cache.cached_json("test", parts, lambda: value)


def test_an_entry_is_built_once(folder):
    assert entry((1, 2), "key") == [1, 2]
    assert entry("ignored", "key") == [1, 2]


def test_the_boundaries_of_parts_count(folder):
    assert (entry(1, "ab", "c"), entry(2, "a", "bc")) == (1, 2)


def test_a_change_to_tiledsl_is_a_miss(folder, monkeypatch):
    entry(1, "key")
    monkeypatch.setattr(cache, "source_fingerprint", lambda: "another version")
    assert entry(2, "key") == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"1234", b"1235")),
        lambda path: path.write_bytes(b""),
        lambda path: path.chmod(0o666),
        lambda path: (path.unlink(), os.mkfifo(path)),
    ],
    ids=["cut short", "changed", "empty", "writable by others", "a pipe"],
)
def test_a_damaged_entry_is_rebuilt(folder, damage):
    entry(1234, "key")
    damage(*folder.iterdir())
    assert entry(5, "key") == 5
    assert entry(6, "key") == 5


def test_an_entry_under_another_name_is_not_believed(folder):
    entry(1, "first")
    (first,) = folder.iterdir()
    entry(2, "second")
    (second,) = set(folder.iterdir()) - {first}
    first.replace(second)
    assert entry(3, "second") == 3


def test_it_tells_whether_it_has_entries_of_a_kind(folder):
    assert not cache.holds_any("test")
    entry(1, "key")
    assert (cache.holds_any("test"), cache.holds_any("other")) == (True, False)


def test_entries_are_private(folder):
    entry(1, "key")
    assert [stat.S_IMODE(p.stat().st_mode) for p in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_a_folder_that_cannot_be_written_only_costs_time(folder):
    folder.write_text("a file stands in its place")
    assert (entry(1, "key"), entry(2, "key")) == (1, 2)


def test_a_full_disk_leaves_nothing_behind(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8, limits[1]))
    try:
        value = entry("x" * 100, "key")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert value == "x" * 100
    assert not list(folder.iterdir())


def test_the_least_recently_used_entries_make_room(folder, monkeypatch):
    monkeypatch.setenv("TILEDSL_CACHE_MIB", "1")
    folder.mkdir()
    (folder / "tuning.json").write_text("{}")

    def is_built(key):
        for each in folder.iterdir():
            os.utime(each, (0, each.stat().st_mtime - 10))
        built = []
        cache.cached_bytes("test", key, lambda: built.append(key) or bytes(300_000))
        assert sum(each.stat().st_size for each in folder.iterdir()) <= 2**20
        return bool(built)

    assert [key for key in "abcadacb" if is_built(key)] == [*"abcdb"]
    assert (folder / "tuning.json").exists()


def test_a_limit_that_is_no_number_is_an_error(folder, monkeypatch):
    monkeypatch.setenv("TILEDSL_CACHE_MIB", "2G")
    with pytest.raises(TileError, match=r"TILEDSL_CACHE_MIB must be a whole number.*'2G'"):
        entry(1, "key")


def test_it_holds_only_json_and_object_files_and_so_no_pickles(folder):
    script = """
import numpy as np, tiledsl as tile
from tiledsl.capability.requirement import entails
for _ in range(2):
    tile.kernels.softmax(np.ones((2, 3), np.float32))
assert entails("WGMMA & TMA", "TMA | AMX")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    entries = cache.entries()
    assert {entry.kind for entry in entries} >= {"capability", "proofs", "code", "o"}
    for entry in entries:
        data = entry.path.read_bytes()[32:]
        assert data.startswith(b"\x7fELF") or json.loads(data) is not None
