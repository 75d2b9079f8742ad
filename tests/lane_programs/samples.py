"""Correct programs that together use every instruction. Each knows what it must compute."""

from functools import partial

import numpy as np

from lane_programs import products, rings
from lane_programs.writing import DTYPE_OF, Code, operand, operands, shared
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.nvidia import instructions as ptx
from tiledsl.ir import primitives as p
from tiledsl.ir.conversion import convert
from tiledsl.ir.dtypes import (
    DTYPES,
    bf16,
    bool_,
    f8e4m3,
    f8e5m2,
    f16,
    f32,
    f64,
    i8,
    i32,
    i64,
    u8,
    u32,
)
from tiledsl.ir.ops import AtomicKind

THREADS = np.arange(128)


def masked_copy(dtype, count):
    """Through shared memory and a shuffle. Lanes from 100 on load zeros; odd ones store none."""
    x = products.small((128, count), dtype, 7)
    expected = np.where(THREADS[:, None] < 100, x.astype(np.float64), 0)[THREADS ^ 5]
    expected[1::2] = 1
    code = Code({"x": x, "out": np.ones_like(x)}, expected={"out": expected})
    t, size = code.thread, count * dtype.itemsize
    values = code.load(code.at("x", t * count), dtype, count, when=t < 100, read_only=True)
    code.store(shared(t * size), *values, when=t < 128)
    code.barrier()
    moved = [code.new(dtype) for _ in range(count)]
    for result, value in zip(moved, code.load(shared((t ^ 4) * size), dtype, count), strict=True):
        code.add(lanes.Shuffle(result.register, value.register, operand(1), butterfly=True))
    code.store(code.at("out", t * count), *moved, when=(t % 2).equals(0))
    return code


def divergent_loops():
    """Each lane sums its own range, by one of two branches, and swaps two variables."""
    expected = [sum(i if i % 2 else -2 * i for i in range(t % 7)) + t % 7 % 2 for t in range(160)]
    code = Code({"out": np.zeros(160, np.int32)}, threads=160, expected={"out": expected})
    total, a, b = (code.variable(i32, start) for start in (0, 0, 1))
    with code.loop(code.thread % 7) as i:
        with code.when((i % 2).equals(1)):
            total.set(total + i)
        with code.otherwise():
            total.set(total - i * 2)
        code.add(lanes.Assign(operands((a, b)), operands((b, a))))
    code.store(code.at("out", code.thread), total + a)
    return code


def later_warp_signals():
    """Warp 0 waits, earlier in the program, for what warp 3 of the same warpgroup does later."""
    code = Code({"out": np.zeros(32, np.int32)}, expected={"out": np.arange(96, 128)})
    t, ready = code.thread, shared(1024)
    with code.when(t.equals(0)):
        code.add(ptx.MbarrierInit(ready, 32))
    code.barrier()
    with code.when(t < 32):
        code.add(ptx.MbarrierWait(ready, operand(0)))
        code.store(code.at("out", t), *code.load(shared(t * 4, 384), i32))
    with code.when((t // 32).equals(3)):
        code.store(shared(t * 4), t)
        code.add(ptx.MbarrierArrive(ready))
    code.barrier()
    return code


def handing_over():
    """One warpgroup hands values to another, with barriers at which only one side waits."""
    code = Code({"out": np.zeros(128, np.int32)}, threads=256, expected={"out": 6 * THREADS})
    t = code.thread
    with code.when(t < 128), code.loop(4) as i:
        code.store(shared(t * 4), t * i)
        code.barrier(1, wait=False)
        code.barrier(2)
    with code.otherwise():
        total = code.variable(i32, 0)
        with code.loop(4):
            code.barrier(1)
            total.set(total + code.load(shared((t - 128) * 4), i32)[0])
            code.barrier(2, wait=False)
        code.store(code.at("out", t - 128), total)
    return code


def elementwise(primitive, source, result, meaning):
    edges = [np.nan, -0.0, np.inf, -np.inf, 1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 0.5]
    rng = np.random.default_rng(8)
    x = np.stack([rng.permutation([*edges, *rng.uniform(-9, 9, 120)]) for _ in range(2)])
    x = x.astype(source.numpy)
    with np.errstate(all="ignore"):
        expected = meaning(*x[: primitive.arity]).astype(result.numpy)
    code = Code({"x": x, "out": np.zeros(128, result.numpy)}, expected={"out": expected})
    values = [code.load(code.at("x", code.thread, 128 * i), source)[0] for i in range(2)]
    value = code.apply(primitive, *values[: primitive.arity], dtype=result)
    code.store(code.at("out", code.thread), value)
    return code


def packing(source, rounded=None):
    narrow = rounded or source
    count = 4 // narrow.itemsize
    x = np.random.default_rng(9).uniform(0, 99, (128, count)).astype(source.numpy)
    arrays = {"x": x, "out": np.zeros(x.shape, narrow.numpy)}
    code = Code(arrays, expected={"out": x.astype(narrow.numpy)})
    parts, word = code.load(code.at("x", code.thread * count), source, count), code.new(u32)
    code.add(lanes.Pack(word.register, operands(parts), rounded))
    code.store(code.at("out", code.thread * count), word)
    return code


def _casting(x, result, count):
    with np.errstate(all="ignore"):
        expected = {"out": convert(x, result)}
    code = Code({"x": x, "out": np.zeros(len(x), result.numpy)}, expected=expected)
    code.threads, first = len(x) // count, code.thread * count
    values = code.load(code.at("x", first), DTYPE_OF[x.dtype], count)
    code.store(code.at("out", first), *(value.to(result) for value in values))
    return code


def widening(dtype, count):
    """Every code of an 8-bit float."""
    return _casting(np.arange(256, dtype=np.uint8).view(dtype.numpy), f32, count)


def narrowing(dtype, count):
    """Every value of an 8-bit float, what lies halfway to the next, and what is too large."""
    exact = np.arange(256, dtype=np.uint8).view(dtype.numpy).astype(np.float32)
    with np.errstate(all="ignore"):
        halfway = (exact + np.roll(exact, 1)) / 2
        x = np.concatenate([exact, halfway, halfway * np.float32(1 + 2**-20), exact * 1e6])
    x[-2:] = np.inf, -np.inf
    return _casting(x, dtype, count)


COMBINE = {
    AtomicKind.ADD: np.add,
    AtomicKind.MAX: np.maximum,
    AtomicKind.MIN: np.minimum,
    AtomicKind.AND: np.bitwise_and,
    AtomicKind.OR: np.bitwise_or,
    AtomicKind.XOR: np.bitwise_xor,
}


def contended_atomic(kind, dtype):
    """The first 120 lanes of two blocks meet at eight elements."""
    x, out = products.small((15, 8), dtype, 10), products.small(8, dtype, 11)
    if dtype.is_float and kind is not AtomicKind.ADD:
        x[3, 5] = out[2] = np.nan
    with np.errstate(all="ignore"):
        expected = COMBINE[kind].reduce([out, *x, *x], dtype=dtype.numpy)
    code = Code({"x": x, "out": out}, blocks=2, expected={"out": expected})
    t = code.thread
    (value,) = code.load(code.at("x", t), dtype, when=t < 120)
    address, unused = code.at("out", t % 8), code.new(dtype).register
    code.add(lanes.Atomic(unused, kind, address, value.register, when=operand(t < 120)))
    return code


def atomic_results(kind, dtype):
    """The first 100 lanes have an element each, and get its old value."""
    x, out = products.small(128, dtype, 12), products.small(128, dtype, 13)
    compares, active = kind is AtomicKind.COMPARE_EXCHANGE, THREADS < 100
    new = COMBINE[kind](out, x) if kind in COMBINE else np.where(compares & (out != 1), out, x)
    expected = {"out": np.where(active, new, out), "old": np.where(active, out, np.zeros_like(out))}
    code = Code({"x": x, "out": out, "old": np.ones_like(x)}, ("out", "old"), expected=expected)
    t, old = code.thread, code.new(dtype)
    value, one = code.load(code.at("x", t), dtype)[0].register, operand(1, dtype)
    address, when = code.at("out", t), operand(t < 100)
    code.add(lanes.Atomic(old.register, kind, address, value, one if compares else None, when))
    code.store(code.at("old", t), old)
    return code


def _atomics():
    names = "bool_ i8 u8 i16 u16 i32 u32 i64 u64 f16 bf16 f32 f64"
    for dtype in map(DTYPES.get, names.split()):
        for kind in AtomicKind:
            if dtype.is_float and kind in (AtomicKind.AND, AtomicKind.OR, AtomicKind.XOR):
                continue
            yield atomic_results, kind, dtype
            if kind in COMBINE:
                yield contended_atomic, kind, dtype


def _same(x):
    return x


_CALLS = [
    *((masked_copy, d, n) for d in (bool_, i8, f16, f32, i64, f64) for n in (1, 2)),
    *((masked_copy, d, 16 // d.itemsize) for d in (u8, bf16, i32)),
    (masked_copy, f8e4m3, 4),
    (divergent_loops,),
    (later_warp_signals,),
    (handing_over,),
    *((elementwise, p.CAST, a, b, _same) for d in (f16, bf16) for a, b in ((d, f32), (f32, d))),
    *((elementwise, p.MAXIMUM, d, d, np.maximum) for d in (f32, f64)),
    *((elementwise, p.MINIMUM, d, d, np.minimum) for d in (f32, f64)),
    (elementwise, ptx.EX2, f32, f32, np.exp2),
    (elementwise, ptx.EX2_FTZ, f32, f32, np.exp2),
    (elementwise, ptx.RCP_FTZ, f32, f32, np.reciprocal),
    (elementwise, ptx.RSQRT, f32, f32, lambda x: 1 / np.sqrt(x)),
    (elementwise, ptx.DIV_FULL, f32, f32, np.divide),
    (packing, f16),
    (packing, u8),
    (packing, f32, f16),
    (packing, f32, bf16),
    *_atomics(),
    *((products.one_tile, d, s) for d in (f16, bf16, f32, f8e4m3, i8) for s in (32, 64, 128)),
    *((products.one_tile, bf16, s, n, True) for s in (32, 64, 128) for n in (80, 256)),
    *((products.one_tile, d, 128, 176, False, True) for d in (f16, f32, f8e5m2, u8)),
    (products.pipelined,),
    (products.pipelined, 128, 256, 512, 256, 3),
    *((products.warp_product, d) for d in (f16, bf16, f32, f8e4m3, i8)),
    *((products.moved_matrices, n, a, b) for n in (1, 2, 4) for a, b in ((0, 0), (0, 1), (1, 0))),
    (products.loaded_fragments,),
    (rings.copied_by_threads,),
    (rings.refilled_by_threads,),
    *((fn, d, n) for fn in (widening, narrowing) for d in (f8e4m3, f8e5m2) for n in (1, 2, 4)),
    *((products.partial_copies, size) for size in (4, 8, 16)),
]


def _label(item):
    return getattr(item, "name", None) or getattr(item, "__name__", None) or str(item)


SAMPLES = {"-".join(map(_label, call)): partial(*call) for call in _CALLS}
"""For each name, what makes a fresh `Code`."""
