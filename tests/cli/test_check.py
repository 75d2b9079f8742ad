import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from programs import accepted, rejected
from typer.testing import CliRunner

from tiledsl import capability
from tiledsl.cli import app

HEADER = """\
import tiledsl as tile
from tiledsl import FP8, MFMA, WGMMA, In, InOut, Out, f16, f32, i32
M, N, K = tile.dims("M N K")
"""
COPY = """
@tile.kernel({options})
def copy(x: In[f32, N], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[{index}]
"""
GOOD, BAD = (HEADER + COPY.format(options="", index=index) for index in ("n", "n + 1"))
SCATTER = (
    HEADER
    + """
@tile.kernel
def scatter(ids: In[i32, M], y: InOut[f32, N]):
    for m in tile.grid(M):
        y[ids[m]] = 0
        with tile.unchecked("any winner will do"):
            y[0 * m + ids[m] // 2] = 1
"""
)
MATMUL = (
    HEADER
    + """
@tile.kernel
def matmul(a: In[f16, M, K], b: In[f16, K, N], c: Out[f16, M, N]):
    for m, n in tile.grid(tile.blocks(M{size}), tile.blocks(N{size})):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc
"""
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())
    return name


def run(*arguments):
    return CliRunner().invoke(app, ["check", *arguments], catch_exceptions=False)


def report(*arguments):
    result = run(*arguments, "--format", "json")
    return result.exit_code, json.loads(result.stdout)


def errors(found):
    return [d for d in found["diagnostics"] if d["severity"] == "error"]


def test_the_accepted_programs_pass_strictly():
    status, found = report(accepted.__file__, "--strict")
    assert (status, errors(found)) == (0, [])
    kernels = {kernel["name"]: kernel for kernel in found["kernels"]}
    assert all(kernels["linear"]["targets"].values())
    assert kernels["sparse_matmul"]["targets"]["sm_80"]
    assert not kernels["sparse_matmul"]["targets"]["sm_75"]
    assert kernels["fp8_linear"]["requires"] == ""


def test_the_library_passes_strictly():
    status, found = report("tiledsl.kernels", "--strict", "--target", "sm_90")
    assert (status, errors(found)) == (0, [])
    assert len(found["kernels"]) >= 29


def test_each_rejected_program_gets_its_code_at_its_line():
    lines = enumerate(Path(rejected.__file__).read_text().splitlines(), 1)
    marked = [(n, mark[1]) for n, line in lines if (mark := re.search(r"  # (\w+)$", line))]
    status, found = report(rejected.__file__, "--target", "sm_80")
    assert status == 1
    assert [(d["line"], d["code"]) for d in errors(found)] == marked
    assert not any(kernel["ok"] for kernel in found["kernels"])


def test_text_has_a_caret_a_witness_and_the_table():
    result = run(write("k.py", BAD), "--target", "Hopper")
    assert result.stdout == (
        "error[bounds]: a read of x leaves it on axis 0\n"
        "  k.py:8:16 in copy\n"
        "    8 |         y[n] = x[n + 1]\n"
        "      |                ^^^^^^^^\n"
        "  with N=1: at n=0:1, index 1 is past the length 1\n"
        "  help: keep the index in 0:N by the loop's bounds or by @tile.kernel(where=[...]), "
        "or use tile.load(..., fill=)\n\n"
        "kernel  sm_90  requires\n"
        "copy    no     -\n\n"
        "1 kernel: 1 error, 0 warnings, 0 notes\n"
    )


def test_json_says_once_what_holds_on_every_target():
    (error,) = report(write("k.py", BAD))[1]["diagnostics"]
    assert error == error | {
        "kernel": "copy",
        "target": None,
        "severity": "error",
        "code": "bounds",
        "file": "k.py",
        "line": 8,
        "column": 16,
        "witness": {"N": 1, "n.size": 1, "loop variables": "n=0:1"},
    }


def test_sarif_places_each_result():
    (log,) = json.loads(run(write("my dir/k.py", BAD), "--format", "sarif").stdout)["runs"]
    (result,) = log["results"]
    assert (result["ruleId"], result["level"]) == ("bounds", "error")
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20dir/k.py"},
        "region": {"startLine": 8, "startColumn": 16, "endColumn": 24},
    }


def test_a_users_text_cannot_break_out_of_a_github_annotation():
    file = write("a,b.py", "raise ValueError('100%\\n::warning::more')")
    annotation, _ = run(file, "--format", "github").stdout.splitlines()
    assert annotation.startswith("::error file=a%2Cb.py,line=1,col=1,")
    assert annotation.endswith("ValueError: 100%25%0A::warning::more")


def test_a_warning_fails_only_under_strict_and_waivers_are_listed():
    result = run(write("k.py", SCATTER))
    assert (result.exit_code, run("k.py", "--strict").exit_code) == (0, 1)
    assert "unchecked at k.py:10:23 in scatter: any winner will do" in result.stdout


def test_a_missing_capability_is_an_error_only_where_asked_for_or_everywhere():
    write("hopper.py", HEADER + COPY.format(options="requires=[WGMMA]", index="n"))
    write("nowhere.py", HEADER + COPY.format(options="requires=[WGMMA, MFMA]", index="n"))
    status, found = report("hopper.py")
    runs_on = [name for name, fits in found["kernels"][0]["targets"].items() if fits]
    assert (status, runs_on, found["kernels"][0]["requires"]) == (0, ["sm_90"], "WGMMA")
    (error,) = errors(report("hopper.py", "-t", "sm_80", "-t", "sm_90")[1])
    assert (error["code"], error["target"]) == ("capability", "sm_80")
    assert {d["code"] for d in errors(report("nowhere.py")[1])} == {"capability"}


def test_a_fault_in_a_branch_for_some_targets_names_them():
    write("k.py", HEADER + COPY.format(options="", index="n + 1 if tile.target.has(FP8) else n"))
    with_fp8 = [target.name for target in capability.shipped_targets() if target.has("FP8")]
    assert [d["target"] for d in errors(report("k.py")[1])] == with_fp8


def test_a_table_is_taken_by_its_path():
    write("k.py", HEADER + COPY.format(options="requires=[WGMMA]", index="n"))
    table = write("cut.yaml", "name: cut\nextends: sm_90\nremoves: [WGMMA]\n")
    assert [(d["code"], d["target"]) for d in errors(report("k.py", "-t", table)[1])] == [
        ("capability", "cut")
    ]


@pytest.mark.parametrize("targets", [[], ["-t", "sm_90"], ["-t", "cpu"]])
def test_huge_tiles_are_refused(targets):
    status, found = report(write("k.py", MATMUL.format(size=", size=2**20")), *targets)
    assert (status, {d["code"] for d in errors(found)}) == (1, {"resource"})


def test_a_pinned_schedule_must_fit_shared_memory():
    write("k.py", MATMUL.format(size="") + "deep = matmul.schedule(m=128, n=128, k=64, stages=4)\n")
    table = write("small.yaml", "name: small\nextends: sm_90\nshared_memory: 101376\n")
    (error,) = errors(report("k.py", "-t", table, "-t", "sm_90")[1])
    assert (error["kernel"], error["code"], error["target"]) == ("deep", "resource", "small")
    assert "101376" in error["message"]
    assert error["help"]


def test_a_constant_without_a_default_is_noted():
    source = GOOD.replace("y: Out[f32, N]", "y: Out[f32, N], *, scale")
    status, found = report(write("k.py", source), "--strict")
    (note,) = found["diagnostics"]
    assert (status, note["severity"], found["kernels"][0]["targets"]) == (0, "note", {})
    assert "scale has no default" in note["message"]


@pytest.mark.parametrize(
    ("source", "line", "cause"),
    [
        ("x = 1\ndef broken(:\n", 2, "SyntaxError"),
        ("x = 1\n\nimport no_such_module\n", 3, "no_such_module"),
        ("import sys\nsys.exit(3)\n", 2, "SystemExit"),
        ("x = '\0'", 1, "null bytes"),
    ],
)
def test_a_file_that_fails_to_import_is_a_diagnostic(source, line, cause):
    status, found = report(write("broken.py", source), write("k.py", GOOD), "-t", "sm_90")
    (error,) = found["diagnostics"]
    assert (status, error["code"], error["file"], error["line"]) == (1, "syntax", "broken.py", line)
    assert cause in error["message"]
    assert [kernel["name"] for kernel in found["kernels"]] == ["copy"]


def test_folders_packages_and_neighbours():
    for folder, index in (("a", "0"), ("b", "1")):
        write(f"src/{folder}/shift.py", f"SHIFT = {index}")
        body = COPY.format(options="", index="n + SHIFT")
        write(f"src/{folder}/random.py", f"{HEADER}from shift import SHIFT\nprint('noise')\n{body}")
    write("src/pack/__init__.py", "from .inner import copy")
    write("src/pack/inner.py", GOOD)
    write("src/pack/__main__.py", "raise SystemExit")
    write("src/.hidden/k.py", BAD)
    write("src/env/k.py", BAD)
    write("src/env/pyvenv.cfg", "")
    _, found = report("src", "src/a/random.py", "-t", "sm_90")
    assert [(kernel["file"], kernel["ok"]) for kernel in found["kernels"]] == [
        ("src/a/random.py", True),
        ("src/b/random.py", False),
        ("src/pack/inner.py", True),
    ]
    assert len(found["diagnostics"]) == 1


def test_a_module_is_found_from_the_working_folder():
    write("pack/__init__.py", "")
    write("pack/inner.py", BAD)
    assert run("pack.inner", "-t", "sm_90").exit_code == run("pack", "-t", "sm_90").exit_code == 1
    assert run("pack.absent").exit_code == 2


def test_a_file_saved_on_windows_reads_as_the_clean_one():
    saved = "\ufeff" + BAD.replace("    ", "\t").replace("N", "Größe").replace("\n", "\r\n")
    (error,) = report(write("k.py", saved), "-t", "SM_90")[1]["diagnostics"]
    assert (error["code"], error["line"], error["witness"]["Größe"]) == ("bounds", 8, 1)


@pytest.mark.parametrize(
    "arguments",
    [[], ["absent.py"], ["notes.txt"], ["k.py", "-t", "sm_9"], ["k.py", "--format", "xml"]],
)
def test_a_wrong_call_exits_with_2(arguments):
    write("k.py", GOOD)
    write("notes.txt", "")
    assert run(*arguments).exit_code == 2


def test_the_help_says_that_files_are_imported():
    assert "imports the files" in run("--help").stdout


def test_the_hook_gives_the_same_output_in_every_process(monkeypatch):
    (hook,) = yaml.safe_load((Path(__file__).parents[2] / ".pre-commit-hooks.yaml").read_text())
    command = [sys.executable, "-m", "tiledsl.cli", *shlex.split(hook["entry"])[1:]]
    outputs = set()
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        done = subprocess.run([*command, rejected.__file__, "-t", "sm_80"], capture_output=True)
        assert done.returncode == 1
        outputs.add(done.stdout)
    assert len(outputs) == 1
