"""The simulator's formulas, against AMD's own register layouts."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest

from tiledsl.simulator.amd import layouts

DATA = os.environ.get("TILEDSL_TEST_DATA")
FILES = sorted(Path(DATA, "amd_layouts").glob("*.csv")) if DATA else []
DENSE = [path for path in FILES if "mac_" not in path.name]
SPARSE = [path for path in FILES if path not in DENSE]
pytestmark = pytest.mark.skipif(
    not DATA, reason="TILEDSL_TEST_DATA does not name a folder with amd_layouts"
)


def recorded(path, matrix):
    """The row and the column of each lane's elements, and their size in bits."""
    with path.open() as file:
        rows = [row for row in csv.DictReader(file) if row.pop("matrix") == matrix]
    keys = "lane", "register", "bit_lo", "bit_hi", "row", "col"
    table = np.array(sorted([int(row[key]) for key in keys] for row in rows))
    lanes = table.reshape(table[-1, 0] + 1, -1, len(keys))
    return lanes[..., 4], lanes[..., 5], table[0, 3] + 1


@pytest.mark.parametrize("path", DENSE, ids=lambda path: path.stem)
def test_the_formulas_place_every_element_where_amd_does(path):
    rows, terms, bits = recorded(path, "A")
    (wave, each), side, k = rows.shape, rows.max() + 1, terms.max() + 1
    factor = layouts.factor(wave, side, k, each, bits)
    np.testing.assert_array_equal(factor, (rows, terms))
    np.testing.assert_array_equal(factor, recorded(path, "B")[1::-1])
    *places, bits = recorded(path, "D")
    np.testing.assert_array_equal(layouts.sums(wave, side, bits, repeated=each == k), places)


@pytest.mark.parametrize("path", SPARSE, ids=lambda path: path.stem)
def test_so_do_those_of_the_sparse_instructions(path):
    terms, columns, _ = recorded(path, "B")
    wave, side = len(terms), columns.max() + 1
    factor = layouts.sparse_factor(wave, side, terms.max() + 1)
    np.testing.assert_array_equal(factor, (columns, terms))
    for matrix, bits_of_four in (("A", 32), ("K", 4)):
        *places, bits = recorded(path, matrix)
        np.testing.assert_array_equal(factor, places)
        assert bits == bits_of_four
    np.testing.assert_array_equal(layouts.sums(wave, side, 32, False), recorded(path, "D")[:2])
