"""The pages about capabilities and targets say what the code does."""

import re
from pathlib import Path

from tiledsl.capability import load_target, schema, shipped_targets
from tiledsl.capability.named import DEFINITIONS

ROOT = Path(__file__).parents[2]
SPEC = (ROOT / "spec/capabilities.md").read_text()
MANUAL = (ROOT / "docs/targets.md").read_text()


def test_the_spec_has_every_definition_and_key():
    assert [name for name, text in DEFINITIONS.items() if f"`{name}` | `{text}`" not in SPEC] == []
    assert [key for key in (*schema.TABLE.keys, *schema.ENTRY.keys) if f"`{key}`" not in SPEC] == []


def test_the_manual_lists_each_target_with_its_capabilities():
    rows = re.findall(r"^\| `(\S+)` \|(.*)\| (\w+) \|(.*)\|$", MANUAL, re.MULTILINE)
    assert [row[0] for row in rows] == [target.name for target in shipped_targets()]
    for name, aliases, backend, capabilities in rows:
        target = load_target(name)
        assert set(re.findall(r"\w+", aliases)) <= set(target.aliases)
        assert backend == (target.backend or "none")
        held = set(filter(target.has, DEFINITIONS))
        unlisted = {"TENSOR_CORES", "DETERMINISTIC", "REPRODUCIBLE"}
        assert set(re.findall(r"\w+", capabilities)) == held - unlisted
