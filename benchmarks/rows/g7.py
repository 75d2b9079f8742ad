"""Variants of causal attention, beside FlexAttention."""

from collections.abc import Callable, Iterator
from typing import Any

from benchmarks import attention, gpu
from benchmarks.harness import Case
from tiledsl import kernels

SHAPE = attention.Shape(4096, 128, causal=True)
WINDOW, CAP = 1024, 30.0
PACKED = (512, 3000, 1500, 4096, 180, 2900, 1000, 3196)


def variant(
    name: str, ours: Callable[[], Any], arrays: list[Any], mask: Any, score: Any = None
) -> Case:
    from torch.nn.attention import flex_attention as flex

    length = arrays[0].shape[2]
    blocks = flex.create_block_mask(mask, None, None, length, length)
    # Dynamo runs a function in eager once it has compiled it eight times.
    gpu.torch.compiler.reset()
    peers = gpu.compiled("FlexAttention", flex.flex_attention, *arrays, score, blocks)

    def check(result: Any) -> None:
        # Without compiling, FlexAttention holds all scores, so only the first head is compared.
        head = [x[:1, :1].float() for x in arrays]
        gpu.agrees(lambda: flex.flex_attention(*head, score, blocks))(result[:1, :1])

    return Case(name, ours, peers, check)


def cases() -> Iterator[Case]:
    torch, arrays = gpu.torch, [SHAPE.normal() for _ in range(3)]
    heads = arrays[0].shape[1]
    slopes = torch.exp2(-8 * torch.arange(1, heads + 1, device="cuda") / heads)

    def causal(b: Any, h: Any, query: Any, key: Any) -> Any:
        return query >= key

    yield variant(
        f"window of {WINDOW}",
        lambda: kernels.attention(*arrays, causal=True, window=WINDOW),
        arrays,
        lambda b, h, query, key: (query >= key) & (query - key < WINDOW),
    )
    yield variant(
        "soft cap",
        lambda: kernels.attention(*arrays, causal=True, soft_cap=CAP),
        arrays,
        causal,
        lambda score, b, h, query, key: CAP * torch.tanh(score / CAP),
    )
    yield variant(
        "ALiBi",
        lambda: kernels.attention(*arrays, slopes=slopes, causal=True),
        arrays,
        causal,
        lambda score, b, h, query, key: score - slopes[h] * (query - key),
    )

    lengths = torch.tensor(PACKED, device="cuda")
    offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
    owner = torch.repeat_interleave(lengths)
    packed = [gpu.normal(sum(PACKED), heads, SHAPE.head) for _ in range(3)]
    yield variant(
        "packed sequences",
        lambda: kernels.packed_attention(*packed, offsets, causal=True).transpose(0, 1)[None],
        [x.transpose(0, 1)[None].contiguous() for x in packed],
        lambda b, h, query, key: (query >= key) & (owner[query] == owner[key]),
    )


ROW = gpu.row("attention variants", 1.10, 1.40, cases)
