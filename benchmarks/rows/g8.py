"""Decoding over a paged cache, beside a copy of as many bytes as its keys and values have."""

from collections.abc import Iterator
from typing import Any

from benchmarks import gpu
from benchmarks.harness import Case
from tiledsl import kernels

SEQUENCES, LENGTH, HEADS, GROUPS, HEAD, PAGE = 64, 4096, 32, 8, 128, 16


def arguments() -> tuple[Any, ...]:
    torch, width = gpu.torch, (LENGTH + LENGTH // 8) // PAGE
    q = gpu.normal(SEQUENCES, GROUPS, HEADS // GROUPS, HEAD)
    k, v = (gpu.normal(SEQUENCES * width, PAGE, GROUPS, HEAD) for _ in range(2))
    pages = torch.randperm(SEQUENCES * width, device="cuda").int().view(SEQUENCES, width)
    lengths = LENGTH + torch.randint(-LENGTH // 8, LENGTH // 8, (SEQUENCES,), device="cuda")
    return q, k, v, pages, lengths.int()


def reference(q: Any, k: Any, v: Any, pages: Any, lengths: Any) -> Any:
    def one(b: int) -> Any:
        keys, values = (x[pages[b]].flatten(0, 1)[: lengths[b]].transpose(0, 1) for x in (k, v))
        return (q[b].float() @ keys.float().mT * HEAD**-0.5).softmax(-1) @ values.float()

    return gpu.torch.stack([one(b) for b in range(len(q))])


def cases() -> Iterator[Case]:
    given = arguments()
    moved = int(given[-1].sum()) * 2 * GROUPS * HEAD * given[0].itemsize
    yield Case(
        f"{SEQUENCES} sequences of about {LENGTH}",
        lambda: kernels.paged_attention(*given),
        gpu.copy_of(moved),
        gpu.agrees(lambda: reference(*given)),
    )


ROW = gpu.row("paged decode attention", 0.70, 0.90, cases)
