"""Kernels without products, of other kinds than G4's, beside a copy of as many bytes."""

from collections.abc import Callable, Iterator
from typing import Any

import tiledsl as tile
from benchmarks import gpu
from benchmarks.harness import Case
from tiledsl import In, InOut, Out, bf16, f32, i8, i32, kernels

B, C, D, K, M, N, S, V = tile.dims("B C D K M N S V")


@tile.kernel
def recurrence(x: In[bf16, B, S, D], decay: In[bf16, B, S, D], y: Out[bf16, B, S, D]):
    for b, d in tile.grid(B, tile.blocks(D)):
        state = tile.zeros((d,), f32)
        for s in range(S):
            state = state * decay[b, s, d] + x[b, s, d]
            y[b, s, d] = state


@tile.kernel
def column_cumsum(x: In[f32, B, S, D], y: Out[f32, B, S, D]):
    for b, d in tile.grid(B, tile.blocks(D)):
        carry = tile.zeros((1, d), f32)
        for s in tile.blocks(S):
            values = x[b, s, d]
            y[b, s, d] = carry + tile.cumsum(values, axis=0)
            carry += tile.sum(values, axis=0, keepdims=True)


@tile.kernel
def row_sums(x: In[f32, M, N], y: Out[f32, M]):
    for m in tile.grid(tile.blocks(M)):
        y[m] = tile.sum(x[m, :], axis=1)


@tile.kernel
def channel_energy(x: In[bf16, B, C, S], y: Out[f32, C]):
    for c in tile.grid(C):
        total = tile.zeros((), f32)
        for b in range(B):
            for s in tile.blocks(S):
                values = x[b, c, s].astype(f32)
                total += tile.sum(values * values)
        y[c] = total


@tile.kernel
def short_convolution(x: In[bf16, B, S, D], w: In[bf16, K, D], y: Out[bf16, B, S, D]):
    for b, s, d in tile.grid(B, tile.blocks(S), tile.blocks(D)):
        acc = tile.zeros((s, d), f32)
        for k in range(K):
            acc += tile.load(x, (b, s - k, d), fill=0).astype(f32) * w[k, d]
        y[b, s, d] = acc


@tile.kernel
def bag_of_rows(table: In[bf16, V, D], ids: In[i32, M, K], y: Out[bf16, M, D]):
    for m, d in tile.grid(M, tile.blocks(D)):
        acc = tile.zeros((d,), f32)
        for k in range(K):
            acc += table[ids[m, k], d]
        y[m, d] = acc


@tile.kernel
def quantize_rows(x: In[bf16, M, N], codes: Out[i8, M, N]):
    for m in tile.grid(tile.blocks(M)):
        rows = x[m, :].astype(f32)
        codes[m, :] = tile.round(rows * (127 / tile.max(abs(rows), axis=1, keepdims=True))).astype(
            i8
        )


@tile.kernel
def histogram(x: In[i32, N], counts: InOut[i32, V]):
    for n in tile.grid(tile.blocks(N)):
        tile.atomic_add(counts, (x[n],), 1)


def case(
    name: str, ours: gpu.Call, expected: Callable[[], Any], written: int, read: int = 0
) -> Case:
    """Unless `read` says otherwise, each argument is read once."""
    read = read or sum(getattr(argument, "nbytes", 0) for argument in ours.args)
    return Case(name, ours, gpu.copy_of(read + written), gpu.agrees(expected))


def _recurrence(x: Any, decay: Any) -> Any:
    y = x.float()
    for s in range(1, x.shape[1]):
        y[:, s] += y[:, s - 1] * decay[:, s]
    return y


def scans() -> Iterator[Case]:
    x, decay = gpu.normal(8, 2048, 4096), gpu.normal(8, 2048, 4096, scale=0.3)
    call = gpu.Call(recurrence, x, decay)
    yield case("a recurrence, step by step", call, lambda: _recurrence(x, decay), x.nbytes)

    wide = gpu.normal(8, 2048, 2048, dtype="float32")
    call = gpu.Call(column_cumsum, wide)
    yield case("cumulative sums of columns", call, lambda: wide.cumsum(1), wide.nbytes)

    u, delta = gpu.normal(8, 2048, 2048), gpu.normal(8, 2048, 2048).abs()
    a = -gpu.normal(2048, 16, dtype="float32").abs()
    b, c = gpu.normal(8, 2048, 16), gpu.normal(8, 2048, 16)

    def selected() -> Any:
        step = delta.float()[..., None]
        states = _recurrence(step * u[..., None] * b[:, :, None], (step * a).exp())
        return (states * c[:, :, None]).sum(-1)

    call = gpu.Call(kernels.selective_scan, u, delta, a, b, c)
    yield case("selective scan", call, selected, u.nbytes)


def sums() -> Iterator[Case]:
    for n in (3, 12):
        x = gpu.normal((1 << 25) // n, n, dtype="float32")
        yield case(f"sums of rows of {n}", gpu.Call(row_sums, x), lambda x=x: x.sum(1), 4 * len(x))

    images = gpu.normal(64, 256, 56 * 56)
    call = gpu.Call(channel_energy, images)
    yield case("sums by channel", call, lambda: images.float().square().sum((0, 2)), 0)

    signal, w = gpu.normal(8, 2048, 4096), gpu.normal(4, 4096)

    def convolved() -> Any:
        padded = gpu.torch.nn.functional.pad(signal.float(), (0, 0, 3, 0))
        return sum(padded[:, 3 - k : 3 - k + 2048] * w[k] for k in range(4))

    call = gpu.Call(short_convolution, signal, w)
    yield case("convolution of 4 taps", call, convolved, signal.nbytes)

    table = gpu.normal(1 << 20, 512)
    ids = gpu.torch.randint(len(table), (4096, 64), device=table.device).int()
    call, read = gpu.Call(bag_of_rows, table, ids), ids.numel() * table[0].nbytes
    yield case("bags of 64 rows", call, lambda: table[ids].float().sum(1), read // 64, read)


def maps() -> Iterator[Case]:
    x = gpu.normal(16384, 4096)

    def quantized() -> Any:
        return (x.float() * (127 / x.float().abs().amax(1, keepdim=True))).round()

    logits = gpu.normal(2048, 50257)
    call = gpu.Call(kernels.softmax, logits)
    yield case("softmax of rows of 50257", call, lambda: logits.float().softmax(1), logits.nbytes)

    odd, w = gpu.normal(16384, 4097), gpu.normal(4097)

    def normalized() -> Any:
        return gpu.torch.nn.functional.layer_norm(odd.float(), w.shape, w.float(), w.float())

    call = gpu.Call(kernels.layer_norm, odd, w, w)
    yield case("layer norm of rows of 4097", call, normalized, odd.nbytes)

    yield case("rows to i8", gpu.Call(quantize_rows, x), quantized, x.numel())

    call = gpu.Call(kernels.dropout, x, p=0.5, seed=1)
    yield case("dropout", call, lambda: (call() != 0) * x.float() * 2, x.nbytes)

    grad = gpu.normal(1 << 24)
    param, mean, variance = (gpu.torch.zeros_like(grad).float() for _ in range(3))
    call = gpu.Call(kernels.adamw, param, grad, mean, variance, step=1)
    first_step = gpu.agrees(lambda: grad.float().sign() * -1e-3)
    moved = 6 * param.nbytes + grad.nbytes
    yield Case("AdamW", call, gpu.copy_of(moved), lambda _: first_step(param))

    bins = gpu.torch.randint(256, (1 << 24,), device=x.device).int()
    counts = gpu.torch.zeros_like(bins[:256])
    first_count = gpu.agrees(lambda: bins.bincount().float(), 1e-6)
    call = gpu.Call(histogram, bins, counts)
    yield Case(
        "histogram of 256 bins", call, gpu.copy_of(bins.nbytes), lambda _: first_count(counts)
    )


def cases() -> Iterator[Case]:
    for group in (scans, sums, maps):
        yield from group()


ROW = gpu.row("other kernels without products", 0.5, 0.9, cases)
