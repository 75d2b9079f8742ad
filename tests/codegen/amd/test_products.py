"""Products on AMD's matrix units, in the simulator."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
from gpu_plans import assert_close, blank, innermost_loops, normal, of_kind, wide
from tiledsl.kernels import reference

import tiledsl as tile
from tiledsl import In, Out, kernels
from tiledsl.capability import load_target, shipped_targets
from tiledsl.codegen.amd.emit import to_llvm
from tiledsl.codegen.amd.instructions import MatrixProduct
from tiledsl.codegen.amd.matrices import turned
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.llvm.worker import compile_module
from tiledsl.ir.ops import Precision
from tiledsl.simulator.memory import SharedMemory

K, M, N = tile.dims("K M N")
CHIPS = [target.name for target in shipped_targets() if target.backend == "amd"]
SWEEP = [pytest.mark.sweep]


def lowered(kernel, target, *args, **kwargs):
    special, _, plan = kernel._planned(target, args, kwargs)
    (function,) = special.backend.lower(plan, special.target)
    return function


def product_of(unit):
    left, right, total = unit.a, unit.b, unit.acc
    precision = "tf32" if unit.precision is Precision.TF32 else "exact"

    @tile.kernel
    def product(a: In[left, M, K], b: In[right, N, K], c: Out[total, M, N]):
        for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
            acc = tile.zeros((m, n), total)
            for k in tile.blocks(K):
                acc = tile.dot(a[m, k], b[n, k].T, acc, precision=precision)
            c[m, n] = acc

    return product.schedule(m=32, n=32, k=64)


def every_unit():
    for chip in CHIPS:
        dense = (unit for unit in load_target(chip).matrix_units if not unit.sparse)
        for number, unit in enumerate(filter(turned, dense)):
            name = "-".join(map(str, (chip, *unit.shape, unit.a, unit.b)))
            yield pytest.param(chip, unit, id=name, marks=SWEEP if number else [])


@pytest.mark.parametrize(("chip", "unit"), list(every_unit()))
def test_each_dense_unit_multiplies_exactly_and_llvm_selects_it(chip, unit):
    target = dataclasses.replace(load_target(chip), matrix_units=(unit,))
    rng, kernel = np.random.default_rng(0), product_of(unit)
    a, b = (
        rng.integers(-4, 5, (rows, 80)).astype(dtype.numpy)
        for rows, dtype in ((37, unit.a), (20, unit.b))
    )
    np.testing.assert_array_equal(kernel.on(target, simulate=True)(a, b), wide(a) @ wide(b).T)
    function = lowered(kernel, target, a, b)
    (mnemonic,) = {each.mnemonic for each in of_kind(function.body, MatrixProduct)}
    assert mnemonic in compile_module(to_llvm([function], target), target.llvm, quick=True).asm


@pytest.mark.parametrize("chip", ["gfx942", "gfx1100", "gfx1201"])
def test_attention_is_right_on_ragged_sizes(chip):
    q, k, v = normal(1, 1, 70, 24), normal(1, 1, 150, 24), normal(1, 1, 150, 24)[:, :, ::-1].copy()
    found = kernels.attention.on(chip, simulate=True)(q, k, v, causal=True)
    assert_close(found, reference.attention(wide(q), wide(k), wide(v), causal=True)[0], 1e-2)


@pytest.mark.parametrize(("chip", "barriers"), [("gfx942", 2), ("gfx1201", 2), ("gfx1100", 4)])
def test_a_product_feeds_the_next_from_registers_if_their_layouts_agree(chip, barriers):
    function = lowered(kernels.attention.schedule(splits=1), chip, *[blank(1, 64, 1024, 64)] * 3)
    loop = innermost_loops(function.body, MatrixProduct)[0]
    assert len(of_kind(loop, lanes.Barrier)) == barriers


@pytest.mark.parametrize("depth", [0, 1, 64, 65, 200])
def test_loading_ahead_reads_nothing_past_the_last_block(depth):
    a, b = normal(33, depth), normal(depth, 40)
    found = kernels.matmul.schedule(k=64, splits=1).on("gfx942", simulate=True)(a, b)
    assert_close(found, wide(a) @ wide(b))


def test_the_next_factors_are_on_their_way_before_the_products_start():
    function = lowered(kernels.matmul, "gfx942", blank(4096, 4096), blank(4096, 4096))
    loop = list(innermost_loops(function.body, MatrixProduct)[0])
    loads = [x for x in of_kind(loop, lanes.Load) if x.address.space is lanes.Space.GLOBAL]
    last_barrier, first_product = of_kind(loop, lanes.Barrier)[-1], of_kind(loop, MatrixProduct)[0]
    assert loads
    assert all(loop.index(last_barrier) < loop.index(x) < loop.index(first_product) for x in loads)
    assert all(x.when is None and len(x.results) >= 4 for x in loads)


@pytest.mark.parametrize(
    "chip", [pytest.param(c, marks=[] if c in ("gfx942", "gfx1201") else SWEEP) for c in CHIPS]
)
def test_the_inner_loop_of_the_matmul_has_no_bank_conflict(chip, monkeypatch):
    _, _, plan = kernels.matmul._planned(chip, (blank(4096, 4096),) * 2, {})
    sizes = {block.name: plan.choices.schedule.blocks[block.size] for block in plan.kernel.blocks}
    kernel = kernels.matmul.schedule(**sizes, warps=plan.choices.schedule.grids[0].warps, splits=1)
    a, b = normal(sizes["m"], 2 * sizes["k"]), normal(2 * sizes["k"], sizes["n"])
    body, worst = lowered(kernel, chip, a, b).body, Counter()
    looped = {each for loop in innermost_loops(body, MatrixProduct) for each in lanes.walk(loop)}
    numbers = {number for number, each in enumerate(lanes.walk(body)) if each in looped}

    def counting(access):
        def counted(memory, threads, addresses, data, place):
            size = data if isinstance(data, int) else data.shape[1]
            if int(place.split()[1].rstrip(",")) in numbers:
                # The 32 banks serve 128 bytes at a time.
                for together in addresses.reshape(-1, min(128 // size, 32)):
                    words = {(start + byte) // 4 for start in together for byte in range(size)}
                    ways = max(Counter(word % 32 for word in words).values())
                    worst[access.__name__] = max(worst[access.__name__], ways)
            return access(memory, threads, addresses, data, place)

        return counted

    for access in (SharedMemory.load, SharedMemory.store):
        monkeypatch.setattr(SharedMemory, access.__name__, counting(access))
    assert_close(kernel.on(chip, simulate=True)(a, b), wide(a) @ wide(b))
    assert worst == {"load": 1, "store": 1}


def test_blocks_shrink_where_a_change_of_layout_would_overflow_the_lds():
    q, k = blank(2, 2, 4, 24, dtype="f2"), blank(7, 16, 2, 24, dtype="f2")
    arguments = q, k, k.copy(), blank(2, 20, dtype="i4"), blank(2, dtype="i4")
    special, _, plan = kernels.paged_attention._planned(
        "gfx942", arguments, {"scale": 0.5, "splits": 3}
    )
    needed = [each.launch.shared_bytes for each in special.backend.lower(plan, special.target)]
    assert 0 < max(needed) <= special.target.shared_memory


def test_the_report_names_the_instruction():
    report = str(kernels.matmul.explain("gfx942", blank(256, 256), blank(256, 256)))
    assert "v_mfma_f32_32x32x8 on bf16" in report
