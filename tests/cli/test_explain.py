import pytest
from programs import accepted
from typer.testing import CliRunner

from tiledsl.cli import app


def run(*arguments):
    return CliRunner().invoke(
        app, ["explain", accepted.__file__, *arguments], catch_exceptions=False
    )


def test_sizes_dtypes_and_pins_are_options():
    result = run("linear", "-t", "sm_90", "--set", "T=bf16", "--set", "M=512", "--schedule", "n=64")
    assert result.exit_code == 0
    for words in ("linear on sm_90", "M=512", "x: bf16", "n=64", "wgmma.m64n64k16", "bound by"):
        assert words in result.stdout


def test_a_page_is_written_to_a_file(tmp_path):
    result = run("softmax", "-t", "sm_90", "--html", str(tmp_path / "page.html"))
    assert (result.exit_code, result.stdout) == (0, "")
    assert "<h1>softmax on sm_90</h1>" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["add", "--html", "/no/such/folder/page.html"], 2, "cannot write"),
        (["add", "-t", "sm_9000"], 2, "sm_9000"),
        (["add", "-t", "sm_90", "--schedule", "z=1"], 1, "`z` is not a choice"),
    ],
)
def test_a_failure_names_its_cause(arguments, status, words):
    result = run(*arguments)
    assert result.exit_code == status
    assert words in result.output
