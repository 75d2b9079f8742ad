import os
import subprocess
import sys

import pytest

from tiledsl.capability import (
    FP8,
    MMA,
    TMA,
    WGMMA,
    load_target,
    target_for_compute_capability,
)
from tiledsl.capability.loading import FOLDER
from tiledsl.errors import TargetError
from tiledsl.ir.dtypes import bf16, f16, f32

TABLE = """\
name: small
extends: sm_90
shared_memory: 131072
removes: [WGMMA]
provides:
  - capability: MatMul(16, 8, 4, bf16, bf16, f32, dense)
    family: MMA
    rate: 9000
    a:
      threads: [[4, k, 1], [8, m, 1]]
      elements: [[2, m, 8]]
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.yaml"):
        path = tmp_path / name
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return save


@pytest.mark.parametrize("name", ["SM_90", "sm-90", "Hopper", "H100", FOLDER / "sm_90.yaml"])
def test_names_aliases_and_paths_find_one_target(name):
    assert load_target(name) == load_target("sm_90")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("CUDA", "name a chip"),
        ("hoper", "did you mean hopper"),
        ("", "unknown target"),
        ("nowhere/chip.yaml", "No such file"),
        ("a\0b.yaml", "null"),
        ("x" * 5000, "unknown target"),
        (FOLDER, "not a file"),
        (90, "a name or the path"),
    ],
    ids=lambda each: repr(each)[:20],
)
def test_an_unknown_target_is_refused(name, cause):
    with pytest.raises(TargetError, match=cause):
        load_target(name)


def test_a_short_table_inherits_all_that_it_does_not_remove(saved):
    target = load_target(saved("name: lesser\nextends: Hopper\nremoves: [WGMMA]\n"))
    assert (target.name, target.shared_memory, target.aliases) == ("lesser", 232448, ())
    assert target.has(MMA & FP8 & TMA & "Ampere")
    assert not target.has(WGMMA | "Hopper")
    assert target.matmul(f16).shape == (16, 8, 16)


def test_a_removal_takes_only_the_instructions_that_meet_it(saved):
    removes = 'removes:\n  - WGMMA & FP8\n  - "MatMul(_, n, _, _, _, _, _) where n > 128"\n  - TMA'
    target = load_target(saved(f"name: lesser\nextends: sm_90\n{removes}"))
    assert target.matmul(f16).shape == (64, 128, 16)
    assert {unit.family for unit in target.matrix_units if unit.a.name == "f8e4m3"} == {"MMA"}
    assert target.has("ASYNC_COPY")
    assert not target.has(TMA)


def test_a_table_s_own_entries_join_the_inherited_ones(saved):
    unit = load_target(saved(TABLE)).matmul(bf16)
    assert (unit.shape, unit.rate, unit.acc) == ((16, 8, 4), 9000, f32)
    assert unit.a_fragment.points() == [(0, 0), (8, 0)]


def test_extends_takes_a_path_from_the_table_s_own_folder_and_the_host(saved):
    saved("name: base\nextends: cpu\ncores: 3", "base.yaml")
    target = load_target(saved("name: top\nextends: base.yaml"))
    assert (target.cores, target.llvm) == (3, load_target("cpu").llvm)


@pytest.mark.parametrize(
    ("line", "kib"),
    [
        ("shared_memory: 64 KiB", (64, 100)),
        ("shared_memory: 228 KiB", (228, 228)),
        ("shared_memory_per_core: 48 KiB", (48, 48)),
    ],
)
def test_a_block_never_has_more_shared_memory_than_its_core(saved, line, kib):
    target = load_target(saved(f"name: other\nextends: sm_86\n{line}"))
    assert (target.shared_memory >> 10, target.shared_memory_per_core >> 10) == kib


def test_a_chip_that_llvm_knows_is_one_file(saved):
    table = "name: zen3\nextends: x86-64-v3\nllvm: {cpu: znver3, features: [+sha, -fma]}"
    machine = load_target(saved(table)).llvm
    assert machine.cpu == "znver3"
    assert machine.enabled & {"avx2", "sha", "fma"} == {"avx2", "sha"}


@pytest.mark.parametrize(
    "variant",
    [
        TABLE.replace("\n", "\r\n"),
        "\ufeff" + TABLE,
        TABLE.replace("  ", "\t"),
        TABLE.replace(": ", ":\t"),
        TABLE.replace(": ", ":\N{NO-BREAK SPACE}"),
        f"# Größe, 大きさ\n---\n{TABLE}description: café 👨\u200d🔧\n...\n",
        TABLE + "format: 1\ndescription:",
        TABLE.replace("sm_90", "SM_90").replace("WGMMA", "wgmma"),
        TABLE.replace("sm_90", "Hopper").replace("[WGMMA]", "WGMMA"),
        TABLE.replace("bf16", "bfloat16"),
        TABLE.replace("131072", "128 KiB"),
        TABLE.replace("131072", "'0.125MiB'").replace("9000", "9e3"),
    ],
    ids=range(12),
)
def test_a_table_reads_the_same_however_it_was_saved(saved, variant):
    clean, other = load_target(saved(TABLE)), load_target(saved(variant, "größe.yaml"))
    assert other.shared_memory == 131072
    assert (other, other.fingerprint) == (clean, clean.fingerprint)


BOMB = "name: x\na0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
)


@pytest.mark.parametrize(
    ("table", "line", "cause"),
    [
        ("", 1, "empty"),
        ("- sm_90", 1, "must be a mapping"),
        ("extends: sm_90", 1, "lacks the key name"),
        (TABLE + "shared_memry: 1", 12, "unknown key 'shared_memry'; did you mean shared_memory"),
        (TABLE + "name: again", 12, "the key name is repeated; it is first on line 1"),
        (TABLE + "    rate: 1", 12, "the key rate is repeated"),
        (TABLE + "---\nname: other", 13, "a second document"),
        (TABLE + "new: key\nformat: 2", 13, "has format 2, and this tiledsl reads format 1"),
        (TABLE + "cores: [", 13, "not valid YAML"),
        (TABLE + "cores: 0", 12, "from 1 to"),
        (TABLE + "cores: 1.5", 12, "whole number"),
        (TABLE + "cores: \x01", 12, "not valid YAML"),
        (TABLE.encode() + b"# caf\xe9", 12, "UTF-8"),
        (TABLE.replace("131072", "128 KB"), 3, "takes the units B, bytes, KiB"),
        (TABLE.replace("sm_90", "sm_99"), 2, "unknown target 'sm_99'"),
        (TABLE.replace("sm_90", "gone.yaml"), 2, "No such file"),
        (TABLE.replace("sm_90", "table.yaml"), 2, "a cycle of extends"),
        (TABLE.replace("WGMMA", "WGMAA"), 4, "did you mean WGMMA"),
        (TABLE.replace("f32, dense", "f32"), 6, "takes 7 arguments"),
        (TABLE.replace("16, 8, 4", "_, _, _"), 6, "bound each one"),
        (TABLE.replace("16, 8", "16, n").replace("dense)", "dense) where n < 1"), 6, "nothing"),
        (TABLE.replace("[2, m, 8]", ""), 9, "the layout of a misses the elements at m = 8"),
        (TABLE.replace("[2, m, 8]", "[2, m, 9]"), 9, "misses the elements at m = 8"),
        (TABLE.replace("[2, m, 8]", "[2, m, 4]"), 9, "overlap along m"),
        (TABLE.replace("[2, m, 8]", "[4, m, 8]"), 9, "reaches past m = 15"),
        (TABLE.replace("[2, m, 8]", "[2, n, 8]"), 11, "'n' is not a dimension of a"),
        (TABLE.replace("1], [8, m, 1]]", "1]]").replace("2, m, 8", "16, m, 1"), 5, "4 threads"),
        (TABLE + "llvm:\n  cpu: sm_999", 13, "LLVM knows no nvptx64 chip sm_999"),
        (TABLE + "llvm:\n  features: [+ptx1]", 13, "LLVM knows no nvptx64 feature ptx1"),
        ("name: x\nextends: znver4\nllvm: {cpu: zen9}", 3, "LLVM knows no x86_64 chip zen9"),
        (TABLE + "llvm: {triple: riscv64}", 12, "compiles for nvptx64"),
        ("name: x\nbackend: cpu", 2, "needs llvm.triple, llvm.cpu, vector_bits"),
        ("name: x\nextends: znver4\nvector_bits: 100", 3, "a power of two"),
        ("name: " + "[" * 20 + "]" * 20, 1, "nested more than 16 deep"),
        ("name:\n" + "- " * 100_000, 2, "nested more than 16 deep"),
        ("name: " + "[" * 200_000, 1, "nest"),
        ("name: " + "[" * 5_000_000, 1, "the limit is 256 KiB"),
        (BOMB, 14, "more than 20000 values, counting aliases"),
        ("name: &loop [*loop]", 1, "no complete &loop"),
    ],
    ids=lambda each: str(each)[-24:],
)
def test_a_bad_table_is_refused_with_file_line_and_cause(saved, table, line, cause):
    path = saved(table)
    with pytest.raises(TargetError) as refusal:
        load_target(path)
    assert str(refusal.value).startswith(f"{path}:{line}: ")
    assert cause in str(refusal.value)


def test_a_cycle_through_two_files_names_both(saved):
    saved("name: b\nextends: ./a.yaml", "b.yaml")
    with pytest.raises(TargetError, match=r"b.yaml:2: a cycle of extends: .*a.yaml -> .*b.yaml"):
        load_target(saved("name: a\nextends: b.yaml", "a.yaml"))


def test_an_edit_to_an_extended_table_is_seen_at_once(saved):
    base = saved("name: base\nextends: sm_90\ncores: 10", "base.yaml")
    top = saved("name: top\nextends: base.yaml")
    before, times = load_target(top), base.stat()
    saved("name: base\nextends: sm_80\ncores: 20", "base.yaml")
    os.utime(base, ns=(times.st_atime_ns, times.st_mtime_ns))
    after = load_target(top)
    assert [(t.cores, t.has(WGMMA)) for t in (before, after)] == [(10, True), (20, False)]
    assert before.fingerprint != after.fingerprint


def test_a_warm_process_imports_no_parser_and_no_solver(tmp_path):
    script = """
import sys
from tiledsl.capability import FP8, entails, load_target
assert load_target("h100").has(FP8 & "Ampere") and entails("TMA", "ASYNC_COPY")
assert not load_target("cpu").has(FP8)
print(*sorted({"lark", "yaml", "z3"} & set(sys.modules)))
"""
    environment = {**os.environ, "TILEDSL_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", script]
    runs = [subprocess.check_output(command, env=environment, text=True) for _ in range(2)]
    assert runs == ["lark yaml z3\n", "\n"]


@pytest.mark.parametrize(
    ("version", "name"),
    [((9, 0), "sm_90"), ((8, 7), "sm_86"), ((10, 0), "sm_100"), ((10, 3), "sm_89")],
)
def test_a_gpu_gets_the_newest_table_whose_code_it_can_run(version, name):
    assert target_for_compute_capability(*version).name == name


def test_a_gpu_older_than_every_table_is_refused():
    with pytest.raises(TargetError, match=r"7\.0, and the oldest table is sm_75"):
        target_for_compute_capability(7, 0)
