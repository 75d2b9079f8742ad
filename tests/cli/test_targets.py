import json

import pytest
from typer.testing import CliRunner

from tiledsl.cli import app


def run(*arguments, status=0):
    result = CliRunner().invoke(app, ["targets", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def rows(result):
    return {line.split()[0]: line.split()[1:] for line in result.stdout.splitlines() if line}


def test_without_a_command_it_lists_every_target():
    listed = rows(run())
    assert {"hopper", "WGMMA"} <= set(listed["sm_90"])
    assert (listed["cpu"][0], listed["trainium"][0]) == ("cpu", "none")


def test_show_includes_what_is_inherited_and_prints_the_user_s_text_as_it_is(tmp_path):
    path = tmp_path / "mine.yaml"
    sources = "sources: [{figures: [cores], source: '[bold]counted[/x]'}]"
    path.write_text(f"name: mine\nextends: sm_86\ncores: 7\n{sources}")
    shown = rows(run("show", path, "--sources"))
    assert shown["cores"] == ["7", "[bold]counted[/x]"]
    assert shown["shared_memory"][:2] == ["99", "KiB"]


def test_json_gives_figures_as_numbers():
    shown = json.loads(run("show", "Hopper", "--format", "json").stdout)
    assert (shown["name"], shown["shared_memory"]) == ("sm_90", 232448)
    assert "WGMMA" in shown["capabilities"]


def test_compare_shows_only_differences():
    result = run("compare", "sm_80", "sm_86")
    assert rows(result)["shared_memory"] == ["163", "KiB", "99", "KiB"]
    assert "warp_size" not in result.stdout
    assert "the same" in run("compare", "sm_90", "h100").stdout
    assert json.loads(run("compare", "sm_80", "sm_86", "--format=json").stdout)["cores"] == [
        108,
        84,
    ]


def test_find_lists_the_targets_that_satisfy_an_expression():
    assert list(rows(run("find", "FP8 & (WGMMA | MFMA)"))) == ["target", "sm_90", "gfx950"]
    assert json.loads(run("find", "WGMMA & MFMA", "--format=json", status=1).stdout) == []


def test_entails_answers_with_its_status():
    assert "TMA entails ASYNC_COPY" in run("entails", "TMA", "ASYNC_COPY").stdout
    assert "does not entail" in run("entails", "ASYNC_COPY", "TMA", status=1).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["show", "hoper"], "did you mean hopper?"),
        (["find", "DETERMINISTIC | WGMAA"], "did you mean WGMMA?"),
        (["entails", "FP8 &", "FP8"], "ends too early"),
        (["compare", "sm_90", "gone.yaml"], "No such file"),
        (["--format", "json", "show", "sm_90"], "goes after `show`"),
    ],
)
def test_a_wrong_call_exits_with_2_and_its_cause(arguments, cause):
    assert cause in run(*arguments, status=2).stderr
