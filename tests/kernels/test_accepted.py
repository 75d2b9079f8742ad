"""Each of the accepted programs against its own reference mode, on every target that it allows."""

import pytest
from every_gpu import GPUS, compile_what_is_simulated
from programs import accepted

import tiledsl as tile
from tiledsl import testing
from tiledsl.capability import load_target

KERNELS = {name: x for name, x in vars(accepted).items() if isinstance(x, tile.Kernel)}
RAGGED = {"B": 1, "D": 24, "G": 2, "H": 2, "K": 140, "M": 67, "N": 150, "S": 70, "V": 80, "X": 5000}
INDICES = {"ids", "offsets", "slots"}
REQUIRED = {"matmul": "WGMMA", "sparse_matmul": "SPARSE_2_4"}


def check(name, target, simulate=False):
    if name in REQUIRED and not load_target(target).has(REQUIRED[name]):
        assert not KERNELS[name].check(target).ok
        return
    signature = KERNELS[name].definition.signature
    sizes = RAGGED | ({"K": 3} if name == "route" else {})
    given = {dim.name: sizes[dim.name] for dim in signature.dims}
    for array in signature.arrays:
        if array.name not in INDICES:
            given[array.name] = lambda rng, shape: rng.standard_normal(shape)
    # The first example has the first choice of each dtype and option, and the others vary them.
    examples = 1 if simulate else 3
    testing.check(KERNELS[name], on=target, simulate=simulate, given=given, examples=examples)


@pytest.mark.parametrize(
    "target",
    [pytest.param("cpu", marks=pytest.mark.sweep), pytest.param("sm_90", marks=pytest.mark.gpu)],
)
@pytest.mark.parametrize("name", KERNELS)
def test_a_program_runs_on_hardware(name, target):
    check(name, target)


@pytest.mark.sweep
@pytest.mark.parametrize("chip", GPUS)
@pytest.mark.parametrize("name", KERNELS)
def test_a_program_compiles_for_every_gpu_and_is_right_in_the_simulator(name, chip, monkeypatch):
    compile_what_is_simulated(monkeypatch)
    check(name, chip, simulate=True)
