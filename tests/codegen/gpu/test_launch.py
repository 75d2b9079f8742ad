import dataclasses

import pytest

from tiledsl.codegen.gpu.launch import Launch

PAIRS = Launch("k", 0, 128, 0, (10,), cluster=2)


@pytest.mark.parametrize(
    ("changes", "length", "cores", "blocks"),
    [
        ({}, 0, 132, 0),
        ({}, 21, 132, 4),
        ({"persistent": True}, 5000, 131, 130),
        ({"steps": None}, 1, 1, 2),
    ],
)
def test_blocks_fill_whole_clusters(changes, length, cores, blocks):
    assert dataclasses.replace(PAIRS, **changes).blocks([length], cores) == blocks
