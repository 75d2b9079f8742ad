"""Runs the code in the README and the docs, and follows their links."""

import contextlib
import importlib
import io
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

import tiledsl as tile
from tiledsl import cli
from tiledsl.language.elementwise import FUNCTIONS
from tiledsl.runtime.winners import read_winners

ROOT = Path(__file__).parent.parent
MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON_RUN_ELSEWHERE = {"diagnostics.md", "kernels.md", "narrow.md", "torch.md"}
"""The tests of their subjects also check what they give."""
NOT_RUN = "pip ", "pytest ", "python -m benchmarks", "python -m fuzz ", "torchrun "
"""Commands that install, measure or start tests of their own."""


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def run_python(code, namespace):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        names = vars(tile.from_source(code, namespace))
    namespace.update({name: value for name, value in names.items() if not name.startswith("__")})
    return re.sub(r"<source \w+>", "example.py", printed.getvalue())


def run_command(command):
    program, *arguments = shlex.split(command)
    if program == "tiledsl":
        result = CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, f"{command}\n{result.output}"
    elif shutil.which(program):
        subprocess.run([program, *arguments], check=True)
    else:
        pytest.skip(f"there is no {program}")


@pytest.mark.parametrize("page", [page for page in MANUAL if blocks(page)], ids=lambda p: p.name)
def test_the_code_of_a_page_runs_in_order_and_prints_what_is_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEDSL_TUNING_FILE", "tuning.json")
    # A page defines a function, which other tests must not see.
    monkeypatch.setattr(importlib.import_module("tiledsl.numerics.derived"), "FUNCTIONS", {})
    os.symlink(ROOT / "examples", "examples")
    shutil.copytree(ROOT / "examples" / "export", "kernels")
    namespace, printed = {}, None
    for language, code in blocks(page):
        if language == "python" and page.name not in PYTHON_RUN_ELSEWHERE:
            printed = run_python(code, namespace)
        elif language == "output":
            assert printed == code
        elif language == "yaml" and (name := re.match(r"name: (\w+)", code)):
            Path(f"{name[1]}.yaml").write_text(code)
        elif language == "yaml":
            for command in re.findall(r"(?:run|entry): (.*)", code):
                run_command(command if " kernels/" in command else f"{command} kernels/")
            assert "tiledsl" in code and yaml.safe_load(code)
        elif language == "json":
            Path("tuning.json").write_text(code)
            assert read_winners()
        elif language == "toml":
            assert any(code in file.read_text() for file in ROOT.glob("examples/*/*.toml"))
        elif language == "c":
            assert any(code in header.read_text() for header in Path().glob("*.h"))
        elif language == "sh":
            commands = re.split(r"\n| && ", re.sub(r" +#.*", "", code).strip())
            for command in (each for each in commands if not each.startswith(NOT_RUN)):
                run_command(command)
        else:
            assert language in ("python", "text", ""), f"nothing runs a block of {language}"


@pytest.mark.parametrize("page", [*MANUAL, *ROOT.glob("spec/*.md")], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        file = page.parent / link if link else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    readme = MANUAL[0].read_text()
    assert [page.name for page in MANUAL[1:] if f"docs/{page.name}" not in readme] == []


def test_the_references_name_all_that_is_public():
    api, commands = ((ROOT / "docs" / name).read_text() for name in ("api.md", "cli.md"))
    sources = "".join(path.read_text() for path in (ROOT / "tiledsl").rglob("*.py"))
    names = {*tile.__all__, *re.findall(r'"(TILEDSL_[A-Z_]+)"', sources)} - FUNCTIONS.keys()
    assert [name for name in names if not re.search(rf"`{name}\b", api)] == []
    listed = (*cli.app.registered_commands, *cli.app.registered_groups)
    assert [each.name for each in listed if f"`tiledsl {each.name}`" not in commands] == []
