import shutil
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from exporting import export
from programs import exported as kernels

from tiledsl import ArgumentError
from tiledsl.export.naming import check_symbol

EXAMPLE = Path(__file__).parents[2] / "examples" / "export"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"there is no {program}")


def printed(*command):
    return subprocess.check_output(command, text=True)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@needs("cc")
def test_a_c_program_links_two_kernels_and_runs():
    export(EXAMPLE / "matmul.py")
    export(kernels.__file__, "smooth")
    strict = "-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-include", "smooth.h"
    printed("cc", *strict, "-I.", EXAMPLE / "main.c", "matmul.o", "smooth.o", "-pthread", "-lm")
    assert printed("./a.out") == "4 5 10 11\n"


@pytest.mark.gpu
@needs("nvcc")
def test_a_cuda_program_runs():
    export(EXAMPLE / "matmul.py", "--target", "sm_90")
    printed("nvcc", "-I.", EXAMPLE / "main_cuda.c", "matmul.o", "-lcuda", "-lm")
    assert printed("./a.out") == "4 5 10 11\n"


@needs("node")
def test_javascript_runs_the_module():
    export(EXAMPLE / "matmul.py", "--target", "wasm32")
    assert printed("node", EXAMPLE / "main.mjs") == "4 5 10 11\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["softmax"], 2, "--set N=128"),
        (["noisy"], 1, "cannot print"),
        (["sparse"], 1, "`x` is sparse or quantized"),
        (["window", "--symbol", "f(); int g"], 2, "cannot name a function"),
        (["window", "--symbol", "int"], 2, "cannot name a function"),
        (["window", "--symbol", "main"], 2, "cannot name a function"),
        (["window", "--symbol", "run0"], 2, "may itself call 'run0'"),
        (["window", "--target", "gfx942"], 2, "but not for gfx942"),
        (["window", "-o", "window.h"], 2, "must end in .o"),
        (["window", "-o", "window.wasm"], 2, "must end in .o"),
        (["window", "-o", "missing/window.o"], 2, "cannot write"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(arguments, status, message, tmp_path):
    result = export(kernels.__file__, *arguments)
    assert result.exit_code == status
    assert message in " ".join(result.output.replace("│", " ").split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("target", ["x86-64", "sapphirerapids", "sm_90"])
def test_a_function_cannot_take_the_name_of_one_that_it_calls(target):
    arguments = "tiledsl.kernels", "matmul", "--set", "T=bf16", "--target", target
    export(*arguments)
    with open("matmul.o", "rb") as file:
        symbols = list(ELFFile(file).get_section_by_name(".symtab").iter_symbols())
    called = [each.name for each in symbols if each.name and each["st_shndx"] == "SHN_UNDEF"]
    assert called
    for name in called:
        with pytest.raises(ArgumentError):
            check_symbol(name)


def test_a_binary_stays_as_it_was_if_its_header_cannot_be_written(tmp_path):
    (tmp_path / "matmul.o").write_text("old")
    (tmp_path / "matmul.h").mkdir()
    assert export(EXAMPLE / "matmul.py").exit_code == 2
    assert (tmp_path / "matmul.o").read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["matmul.h", "matmul.o"]
