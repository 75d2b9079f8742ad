import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from checking.marks import proofs_of
from programs import accepted, rejected
from translating import translate_defaults

import tiledsl as tile
from tiledsl import In, Out, capability, f32
from tiledsl.check import Proofs, prove
from tiledsl.check.samples import sample_problem
from tiledsl.check.solver import Solver
from tiledsl.ir import ops
from tiledsl.ir.proofs import MemoryOp
from tiledsl.ir.traversal import walk
from tiledsl.runtime.backends import backend_for

(N,) = tile.dims("N")


@tile.func
def following(x, n):
    with tile.unchecked("it only reads"):
        return x[n + 1]


@tile.kernel
def through_a_helper(x: In[f32, N], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = following(x, n) + x[n - 1]


def guards(kernel):
    accesses = (op.access for op in walk(kernel.body) if isinstance(op, MemoryOp))
    return {access.array.name: access.guarded for access in accesses}


def test_all_errors_come_at_once_with_their_chains_of_calls():
    found = proofs_of(through_a_helper).diagnostics
    assert [[at.function for at in d.position.chain()] for d in found] == [
        ["following", "through_a_helper"],
        ["through_a_helper"],
    ]


def test_proofs_survive_json():
    proofs = proofs_of(through_a_helper)
    assert proofs.waivers
    assert Proofs.from_json(proofs.to_json()) == proofs


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": 2}'])
def test_damaged_proofs_are_refused(text):
    with pytest.raises(ValueError):
        Proofs.from_json(text)


def test_only_the_guards_that_contents_decide_remain():
    kernel = translate_defaults(accepted.write_cache)
    assert guards(kernel) == {"slots": (0,), "keys": (0, 1), "cache": (0, 1)}
    proved = prove(kernel).apply(kernel)
    assert guards(proved) == {"slots": (), "keys": (), "cache": (0,)}
    assert not any(isinstance(op, ops.Require) for op in walk(proved.body))


def test_a_refused_kernel_cannot_be_applied():
    kernel = translate_defaults(rejected.shorter_operand)
    with pytest.raises(tile.KernelError, match="bounds"):
        prove(kernel).apply(kernel)


@tile.kernel
def rotate(x: In[f32, N], y: Out[f32, N]):
    for i in tile.grid(N):
        y[i] = x[(i + 7) % N]


@pytest.mark.parametrize("name", ["x86-64-v3", "sm_90"])
def test_proofs_remove_comparisons_from_the_generated_code(name):
    target, kernel = capability.load_target(name), translate_defaults(rotate)
    backend, problem = backend_for(target), sample_problem(kernel, 64, {}, {}, Solver())
    proofs = prove(kernel)

    def comparisons(proofs):
        plan = backend.plan(proofs.apply(kernel), target, problem, {})
        return backend.compile(plan, target).llvm.count("icmp")

    assert comparisons(proofs) < comparisons(replace(proofs, guards=((0,), (0,))))


def test_a_guard_that_stays_protects_the_neighbours(compiled):
    memory = np.full((6, 2), 7, np.float32)
    slots = np.array([-1, 1, 2, 3], np.int32)
    compiled(accepted.write_cache)(slots, np.zeros((4, 2), np.float32), memory[2:4])
    assert memory[:, 0].tolist() == [7, 7, 7, 0, 7, 7]


def test_common_kernels_are_proved_without_z3():
    script = (
        "import sys; from programs import accepted as a; from tiledsl import check\n"
        "from translating import translate_defaults\n"
        "for k in a.add, a.linear, a.softmax, a.attention, a.grouped_linear, a.write_cache:\n"
        "    assert check.prove(translate_defaults(k)).ok\n"
        "assert 'z3' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", script], check=True, cwd=Path(accepted.__file__).parents[1]
    )
