"""AMD's own register layouts, against `Fragment` and against the tables."""

import csv
import os
import re
from collections import defaultdict
from pathlib import Path

import pytest

from tiledsl.capability import load_target
from tiledsl.ir.layout import Digit, Fragment, Layout, locate

DATA = os.environ.get("TILEDSL_TEST_DATA")
FILES = sorted(Path(DATA, "amd_layouts").glob("*.csv")) if DATA else []
TARGETS = {"cdna2": "gfx90a", "cdna3": "gfx942", "rdna3": "gfx1100", "rdna4": "gfx1201"}

pytestmark = [
    pytest.mark.skipif(
        not DATA, reason="TILEDSL_TEST_DATA does not name a folder with amd_layouts"
    ),
    pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem),
]


def recorded(path):
    """For each matrix, the points that each lane holds, in the order of its registers' bits.

    The four columns of a 2:4 group share a place, which holds two kept values or their indices.
    """
    places = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    with path.open() as file:
        for row in csv.DictReader(file):
            place = int(row["register"]), int(row["bit_lo"])
            places[row["matrix"]][int(row["lane"])][place].append(
                (int(row["row"]), int(row["col"]))
            )

    def kept(points):
        row, column = min(points)
        return points if len(points) == 1 else [(row, column // 2), (row, column // 2 + 1)]

    return {
        matrix: [
            [point for _, points in sorted(lane.items()) for point in kept(points)]
            for _, lane in sorted(lanes.items())
        ]
        for matrix, lanes in places.items()
    }


def expanded(fragment):
    corners = (locate(fragment.threads.digits, lane, 2) for lane in range(fragment.threads.threads))
    return [[(row + r, column + c) for r, c in fragment.points()] for row, column in corners]


def binary_digits(points):
    steps = (points[1 << bit] for bit in range(len(points).bit_length() - 1))
    return tuple(
        Digit(2, step.index(max(step)), max(step)) if any(step) else Digit(2) for step in steps
    )


def test_every_layout_is_a_fragment(path):
    matrices = recorded(path)
    assert matrices.keys() >= {"A", "B", "D"}
    for lanes in matrices.values():
        threads = Layout(binary_digits([points[0] for points in lanes]))
        assert expanded(Fragment(threads, binary_digits(lanes[0]))) == lanes


def test_the_table_has_the_instruction_with_these_layouts(path):
    architecture, instruction = path.stem.split(".")

    def names(unit):
        return unit.instruction.translate(str.maketrans("{,}", "(|)"))

    units = load_target(TARGETS[architecture]).matrix_units
    units = [unit for unit in units if re.fullmatch(names(unit), instruction)]
    matrices = recorded(path)
    assert units
    for unit in units:
        assert f"{unit.m}x{unit.ns[0]}x{unit.k}" in instruction
        assert expanded(unit.a_fragment) == matrices["A"]
        assert expanded(unit.b_fragment) == matrices["B"]
        assert expanded(unit.acc_fragment) == matrices["D"]
