import numpy as np
import pytest
from lane_programs import products
from lane_programs.samples import SAMPLES, handing_over
from lane_programs.writing import Code, operand, shared

from tiledsl.codegen.gpu import lanes
from tiledsl.ir.dtypes import f32, i32
from tiledsl.ir.ops import AtomicKind


@pytest.mark.parametrize("name", SAMPLES)
def test_a_correct_program_gives_its_result(name):
    code = SAMPLES[name]()
    code.simulate()
    code.assert_expected()


@pytest.mark.parametrize("seed", range(1, 6))
@pytest.mark.parametrize("make", [products.pipelined, handing_over])
def test_the_interleaving_does_not_matter(make, seed):
    code = make()
    code.simulate(seed)
    code.assert_expected()


def test_the_seed_decides_the_order_of_blocks_and_groups():
    def tickets(seed):
        arrays = {"next": np.zeros(1, np.int32), "out": np.zeros(1536, np.int32)}
        code = Code(arrays, ("next", "out"), threads=384, blocks=4)
        ticket, place = code.new(i32), code.special(lanes.Special.BLOCK) * 384 + code.thread
        code.add(lanes.Atomic(ticket.register, AtomicKind.ADD, code.at("next", 0), operand(1)))
        code.store(code.at("out", place), ticket)
        return code.simulate(seed).tolist()

    assert sorted(tickets(1)) == list(range(1536))
    assert tickets(1) == tickets(1) != tickets(2)


def test_fresh_variables_and_shared_memory_are_poisoned_but_may_be_copied():
    code = Code({"out": np.zeros((128, 2), np.float32)})
    copy = code.variable(f32, code.variable(f32))
    code.store(code.at("out", code.thread * 2), copy, *code.load(shared(code.thread * 4), f32))
    assert np.isnan(code.simulate()).all()


def test_tf32_drops_the_low_bits_of_its_operands():
    code = products.one_tile(f32)
    code.arrays["a"] *= 1 + 2**-12
    code.simulate()
    code.assert_expected()


def test_a_reversed_array_is_reached_below_its_address():
    code = Code({"x": np.arange(128, dtype=np.int32)[::-1], "out": np.zeros(128, np.int32)})
    code.store(code.at("out", code.thread), *code.load(code.at("x", code.thread * -1), i32))
    np.testing.assert_array_equal(code.simulate(), code.arrays["x"])


def test_a_proxy_fence_may_follow_the_barrier_that_publishes_the_writes():
    code = products.pipelined(fault="late fence")
    code.simulate()
    code.assert_expected()
