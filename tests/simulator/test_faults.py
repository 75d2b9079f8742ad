"""Each fault is planted in a program that is otherwise right, and must show under every seed."""

import numpy as np
import pytest
from lane_programs import products, rings
from lane_programs.writing import Code, operand, operands, shared

from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.launch import TensorMap
from tiledsl.codegen.nvidia import instructions as ptx
from tiledsl.ir import primitives as p
from tiledsl.ir.dtypes import bool_, f32, i16, i32
from tiledsl.ir.ops import AtomicKind
from tiledsl.simulator.faults import SimulationError


def assert_reported(code, kinds, words=None):
    for seed in range(3):
        with pytest.raises(SimulationError, match=words) as caught:
            code.simulate(seed)
        assert caught.value.kind in kinds.split("|"), caught.value


@pytest.mark.parametrize(
    ("fault", "kinds"),
    [
        ("too many bytes", "deadlock"),
        ("setup not published", "barrier"),
        ("no wait for the copy", "race"),
        ("no proxy fence", "proxy fence"),
        ("no wgmma fence", "wgmma fence"),
        ("sums written after the fence", "wgmma fence"),
        ("A written after the fence", "wgmma fence"),
        ("sums read", "in flight"),
        ("sums copied", "in flight"),
        ("sums written", "in flight"),
        ("sums written between two steps", "in flight"),
        ("A written", "in flight"),
        ("B written", "race"),
        ("sums not named", "in flight"),
        ("group not covered", "in flight"),
    ],
)
def test_a_fault_around_wgmma_is_reported(fault, kinds):
    code = products.one_tile(registers=fault.startswith("A"), fault=fault)
    assert_reported(code, kinds)


@pytest.mark.parametrize(
    ("fault", "kinds"),
    [
        ("too many registers", "deadlock"),
        ("no wait for a free slot", "barrier"),
        ("stale parity", "race|barrier|deadlock"),
        ("slot freed early", "race"),
        ("slot never freed", "deadlock"),
        ("no proxy fence", "proxy fence"),
        ("fence before the store", "proxy fence"),
        ("no barrier before the store", "race"),
        ("staging reused", "race"),
        ("no wait for the store", "in flight"),
    ],
)
def test_a_fault_in_a_pipeline_is_reported(fault, kinds):
    assert_reported(products.pipelined(fault=fault), kinds)


@pytest.mark.parametrize("fault", ["another's copy", "pending"])
def test_a_read_of_an_unfinished_copy_is_a_race(fault):
    assert_reported(products.partial_copies(16, fault), "race")


def exchange(first, second, partner, between):
    """Each thread makes the access `first` to its own word, then `second` to its partner's."""
    code = Code(threads=256)
    t = code.thread
    accesses = {
        "read": lambda place, value: code.load(shared(place * 4), i32),
        "write": lambda place, value: code.store(shared(place * 4), value),
    }
    accesses[first](t, t)
    if between == "warp":
        code.add(lanes.WarpBarrier())
    elif between == "warpgroup":
        code.barrier(t // 128 + 1, 128)
    elif between == "block":
        code.barrier()
    accesses[second](t ^ partner, t + 1000)
    return code


SCOPES = {"nothing": 1, "warp": 32, "warpgroup": 128, "block": 256}


@pytest.mark.parametrize("between", SCOPES)
@pytest.mark.parametrize("partner", [0, 1, 32, 128])
@pytest.mark.parametrize("accesses", ["write read", "read write", "write write"])
def test_accesses_race_unless_a_barrier_spans_both_threads(accesses, partner, between):
    code = exchange(*accesses.split(), partner, between)
    if partner < SCOPES[between]:
        assert code.simulate() is None
    else:
        assert_reported(code, "race", "shared memory")


@pytest.mark.parametrize("together", [True, False])
def test_a_write_races_with_every_reader_and_not_only_the_last(together):
    code = Code(threads=32)
    t = code.thread
    code.load(shared(0), i32, when=t < (32 if together else 1))
    code.load(shared(0), i32, when=t.equals(31))
    code.store(shared(0), t, when=t.equals(31))
    assert_reported(code, "race", "several lanes")


def test_accesses_of_different_widths_race_where_they_overlap():
    code = Code()
    t = code.thread
    code.store(shared(t * 16), t, t, t, t)
    code.load(shared(t * 16, 14), i16)
    code.simulate()
    code.load(shared(t * 16, 16), i16)
    assert_reported(code, "race")


def test_threads_may_store_one_value_together_but_not_two():
    code = Code(threads=256)
    code.store(shared(0), 7)
    code.simulate()
    code.store(shared(code.thread // 2 * 4, 4), code.thread)
    assert_reported(code, "race", "no order to a write by thread")


def test_a_barrier_that_some_threads_skip_is_a_deadlock():
    code = Code(threads=256)
    with code.when(code.thread < 160):
        code.barrier()
    assert_reported(code, "deadlock", "barrier 0, which 160 of 256")


def test_a_shuffle_by_part_of_a_warp_is_a_deadlock():
    code = Code()
    with code.when(code.thread < 48):
        code.add(lanes.Shuffle(code.new(i32).register, operand(1), operand(0)))
    assert_reported(code, "deadlock", "16 threads from 32 on")


def test_two_teams_cannot_share_a_barrier():
    code = Code(threads=256)
    code.barrier(1, 128)
    assert_reported(code, "barrier")


def test_an_mbarrier_is_not_data():
    code = Code()
    with code.when(code.thread.equals(0)):
        code.add(ptx.MbarrierInit(shared(8), 1))
        code.store(shared(12), 0)
    assert_reported(code, "race", "mbarrier")


@pytest.mark.parametrize(
    ("access", "words"),
    [
        (lambda c: c.load(c.at("x", c.thread, 1), f32), "bytes 4 to 516 from the start of x"),
        (lambda c: c.load(c.at("x", c.thread, -1), f32), "bytes -4 to 508"),
        (lambda c: c.load(c.at("x", 1), f32, 2), "not aligned to 8"),
        (lambda c: c.load(c.at("out", c.thread), f32), r"strides \(128, 1\)"),
        (lambda c: c.store(c.at("x", c.thread), c.thread), "only to be read"),
        (lambda c: c.load(shared(4096), f32), "outside"),
        (lambda c: c.load(shared(-4), f32), "outside"),
        (lambda c: c.load(shared(8), f32, 4), "not aligned to 16"),
    ],
)
def test_a_stray_access_is_reported(access, words):
    x, out = np.zeros(256, np.float32)[64:192], np.zeros((4, 128), np.float32)[:, :100]
    code = Code({"x": x, "out": out})
    access(code)
    assert_reported(code, "address", words)


def test_a_read_only_load_of_what_the_launch_writes_is_a_race():
    code = Code({"out": np.zeros(128, np.float32)})
    place = code.at("out", code.thread)
    code.store(place, *code.load(place, f32, read_only=True))
    assert_reported(code, "race", "read-only")


@pytest.mark.parametrize(
    ("view", "box", "swizzle", "corner", "words"),
    [
        (np.s_[:, 1:], (64, 8), 0, (0, 0), "address is not a multiple of 16"),
        (np.s_[:, ::2], (64, 8), 0, (0, 0), "unit stride"),
        (np.s_[::-1], (64, 8), 0, (0, 0), "strides"),
        (np.s_[:], (8, 257), 0, (0, 0), "from 1 to 256"),
        (np.s_[:], (12, 8), 0, (0, 0), "24 bytes"),
        (np.s_[:], (64, 8), 64, (0, 0), "the swizzle is 64"),
        (np.s_[:0], (64, 8), 0, (0, 0), "empty"),
        (np.s_[:], (64, 8), 0, (4, 0), "does not start on 16 bytes"),
        (np.s_[:], (64, 8), 0, (0, -1), "starts at"),
        (np.s_[:, :100], (64, 8), 0, (64, 0), "overruns"),
    ],
)
def test_a_bulk_store_that_the_engine_cannot_make_is_reported(view, box, swizzle, corner, words):
    maps = (TensorMap("out", (1, 0), box, swizzle),)
    code = Code({"out": np.zeros((16, 128), np.float16)[view]}, tensor_maps=maps)
    with code.when(code.thread.equals(0)):
        code.add(ptx.TmaStore(shared(0), 0, operands(corner)))
        code.add(ptx.TmaStoreCommit(), ptx.TmaStoreWait(0))
    assert_reported(code, "tensor map|address", words)


def test_a_block_must_wait_for_its_bulk_loads():
    maps = (TensorMap("x", (0,), (64,), 0),)
    code = Code({"x": np.zeros(64, np.float32)}, tensor_maps=maps)
    with code.when(code.thread.equals(0)):
        code.add(ptx.MbarrierInit(shared(1024), 1), ptx.MbarrierArrive(shared(1024), 256))
        code.add(ptx.TmaLoad(shared(0), 0, operands([0]), shared(1024)))
    assert_reported(code, "in flight")


@pytest.mark.parametrize("fencer", ["the reader", "nobody", "the reader, too early", "the writer"])
def test_a_bulk_load_needs_a_fence_by_whoever_read_its_place(fencer):
    maps = (TensorMap("x", (0,), (64,), 0),)
    code = Code({"x": np.zeros(64, np.float32)}, threads=64, tensor_maps=maps)

    def fence_if(name):
        code.add(*[ptx.FenceAsyncProxy()] * (fencer == name))

    with code.when((code.thread // 32).equals(1)):
        fence_if("the reader, too early")
        code.load(shared(code.thread * 4), f32)
        fence_if("the reader")
    code.barrier()
    with code.when(code.thread < 32):
        fence_if("the writer")
    with code.when(code.thread.equals(0)):
        code.add(ptx.MbarrierInit(shared(1024), 1), ptx.MbarrierArrive(shared(1024), 256))
        code.add(ptx.TmaLoad(shared(0), 0, operands([0]), shared(1024)))
        code.add(ptx.MbarrierWait(shared(1024), operand(0)))
    if fencer == "the reader":
        code.simulate(0)
    else:
        assert_reported(code, "proxy fence", "no fence after a read")


def test_a_branch_on_an_unwritten_variable_is_reported():
    code = Code()
    with code.when(code.variable(bool_, code.variable(bool_))):
        pass
    assert_reported(code, "undefined")


def test_only_running_lanes_can_divide_by_zero():
    code = Code()
    with code.when(code.thread < 5):
        code.thread // (code.thread - 5)
    code.simulate()
    code.thread % (code.thread - 5)
    assert_reported(code, "undefined", "division")


def test_a_register_is_not_visible_after_its_body():
    code = Code()
    with code.when(code.thread < 5):
        inner = code.thread + 1
    code.store(shared(0), inner)
    assert_reported(code, "malformed", "instruction 4, Store")


def test_operands_must_agree_in_dtype():
    code = Code()
    code.apply(p.ADD, code.thread, code.thread.to(f32))
    assert_reported(code, "malformed", "add does not take")


@pytest.mark.parametrize("shift", [0, 1])
def test_an_atomic_run_must_be_aligned_to_its_whole_size(shift):
    code = Code({"out": np.zeros(258, np.float32)})
    one = lanes.Immediate(f32, 1)
    code.add(lanes.AtomicRun(code.at("out", code.thread * 2 + shift), (one, one)))
    if shift:
        assert_reported(code, "address", "not aligned to 8")
    else:
        assert code.simulate().tolist() == [1] * 256 + [0] * 2


@pytest.mark.parametrize("first", ["load", "atomic", "store"])
@pytest.mark.parametrize("barrier", [False, True])
def test_threads_that_share_an_element_of_an_array_need_a_barrier(first, barrier):
    code = Code({"out": np.zeros(128, np.int32)})
    own, other = code.at("out", code.thread), code.at("out", code.thread ^ 1)
    if first == "atomic":
        code.add(lanes.Atomic(code.new(i32).register, AtomicKind.ADD, other, operand(1)))
    elif first == "load":
        code.load(other, i32)
    else:
        code.store(other, 7)
    if barrier:
        code.barrier()
    code.store(own, *code.load(own, i32) if first == "store" else [7])
    if barrier:
        assert (code.simulate() == 7).all()
    else:
        assert_reported(code, "race", "of out is")


@pytest.mark.parametrize(("barrier", "stays"), [(False, 1), (True, 2)])
def test_of_two_unordered_stores_to_an_array_the_earlier_stays(barrier, stays):
    code = Code({"out": np.zeros(128, np.int32)})
    code.store(code.at("out", code.thread), 1)
    if barrier:
        code.barrier()
    code.store(code.at("out", code.thread ^ 1), 2)
    assert (code.simulate() == stays).all()


def test_a_race_names_the_instruction_and_the_thread_that_made_it():
    code = Code()
    t = code.thread
    place, last = shared(t * 4), t.equals(77)
    code.store(place, t)
    code.barrier(1, wait=False)
    code.load(place, i32)
    code.load(shared(0), i32, when=last)
    code.load(place, i32)
    code.barrier()
    assert_reported(code, "race", "by thread 0\n  in instruction 6, Load, run by thread 77\n")


@pytest.mark.parametrize(
    ("make", "fault", "kinds"),
    [
        (rings.refilled_by_threads, "an ordinary store", "race"),
        (rings.copied_by_threads, "plain arrival", "race"),
        (rings.copied_by_threads, "only the producer fences", "proxy fence"),
    ],
)
def test_a_fault_in_a_ring_is_reported(make, fault, kinds):
    assert_reported(make(fault), kinds)
