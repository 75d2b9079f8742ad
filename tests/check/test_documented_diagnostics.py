import re
import typing
from pathlib import Path

import pytest
from checking.marks import MARK

import tiledsl as tile
from tiledsl.errors import Code

PAGE = (Path(__file__).parents[2] / "docs" / "diagnostics.md").read_text()
HEADER, *EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def name(example):
    return re.search(r"def (\w+)", example)[1]


def findings(example):
    kernel = getattr(tile.from_source(HEADER + example), name(example))
    return {(d.position.line, d.severity, d.code) for d in kernel.check("sm_80").diagnostics}


def test_each_code_has_an_error_for_an_example():
    shown = {code for severity, code in MARK.findall(PAGE) if severity == "error"}
    assert shown == set(typing.get_args(Code))


@pytest.mark.parametrize("example", EXAMPLES, ids=name)
def test_an_example_gets_the_findings_in_its_comments(example):
    lines = enumerate((HEADER + example).splitlines(), 1)
    assert findings(example) == {(n, *mark) for n, line in lines for mark in MARK.findall(line)}


@pytest.mark.parametrize("example", EXAMPLES, ids=name)
def test_its_fix_works(example):
    fixed = re.sub(r".*\n( *)# fix: ", r"\1", example)
    assert findings(fixed) != findings(example)
    assert {severity for _, severity, _ in findings(fixed)} <= {"note"}
