import dataclasses
import os

import llvmlite.binding as llvm
import pytest

from tiledsl.capability import AMX, load_target, shipped_targets
from tiledsl.capability.host import Host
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
