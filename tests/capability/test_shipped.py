import json

import pytest

from tiledsl.capability import Home, load_target, schema, shipped_targets
from tiledsl.capability.chips import check_machine
from tiledsl.capability.loading import FOLDER
from tiledsl.capability.reader import read_heading, read_table
from tiledsl.capability.vocabulary import PROMISES
from tiledsl.ir.dtypes import bf16, f32
from tiledsl.ir.layout import locate

PATHS = sorted(FOLDER.glob("*.yaml"))
NEW_NVIDIA = "sm_89 sm_90 sm_100 sm_120"


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_llvm_knows_the_chip_and_every_figure_has_a_source(path):
    table, target = read_table(path.read_bytes(), path), load_target(path.stem)
    check_machine(table, target)
    assert all(load_target(name).name == path.stem for name in (table.name, *table.aliases))
    heading = read_heading(path.read_bytes(), path)
    assert (heading.backend == "cpu") == (target.backend == "cpu")
    stated = table.lines.keys() & {*schema.FIGURES, "rate_factor"}
    stated |= {str(fact) for fact in table.features if fact not in PROMISES}
    assert stated == table.sources.keys()
    assert all(unit.source and unit.rate and unit.family for unit in table.matrix_units)


@pytest.mark.parametrize(
    ("capability", "names"),
    [
        ("WGMMA", "sm_90"),
        ("Hopper", "sm_90"),
        ("TMA", "sm_90 sm_100 sm_120"),
        ("Ampere", f"sm_80 sm_86 {NEW_NVIDIA}"),
        ("FP8", f"{NEW_NVIDIA} gfx950 gfx1201"),
        ("FP8_FNUZ", "gfx942"),
        ("FP4", "sm_100 sm_120 gfx950"),
        ("MFMA", "gfx90a gfx942 gfx950"),
        ("WMMA | AMX", "gfx1100 gfx1201 sapphirerapids"),
        ("SPARSE_2_4", f"sm_80 sm_86 {NEW_NVIDIA} gfx942 gfx950 gfx1201"),
        ("x86-64-v4", "sapphirerapids x86-64-v4 znver4"),
        ("MatMul(64, 176, 16, bf16, bf16, f32, dense)", "sm_90"),
        ("MatMul(64, n, _, _, _, _, _) where n % 8 != 0", ""),
    ],
)
def test_each_capability_is_on_the_chips_that_have_it(capability, names):
    assert [target.name for target in shipped_targets() if target.has(capability)] == names.split()


def test_every_operand_in_registers_has_a_layout():
    for target in shipped_targets():
        for unit in target.matrix_units if target.backend else ():
            for name in schema.AXES:
                in_registers = Home.REGISTERS in getattr(unit, f"{name}_homes")
                assert in_registers == (getattr(unit, f"{name}_fragment") is not None), unit


def test_hopper_multiplies_64_rows_over_a_warpgroup():
    hopper = load_target("sm_90")
    unit = hopper.matmul(bf16)
    assert (unit.shape, unit.ns) == ((64, 256, 16), tuple(range(8, 257, 8)))
    assert hopper.matmul(f32) is None
    assert unit.acc_fragment.points() == [(0, 0), (0, 1), (8, 0), (8, 1)]
    for thread in range(128):
        warp, lane = divmod(thread, 32)
        corner = (16 * warp + lane // 4, 2 * (lane % 4))
        assert locate(unit.acc_fragment.threads.digits, thread, 2) == corner


def test_the_schema_file_is_current():
    """To update it: tiledsl targets schema > targets/table.schema.json"""
    assert json.loads((FOLDER / "table.schema.json").read_text()) == schema.json_schema()
