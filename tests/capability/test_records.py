import dataclasses
import json

import pytest

from tiledsl.capability.loading import FOLDER
from tiledsl.capability.reader import read_table
from tiledsl.capability.records import decoded, encoded
from tiledsl.capability.table import RECORDS


@pytest.mark.parametrize("name", ["sm_90", "gfx942", "sapphirerapids", "trainium"])
def test_a_table_comes_back_from_json_as_it_was(name):
    path = FOLDER / f"{name}.yaml"
    table = read_table(path.read_bytes(), path)
    again = decoded(json.loads(json.dumps(encoded(table))), RECORDS)
    assert repr(dataclasses.astuple(again)) == repr(dataclasses.astuple(table))


def test_only_the_listed_classes_are_built():
    with pytest.raises(KeyError, match="Popen"):
        decoded({"Popen": ["true"]}, RECORDS)
