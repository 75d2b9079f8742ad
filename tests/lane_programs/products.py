"""Programs that use the tensor cores and the copy engine. Each can be given one `fault`."""

import numpy as np

from lane_programs.writing import Code, operand, operands, shared
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.launch import TensorMap
from tiledsl.codegen.nvidia import instructions as ptx
from tiledsl.ir.dtypes import bf16, bool_, f32, i32, u32
from tiledsl.ir.primitives import LT

TRUE = lanes.Immediate(bool_, True)


def small(shape, dtype, seed):
    """Integers whose products and sums are exact in every dtype."""
    low = 0 if dtype.numpy.kind == "u" else -3
    return (
        np.random.default_rng(seed).integers(low, 4, shape).astype(np.float32).astype(dtype.numpy)
    )


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def store_sums(code, sums, first_row, columns):
    """As the figure of the accumulator's fragment in the PTX ISA has it."""
    t = code.thread
    corner = (first_row + t % 128 // 32 * 16 + t % 32 // 4) * columns + t % 4 * 2
    for i in range(0, len(sums), 2):
        code.store(code.at("out", corner, i // 2 % 2 * 8 * columns + i // 4 * 8), *sums[i : i + 2])


def load_left_fragment(code, dtype, depth, k):
    """The registers of A for the 32 bytes from byte `k` of rows of `depth` bytes."""
    t, size = code.thread, dtype.itemsize
    corner = ((t % 128 // 32 * 16 + t % 32 // 4) * depth + t % 4 * 4 + k) // size
    offsets = (0, 8 * depth, 16, 8 * depth + 16)
    return [code.load(code.at("a", corner, offset // size), u32)[0] for offset in offsets]


def one_tile(dtype=bf16, swizzle=128, n=64, transposed=False, registers=False, fault=None):
    """A warpgroup multiplies two boxes. Transposed boxes have 32 rows of k."""
    wide, step = swizzle // dtype.itemsize, 32 // dtype.itemsize
    k, total = 32 if transposed else wide, f32 if dtype.is_float else i32
    a, b = small((64, k), dtype, 1), small((k, n), dtype, 2)
    arrays = {"a": a.T.copy() if transposed else a, "b": b if transposed else b.T.copy()}
    boxes = [(wide, k if transposed else extent) for extent in (64, n)]
    maps = tuple(TensorMap(x, (1, 0), box, swizzle) for x, box in zip("ab", boxes, strict=True))
    arrays["out"] = np.zeros((64, n), total.numpy)
    code = Code(arrays, shared_bytes=49160, tensor_maps=maps, expected={"out": product(a, b)})
    full, starts = shared(49152), (0, 16384)
    copies = [
        ptx.TmaLoad(shared(start + i * k * swizzle), which, operands((i * wide, 0)), full)
        for which, (start, extent) in enumerate(zip(starts, (64, n), strict=True))
        for i in range(-(-extent // wide) if transposed else 1)
    ]
    size = sum(boxes[copy.tensor_map][1] * swizzle for copy in copies)
    with code.when(code.thread.equals(0)):
        code.add(ptx.PrefetchTensorMap(0), ptx.MbarrierInit(full, 1))
        code.add(ptx.MbarrierArrive(full, size + 16 * (fault == "too many bytes")), *copies)
    if fault != "setup not published":
        code.barrier()
    if fault != "no wait for the copy":
        code.add(ptx.MbarrierWait(full, operand(0)))

    def matrix(start, i):
        if transposed:
            place = shared(start, i * step * swizzle)
            return ptx.SharedMatrix(place, k * swizzle, 8 * swizzle, swizzle, transposed=True)
        return ptx.SharedMatrix(shared(start, 32 * i), 16, 8 * swizzle, swizzle)

    sums = [code.variable(total) for _ in range(n // 2)]
    results, lefts = operands(sums), [matrix(0, i) for i in range(k // step)]
    if registers:
        fragments = [load_left_fragment(code, dtype, swizzle, 32 * i) for i in range(k // step)]
        fragments[0][0] = code.variable(u32, fragments[0][0])
        lefts = list(map(operands, fragments))
    if fault == "no proxy fence":
        code.store(shared(code.thread * 4), 0)
        code.barrier()
    if fault != "no wgmma fence":
        code.add(ptx.WgmmaFence(results))
    if fault == "sums written after the fence":
        sums[3].set(0)
    if fault == "A written after the fence":
        fragments[0][0].set(0)
    for i, left in enumerate(lefts):
        code.add(ptx.Wgmma(results, left, matrix(16384, i), dtype, dtype, operand(i > 0, bool_)))
        if fault == "sums written between two steps":
            sums[1].set(code.thread.to(total))
    code.add(ptx.WgmmaCommit())
    early = {
        "sums read": lambda: code.store(code.at("out", code.thread), sums[1] + 1),
        "sums copied": lambda: code.variable(total, sums[1]),
        "sums written": lambda: sums[1].set(0),
        "A written": lambda: fragments[0][0].set(0),
        "B written": lambda: code.store(shared(code.thread * 4, 16384), 0),
    }
    early.get(fault, lambda: None)()
    named = () if fault == "sums not named" else results
    code.add(ptx.WgmmaWait(named, pending=int(fault == "group not covered")))
    store_sums(code, sums, 0, n)
    return code


def pipelined(m=200, n=104, k=328, width=128, stages=2, fault=None):
    """A producer fills a ring for two consumers, which store bf16 through stmatrix and TMA."""
    a, b = small((m, k), bf16, 3), small((n, k), bf16, 4)
    arrays = {"a": a, "b": b, "out": np.zeros((m, n), bf16.numpy)}
    boxes = {"a": (64, 128), "b": (64, width), "out": (64, 64)}
    maps = tuple(TensorMap(name, (1, 0), box, 128) for name, box in boxes.items())
    stage, trips = (128 + width) * 128, -(-k // 64)
    staging = stages * stage
    full = staging + 256 * width
    empty = full + 8 * stages
    code = Code(arrays, threads=384, shared_bytes=empty + 8 * stages, tensor_maps=maps)
    code.blocks, code.expected = -(-m // 128), {"out": product(a, b.T).astype(bf16.numpy)}
    t, top = code.thread, code.special(lanes.Special.BLOCK) * 128
    with code.when(t < stages):
        code.add(
            ptx.MbarrierInit(shared(t * 8, full), 1), ptx.MbarrierInit(shared(t * 8, empty), 2)
        )
    code.barrier()
    group = code.new(i32)
    code.add(lanes.Shuffle(group.register, operand(t // 128), operand(0)))
    with code.when(group.equals(2)):
        code.add(ptx.SetMaxRegisters(48 if fault == "too many registers" else 40, increase=False))
        with code.when(t.equals(256)), code.loop(trips) as i:
            slot = i % stages
            signal = shared(slot * 8, full)
            if fault != "no wait for a free slot":
                code.add(ptx.MbarrierWait(shared(slot * 8, empty), operand(i // stages & 1 ^ 1)))
            code.add(ptx.MbarrierArrive(signal, stage))
            code.add(ptx.TmaLoad(shared(slot * stage), 0, operands((i * 64, top)), signal))
            code.add(ptx.TmaLoad(shared(slot * stage, 16384), 1, operands((i * 64, 0)), signal))
    with code.otherwise():
        code.add(ptx.SetMaxRegisters(232, increase=True))
        sums, leader = [code.variable(f32) for _ in range(width // 2)], (t % 128).equals(0)
        results = operands(sums)
        with code.loop(trips) as i:
            slot, later = i % stages, code.apply(LT, 0, i)
            parity = 0 if fault == "stale parity" else i // stages & 1
            code.add(ptx.MbarrierWait(shared(slot * 8, full), operand(parity)))
            left, right = slot * stage + group * 8192, slot * stage
            code.add(ptx.WgmmaFence(results))
            for j in range(4):
                a_part = ptx.SharedMatrix(shared(left, 32 * j), 16, 1024, 128)
                b_part = ptx.SharedMatrix(shared(right, 16384 + 32 * j), 16, 1024, 128)
                adds = TRUE if j else operand(later)
                code.add(ptx.Wgmma(results, a_part, b_part, bf16, bf16, adds))
            code.add(ptx.WgmmaCommit(), ptx.WgmmaWait(results, 1 + (fault == "slot freed early")))
            if fault != "slot never freed":
                freed = shared((i + (stages - 1)) % stages * 8, empty)
                code.add(ptx.MbarrierArrive(freed, when=operand(leader & later)))
        code.add(ptx.WgmmaWait(results, 0))
        own, row = group * (128 * width) + staging, t % 128 // 32 * 16 + t % 16
        if fault == "fence before the store":
            code.add(ptx.FenceAsyncProxy())
        for j in range(width // 16):
            words = [code.new(u32) for _ in range(4)]
            for i, word in enumerate(words):
                code.add(lanes.Pack(word.register, results[8 * j + 2 * i :][:2], rounded=bf16))
            place = own + row * 128 + (t % 32 // 16 + j % 4 * 2 ^ t % 8) * 16
            code.add(ptx.StoreMatrix(shared(place, j // 4 * 8192), operands(words)))
        if fault not in ("no proxy fence", "fence before the store", "late fence"):
            code.add(ptx.FenceAsyncProxy())
        if fault != "no barrier before the store":
            code.barrier(group + 1, 128)
        if fault == "late fence":
            code.add(ptx.FenceAsyncProxy())
        with code.when(leader):
            for j in range(width // 64):
                code.add(
                    ptx.TmaStore(shared(own, j * 8192), 2, operands((64 * j, top + group * 64)))
                )
            code.add(ptx.TmaStoreCommit())
            if fault == "staging reused":
                code.store(shared(own), 0)
            if fault != "no wait for the store":
                code.add(ptx.TmaStoreWait(0))
    return code


def warp_product(dtype):
    """Each warp multiplies 16 rows by 8 columns, with `mma.sync`."""
    k, total = 32 // dtype.itemsize, f32 if dtype.is_float else i32
    a, b = small((64, k), dtype, 5), small((8, k), dtype, 6)
    arrays = {"a": a, "b": b, "out": np.zeros((64, 8), total.numpy)}
    code = Code(arrays, expected={"out": product(a, b.T) + 1})
    corner = (code.thread % 32 // 4 * 32 + code.thread % 4 * 4) // dtype.itemsize
    right = [code.load(code.at("b", corner, half * k // 2), u32)[0] for half in range(2)]
    left, sums = load_left_fragment(code, dtype, 32, 0), [code.new(total) for _ in range(4)]
    ones = operands([1] * 4, total)
    code.add(ptx.Mma(operands(sums), operands(left), operands(right), ones, dtype, dtype))
    store_sums(code, sums, 0, 8)
    return code


def moved_matrices(count, load_transposed, store_transposed):
    """Rows come by `cp.async`, go through `ldmatrix` and `stmatrix`, and are stored."""
    x = np.arange(1024, dtype=np.uint16).reshape(4, 4, 8, 8)
    wanted = x.swapaxes(2, 3) if load_transposed != store_transposed else x
    expected = np.where(np.arange(4)[:, None, None] < count, wanted, 0)
    code = Code({"x": x, "out": np.zeros_like(x)}, expected={"out": expected})
    t, words = code.thread, [code.new(u32) for _ in range(count)]
    code.add(ptx.CopyAsync(shared(t * 16), code.at("x", t * 8), 16, operand(16)))
    code.add(ptx.CopyAsyncCommit(), ptx.CopyAsyncWait(0), lanes.WarpBarrier())
    code.add(ptx.LoadMatrix(operands(words), shared(t * 16), load_transposed))
    code.add(ptx.StoreMatrix(shared(t * 16, 2048), operands(words), store_transposed))
    code.add(lanes.WarpBarrier())
    row = code.load(shared(t * 16, 2048), u32, 4, when=t % 32 < 8 * count)
    code.store(code.at("out", t * 8), *row)
    return code


def loaded_fragments():
    """After `ldmatrix`, lane `l` holds the elements `2 * l` and `2 * l + 1` of each matrix."""
    x = np.arange(128, dtype=np.uint32).reshape(4, 32)
    code = Code({"out": np.zeros((32, 4), np.uint32)}, threads=32, expected={"out": x.T})
    t, words = code.thread, [code.new(u32) for _ in range(4)]
    code.store(shared(t * 16), *((t * 4 + i).to(u32) for i in range(4)))
    code.add(lanes.WarpBarrier(), ptx.LoadMatrix(operands(words), shared(t * 16)))
    code.store(code.at("out", t * 4), *words)
    return code


def partial_copies(size, fault=None):
    """`cp.async` of the first `valid` bytes of each piece, in two groups."""
    x = np.arange(1, 1 + 128 * size).astype(np.uint8).reshape(128, size)
    expected = np.where(np.arange(size) < np.arange(128)[:, None] % (size + 1), x, 0)
    code = Code({"x": x, "out": np.zeros_like(x)}, expected={"out": expected})
    t = code.thread
    for offset in (0, 2048):
        place, valid = shared(t * size, offset), operand(t % (size + 1))
        code.add(ptx.CopyAsync(place, code.at("x", t * size), size, valid), ptx.CopyAsyncCommit())
    code.add(ptx.CopyAsyncWait(1))
    source = shared((t ^ 1 if fault == "another's copy" else t) * size, 2048 * (fault == "pending"))
    code.store(code.at("out", t * size), *code.load(source, u32, size // 4))
    return code
