import pytest
from typer.testing import CliRunner

from tiledsl import cache
from tiledsl.cli import app


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEDSL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TILEDSL_CACHE_MIB", "64")
    return tmp_path / "cache"


def run(*arguments):
    return CliRunner().invoke(app, ["cache", *arguments], catch_exceptions=False)


def test_it_shows_the_entries_of_each_kind(folder):
    assert run().stdout == f"{folder}: 0 entries, 0.0 MiB of 64 MiB\n"
    for kind, key in [("proofs", "a"), ("code", "b"), ("code", "c")]:
        cache.cached_bytes(kind, key, lambda: bytes(2**19))
    assert run().stdout.splitlines() == [
        f"{folder}: 3 entries, 1.5 MiB of 64 MiB",
        "  code        2 entries, 1.0 MiB",
        "  proofs      1 entry, 0.5 MiB",
    ]


def test_clearing_deletes_entries_and_nothing_else(folder):
    cache.cached_bytes("code", "key", bytes)
    for name in ("tuning.json", "mine.code"):
        (folder / name).write_text("")
    assert "deleted 1 entry" in run("clear").stdout
    assert {path.name for path in folder.iterdir()} == {"tuning.json", "mine.code"}


def test_a_folder_that_cannot_be_read_is_an_error(folder):
    folder.write_text("a file stands in its place")
    result = run("clear")
    assert (result.exit_code, result.stderr) == (1, f"cannot read {folder}: Not a directory\n")
