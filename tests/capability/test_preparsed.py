"""Run this file as a script to bring the preparsed clauses up to date with the tables."""

import json
import os
import subprocess
import sys

import yaml

from tiledsl.capability import preparsed
from tiledsl.capability.loading import FOLDER
from tiledsl.capability.named import DEFINITIONS
from tiledsl.capability.parser import parse
from tiledsl.capability.syntax import Apply, Clause, Variable


def test_each_entry_is_what_the_parser_gives():
    texts = json.loads(preparsed.FILE.read_text())
    assert texts.keys() >= DEFINITIONS.keys()
    assert [text for text in texts if preparsed.clause(text) != parse(text)] == []


def test_a_first_call_on_hopper_or_the_cpu_does_without_lark(tmp_path):
    script = """
import sys
from tiledsl.capability import WGMMA, load_target
print(load_target("sm_90").has(WGMMA), load_target("cpu").has(WGMMA), "lark" in sys.modules)
"""
    environment = {**os.environ, "TILEDSL_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed == "True False False\n"


def encoded(term):
    match term:
        case Variable(name):
            return [name]
        case Apply(sign, operands):
            return [sign, *map(encoded, operands)]
    return term


def rewrite():
    texts = set(DEFINITIONS)
    for path in FOLDER.glob("*.yaml"):
        table = yaml.safe_load(path.read_bytes())
        texts |= {*table.get("removes", ()), *(e["capability"] for e in table.get("provides", ()))}
    lines = []
    for text in sorted(texts):
        if isinstance(clause := parse(text), Clause):
            parts = ([*map(encoded, terms)] for terms in (clause.arguments, clause.constraints))
            lines.append(f"{json.dumps(text)}: {json.dumps([clause.kind.value, *parts])}")
    preparsed.FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    rewrite()
