"""Run this file as a script to bring the preparsed clauses up to date with the tables."""

import json
import os
import subprocess
import sys

import yaml

from tiledsl.capability.loading import FOLDER
from tiledsl.capability.named import DEFINITIONS
from tiledsl.capability.parser import parse
from tiledsl.capability.records import encoded
from tiledsl.capability.stored import PREPARSED, parsed


def test_each_entry_is_what_the_parser_gives():
    texts = json.loads(PREPARSED.read_text())
    assert texts.keys() >= DEFINITIONS.keys()
    assert [text for text in texts if parsed(text) != parse(text)] == []


def test_a_first_call_on_hopper_or_the_cpu_does_without_lark(tmp_path):
    script = """
import sys
from tiledsl.capability import WGMMA, load_target
print(load_target("sm_90").has(WGMMA), load_target("cpu").has(WGMMA), "lark" in sys.modules)
"""
    environment = {**os.environ, "TILEDSL_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed == "True False False\n"


def rewrite():
    texts = set(DEFINITIONS)
    for path in FOLDER.glob("*.yaml"):
        table = yaml.safe_load(path.read_bytes())
        texts |= {*table.get("removes", ()), *(e["capability"] for e in table.get("provides", ()))}
    lines = (f"{json.dumps(text)}: {json.dumps(encoded(parse(text)))}" for text in sorted(texts))
    PREPARSED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    rewrite()
