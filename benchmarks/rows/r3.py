"""A matmul compiled for sm_80 and run on Hopper, beside cuBLAS."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks import gpu, matmuls
from benchmarks.harness import Case
from benchmarks.rows import g1


def for_sm_80(case: Case, peer: str) -> Case:
    call = case.ours
    assert isinstance(call, gpu.Call)
    ours = gpu.Call(call.kernel.on("sm_80"), *call.args, **call.kwargs)
    return replace(case, ours=lambda: ours(), peers={peer: case.peers[peer]})


def cases() -> Iterator[Case]:
    return (for_sm_80(matmuls.case(*shape), "cuBLAS") for shape in g1.SHAPES)


ROW = gpu.row("matmul by mma.sync", 0.55, 0.65, cases)
