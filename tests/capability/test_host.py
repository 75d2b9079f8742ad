import dataclasses
import os

import llvmlite.binding as llvm
import pytest

from tiledsl.capability import AMX, load_target, shipped_targets
from tiledsl.capability.host import Host, _caches, _machine
from tiledsl.capability.target import Machine
from tiledsl.errors import TargetError


def host_like(name, without=""):
    machine = load_target(name).llvm
    features = machine.features.replace(f"+{without},", f"-{without},")
    return Host(dataclasses.replace(machine, cpu="future", features=features), 5, ())


def test_cpu_is_this_host():
    target = load_target("cpu")
    assert (target.name, target.backend) == ("cpu", "cpu")
    assert target.llvm.cpu == llvm.get_host_cpu_name()
    assert target.llvm.enabled == {name for name, on in llvm.get_host_cpu_features().items() if on}
    assert target.cores == len(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    ("host", "bits", "amx"),
    [
        (("sapphirerapids",), 512, True),
        (("sapphirerapids", "amx-tile"), 512, False),
        (("znver4", "avx512f"), 256, False),
        (("x86-64-v3", "avx2"), 128, False),
        (("aarch64",), 128, False),
    ],
)
def test_an_unknown_chip_gets_the_nearest_table_that_it_can_run(host, bits, amx):
    target = host_like(*host).fitted(shipped_targets())
    assert (target.vector_bits, target.has(AMX)) == (bits, amx)
    assert (target.llvm.cpu, target.cores) == ("future", 5)


def test_a_host_of_another_architecture_is_refused():
    with pytest.raises(TargetError, match="riscv64"):
        Host(Machine("riscv64-unknown-linux-gnu", "generic"), 1, ()).fitted(shipped_targets())


def test_an_arm_host_whose_features_are_unknown_still_has_neon(monkeypatch):
    def refuse():
        raise RuntimeError("failed to get host cpu features.")

    monkeypatch.setattr(llvm, "get_process_triple", lambda: "arm64-apple-darwin23.0.0")
    monkeypatch.setattr(llvm, "get_host_cpu_features", refuse)
    assert Host(_machine(), 1, ()).fitted(shipped_targets()).llvm.enabled == {"neon"}


@pytest.mark.parametrize(("last", "found"), [("512K", (32 << 10, 512 << 10)), ("0K", ()), ("", ())])
def test_the_system_s_cache_sizes_count_only_if_all_make_sense(tmp_path, last, found):
    caches = ("Data", "32K"), ("Instruction", "64K"), ("Unified", last)
    for number, (kind, size) in enumerate(caches):
        (folder := tmp_path / f"index{number}").mkdir()
        (folder / "type").write_text(f"{kind}\n")
        (folder / "size").write_text(f"{size}\n")
    assert _caches(tmp_path) == found
