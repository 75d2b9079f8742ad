import os
import resource

import pytest
from programs import accepted, rejected
from typer.testing import CliRunner

from tiledsl.cli import app


def run(*arguments, file=accepted.__file__):
    return CliRunner().invoke(app, ["compile", file, *arguments], catch_exceptions=False)


@pytest.mark.parametrize(
    ("target", "stage", "expected"),
    [
        ("gfx942", "traced", "?]"),
        ("gfx942", "ir", "kernel add("),
        ("sm_90", "schedule", "kernel add("),
        ("aarch64", "llvm", "define "),
        ("sm_90", "asm", ".target sm_90"),
    ],
)
def test_each_stage_is_printed(target, stage, expected):
    result = run("add", "--target", target, "--stage", stage)
    assert result.exit_code == 0, result.output
    assert expected in result.stdout


def test_a_binary_goes_to_a_file(tmp_path):
    run("add", "-t", "x86-64-v3", "--stage", "binary", "-o", str(tmp_path / "add.o"))
    assert (tmp_path / "add.o").read_bytes().startswith(b"\x7fELF")


def test_dtypes_and_optional_arguments_are_chosen():
    heading = run("linear", "--stage", "ir", "--set", "T=bf16", "--set", "bias=True").stdout
    assert "bias: In[bf16, N]" in heading


def test_sizes_and_pins_reach_the_schedule():
    def schedule(*more):
        return run("softmax", "-t", "sm_90", "--stage", "schedule", *more).stdout

    assert len({schedule(), schedule("--set", "N=4096"), schedule("--schedule", "m=3")}) == 3


def test_sizes_are_found_that_meet_where():
    assert run("attention", "--stage", "schedule", "--set", "G=3").exit_code == 0
    result = run("attention", "--stage", "schedule", "--set", "G=3", "--set", "H=8")
    assert result.exit_code == 1
    assert "given G=3, H=8" in result.stderr


@pytest.mark.parametrize("stage", ["ir", "asm"])
def test_a_refused_kernel_is_not_compiled(stage):
    result = run("split_k", "--stage", stage, file=rejected.__file__)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "error[race]" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["absent"],
        ["add", "--set", "T=i8"],
        ["add", "--set", "Q=1"],
        ["add", "--set", "X"],
        ["add", "--set", "X=1.5"],
        ["route", "--set", "K='two'"],
        ["add", "--schedule", "i=1.5"],
        ["add", "--stage", "binary"],
        ["add", "-t", "tpu_v5p"],
    ],
)
def test_a_wrong_call_exits_with_2(arguments):
    assert run(*arguments).exit_code == 2


def test_a_full_disk_leaves_the_old_output(tmp_path):
    (output := tmp_path / "add.ir").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8, limits[1]))
    try:
        result = run("add", "--stage", "traced", "-o", str(output))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.exit_code, output.read_text(), [*tmp_path.iterdir()]) == (2, "old", [output])


def test_an_output_may_be_a_link_or_a_pipe(tmp_path):
    (link := tmp_path / "link").symlink_to("file")
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        for output in (link, pipe):
            run("add", "--stage", "traced", "-o", str(output))
        assert reader.read() == (tmp_path / "file").read_text() != ""
    assert link.is_symlink() and pipe.is_fifo()
