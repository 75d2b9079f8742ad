"""The code for sm_80, run on Hopper: matmul beside cuBLAS, and attention beside its like."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import attention, gpu, matmuls
from benchmarks.harness import Case


def for_sm_80(case: Case, peer: str) -> Case:
    call = case.ours
    assert isinstance(call, gpu.Call)
    ours = gpu.Call(call.kernel.on("sm_80"), *call.args, **call.kwargs)
    return replace(case, ours=lambda: ours(), peers={peer: case.peers[peer]})


def cases() -> Iterator[Case]:
    for size in (2048, 4096):
        yield for_sm_80(matmuls.case(size, size, size), "cuBLAS")
    for shape in attention.shapes():
        if shape.length == 4096:
            yield for_sm_80(attention.forward(shape), "FlashAttention-2")


ROW = gpu.row("mma.sync on Hopper", 0.55, 0.90, cases)
