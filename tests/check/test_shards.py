"""Each split that is proved is also carried out, on NumPy, and must give what the whole does."""

import random
import textwrap

import numpy as np
import pytest
from checking.comparison import load

import tiledsl as tile
from tiledsl import kernels
from tiledsl.check.shards import Split, find_splits
from tiledsl.runtime.arguments import bind
from tiledsl.runtime.processors import host_target
from tiledsl.runtime.stages import proved_kernel

HEADER = """\
import tiledsl as tile
from tiledsl import In, InOut, Out, bf16, f32, i8, i32, i64
M, N = tile.dims("M N")
@tile.kernel{decoration}
def kernel(x: In[f32, M, N], u: In[f32, M], v: In[f32, N], ids: In[i32, N], y: {result}):
"""
BOTH, ROWS = "Out[f32, M, N]", "Out[f32, M]"
EACH = "for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):\n    y[m, n] = "
POINT = "for i, j in tile.grid(M, N):\n    "
ROW = "for i in tile.grid(M):\n    "


def summing(step="acc += tile.sum(x[m, n], axis=1)", result="acc", start="0"):
    return (
        f"for m in tile.grid(tile.blocks(M)):\n    acc = tile.zeros((m,), f32) + {start}\n"
        f"    for n in tile.blocks(N, size=2):\n        {step}\n    y[m] = {result}"
    )


def stepping(step, result="acc"):
    return f"{ROW}acc = 0.0\n    for j in range(N):\n        {step}\n    y[i] = {result}"


SPLITS_ALONG_N = {
    "a map": (BOTH, EACH + "tile.exp(x[m, n]) * v[n] + u[m][:, None]"),
    "whole rows": (BOTH, ROW + "y[i, :] = x[i, :] * v[:]"),
    "points": (BOTH, POINT + "y[i, j] = x[i, j] if v[j] > 0 else i"),
    "a gather on another axis": (BOTH, EACH + "u[ids[n]] + x[m, n]"),
    "a position as a subscript": (BOTH, EACH + "x[m.index[:, None], n.index[None, :]]"),
    "a position that is unused": (BOTH, POINT + "unused = j * N\n    y[i, j] = x[i, j]"),
    "a sum": (ROWS, summing()),
    "a count": (ROWS, summing("acc += tile.sum(tile.ones((m, n), f32), axis=1)")),
    "a scaled sum": (ROWS, summing(result="-acc * u[m] / 3")),
    "a sum and a bias": (ROWS, summing(result="acc + 2 * u[m]")),
    "a sum from a bias": (ROWS, summing(start="u[m]")),
    "a sum of a whole row": (ROWS, ROW + "y[i] = tile.sum(x[i, :] * v[:])"),
    "a sum of some elements": (ROWS, stepping("if v[j] > 0:\n            acc -= x[i, j]")),
    "an atomic sum": (
        ROWS,
        f"{ROW}y[i] = 0\n{POINT}tile.atomic_add(y, (i,), x[i, j])",
    ),
}
STAYS_WHOLE_ALONG_N = {
    "the size as a value": (BOTH, EACH + "x[m, n] / N"),
    "the size from a shape": (BOTH, EACH + "x[m, n] * x.shape[1]"),
    "the size in a branch": (BOTH, POINT + "y[i, j] = x[i, j] if N > 4 else 0"),
    "the size as another loop's length": (
        BOTH,
        POINT + "y[i, j] = 0\n    for _ in range(N):\n        y[i, j] += 1",
    ),
    "the size as a subscript": (BOTH, EACH + "x[m, n] + u[N % M]"),
    "a position as a value": (BOTH, EACH + "x[m, n] + n.index"),
    "a position's parity": (BOTH, POINT + "y[i, j] = x[i, j] * (j % 2)"),
    "a position on another axis": (BOTH, EACH + "x[m, n] + tile.load(u, (n.index,), fill=0)"),
    "a position in a block": (BOTH, EACH + "x[m, n] + (n.index - n.start)"),
    "a block's number": (BOTH, EACH + "x[m, n] + n.number"),
    "a block's length": (BOTH, EACH + "x[m, n] + (n.stop - n.start)"),
    "a block's sum": (BOTH, EACH + "x[m, n] - tile.sum(x[m, n], axis=1, keepdims=True)"),
    "a block's last element": (BOTH, EACH + "x[m, n] - v[n][-1]"),
    "a block flipped": (BOTH, EACH + "tile.flip(x[m, n], axis=1)"),
    "a block sorted": (BOTH, EACH + "tile.sort(x[m, n], axis=1)"),
    "random numbers": (BOTH, EACH + "x[m, n] * tile.rand(7, n.index)"),
    "a causal mask": (BOTH, EACH + "tile.where(m.index[:, None] >= n.index, x[m, n], 0)"),
    "a halo": (BOTH, EACH + "x[m, n] + tile.load(x, (m, n + 1), fill=0)"),
    "a halo kept in bounds": (BOTH, POINT + "y[i, j] = x[i, max(j - 1, 0)]"),
    "a halo under a branch": (BOTH, POINT + "y[i, j] = x[i, j - 1] if j > 0 else 0"),
    "a halo of loaded width": (BOTH, POINT + "y[i, j] = x[i, j + ids[j]]"),
    "a rotation": (BOTH, POINT + "y[i, j] = x[i, (j + 1) % N]"),
    "a reversal": (BOTH, POINT + "y[i, j] = x[i, N - 1 - j]"),
    "pairs": (BOTH, POINT + "y[i, j] = x[i, j // 2 * 2]"),
    "the first element": (BOTH, POINT + "y[i, j] = x[i, j] - x[i, 0]"),
    "a gather along it": (BOTH, EACH + "x[m, ids[n]]"),
    "a scan": (BOTH, ROW + "y[i, :] = tile.cumsum(x[i, :], axis=0)"),
    "a carry": (
        BOTH,
        ROW + "acc = 0.0\n    for j in range(N):\n        acc += x[i, j]\n        y[i, j] = acc",
    ),
    "a counter": (BOTH, ROW + "k = 0\n    for j in range(N):\n        y[i, j] = k\n        k += 1"),
    "a carry through memory": (
        BOTH,
        "s = tile.scratch((M,), f32)\n"
        f"{ROW}for j in range(N):\n        s[i] += x[i, j]\n        y[i, j] = s[i]",
    ),
    "a share of the sum": (BOTH, ROW + "y[i, :] = x[i, :] / tile.sum(x[i, :])"),
    "a share of an earlier sum": (
        BOTH,
        f"s = tile.scratch((M,), f32)\n{ROW}s[i] = tile.sum(x[i, :])\n{POINT}y[i, j] = s[i]",
    ),
    "a maximum": (ROWS, summing("acc = tile.maximum(acc, tile.max(x[m, n], axis=1))")),
    "a sum of blocks' maxima": (ROWS, summing("acc += tile.max(x[m, n], axis=1)")),
    "a sum of blocks' squares": (ROWS, summing("acc += tile.sum(x[m, n], axis=1) ** 2")),
    "a count of blocks": (ROWS, summing("acc += 1")),
    "a sum that doubles": (ROWS, summing("acc = acc + acc + tile.sum(x[m, n], axis=1)")),
    "a sum that decays": (ROWS, stepping("acc = acc * 0.5 + x[i, j]")),
    "a sum that alternates": (ROWS, stepping("acc = x[i, j] - acc")),
    "a sum that is reset": (ROWS, stepping("acc = acc + x[i, j] if v[j] > 0 else 0")),
    "a sum that stops": (ROWS, stepping("acc += x[i, j]\n        if v[j] > 0:\n            break")),
    "a sum of pairs": (ROWS, stepping("for k in range(N):\n            acc += x[i, j] * v[k]")),
    "the last element": (ROWS, stepping("acc = x[i, j]")),
    "the last store": (ROWS, f"{ROW}y[i] = 0\n    for j in range(N):\n        y[i] = x[i, j]"),
    "a mean": (ROWS, summing(result="acc / N")),
    "a sum from one": (ROWS, summing(start="1")),
    "a sum plus one": (ROWS, summing(result="acc + 1")),
    "a sum plus a square": (ROWS, summing(result="acc + u[m] * u[m]")),
    "a sum with one array as bias and scale": (ROWS, summing(result="acc * u[m] + u[m]")),
    "a sum squared": (ROWS, summing(result="acc * acc")),
    "a sum inverted": (ROWS, summing(result="1 / acc")),
    "a sum activated": (ROWS, summing(result="tile.maximum(acc, 0)")),
    "a sum truncated": (ROWS, summing(result="acc.astype(i8).astype(f32)")),
    "a sum as a condition": (ROWS, summing(result="tile.where(acc > 0, u[m], 0)")),
    "a product": (ROWS, ROW + "y[i] = tile.prod(x[i, :])"),
    "an argmax": (ROWS, ROW + "y[i] = tile.argmax(x[i, :]).astype(f32)"),
    "an atomic maximum": (ROWS, f"{ROW}y[i] = 0\n{POINT}tile.atomic_max(y, (i,), x[i, j])"),
    "an atomic sum from one": (ROWS, f"{ROW}y[i] = 1\n{POINT}tile.atomic_add(y, (i,), x[i, j])"),
}


def made(result, body, path, decoration=""):
    header = HEADER.format(result=result, decoration=decoration)
    return load(header + textwrap.indent(body, "    "), path).kernel


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def examples():
    ids = np.array([1, 0, 4, 2, 0, 1, 3], np.int32)
    return {"x": normal(5, 7), "u": normal(5), "v": normal(7), "ids": ids}


def proved_splits(kernel, arguments):
    """The names of the dims that split, each checked by running it in three shards."""
    call = bind(kernel.definition.signature, arguments)
    verdicts = find_splits(proved_kernel(kernel.definition, call.binding, host_target()))
    splits = [verdict for verdict in verdicts if isinstance(verdict, Split)]
    whole = run(kernel, call.results, arguments)
    for split in splits:
        shards = [run(kernel, call.results, shard(arguments, split, rank)) for rank in range(3)]
        for name, wanted in whole.items():
            parts = [each[name] for each in shards]
            if name in split.axes:
                parts = [np.concatenate(parts, split.axes[name])]
            for found in [sum(parts)] if name in split.summed else parts:
                np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4, err_msg=str(split))
    return {"+".join(map(str, split.dims)) for split in splits}


def run(kernel, names, arguments):
    results = kernel.on("numpy")(**arguments)
    return dict(zip(names, results if len(names) > 1 else [results], strict=True))


def shard(arguments, split, rank):
    def part(name, whole):
        if name in split.axes:
            return np.array_split(whole, 3, split.axes[name])[rank]
        return whole * np.float32([2, -1.5, 0.5][rank]) if name in split.summed else whole

    return {name: part(name, whole) for name, whole in arguments.items()}


@pytest.mark.parametrize("name", SPLITS_ALONG_N)
def test_it_splits(name, tmp_path):
    assert "N" in proved_splits(made(*SPLITS_ALONG_N[name], tmp_path / "k.py"), examples())


@pytest.mark.parametrize("name", STAYS_WHOLE_ALONG_N)
def test_it_does_not_split(name, tmp_path):
    kernel = made(*STAYS_WHOLE_ALONG_N[name], tmp_path / "k.py", "(where=[M >= 1, N >= 1])")
    assert "N" not in proved_splits(kernel, examples())


def test_a_deterministic_sum_is_not_left_to_a_collective(tmp_path):
    kernel = made(ROWS, summing(), tmp_path / "k.py", "(requires=[tile.DETERMINISTIC])")
    assert proved_splits(kernel, examples()) == {"M"}


Q, KV = normal(3, 6, 4, 8), normal(3, 3, 5, 8)
HEADS = {"q": Q, "k": KV, "v": KV[::-1]}
LINEAR = {"x": normal(4, 7), "w": normal(5, 7), "bias": normal(5), "residual": normal(4, 5)}
BACKWARD = {**HEADS, "do": Q[::-1], "o": -Q, "lse": normal(3, 6, 4) + 3, "causal": True}


@pytest.mark.parametrize(
    ("kernel", "arguments", "dims"),
    [
        (kernels.linear, LINEAR, "M N K"),
        (kernels.linear, {**LINEAR, "activation": kernels.gelu}, "M N"),
        (kernels.attention, HEADS, "B G+H S"),
        (kernels.attention, {**HEADS, "causal": True}, "B G+H"),
        (kernels.attention, {**HEADS, "slopes": normal(6)}, "B G+H"),
        (kernels.attention_backward, BACKWARD, "B G+H"),
        (kernels.layer_norm, {"x": normal(4, 7), "weight": normal(7), "bias": normal(7)}, "X"),
        (kernels.swiglu, {"x": normal(4, 12)}, "X"),
        (kernels.dropout, {"x": normal(9), "p": 0.5, "seed": 1}, ""),
        (kernels.conv2d, {"x": normal(3, 3, 3, 4), "w": normal(2, 2, 4, 3)}, "B C K"),
    ],
)
def test_the_library_splits_as_it_should(kernel, arguments, dims):
    assert proved_splits(kernel, arguments) == set(dims.split())


def test_heads_packed_into_one_axis_split_by_whole_heads():
    H, D = tile.dims("H D")

    @tile.kernel
    def normalize(
        x: tile.In[tile.f32, H * D], gain: tile.In[tile.f32, H], y: tile.Out[tile.f32, H * D]
    ):
        for h in tile.grid(H):
            head = x[h * D : (h + 1) * D]
            y[h * D : (h + 1) * D] = gain[h] * head / tile.max(head)

    assert proved_splits(normalize, {"x": normal(12), "gain": normal(3)}) == {"H"}


def random_body(rng):
    """Mostly linear steps, so that many of the sums are proved, with others sprinkled in."""

    def expression(leaves, depth):
        if depth == 0 or rng.random() < 0.2:
            return rng.choice(leaves)
        a, b = (expression(leaves, depth - 1) for _ in range(2))
        forms = 3 * ["({} + {})", "({} - {})"] + 2 * ["({} * {})", "(-{} / 2)"]
        forms += ["tile.where(u[i] > 0, {}, {})", "tile.tanh({} + 0 * u[i])"]
        return rng.choice(forms).format(a, b)

    spans = rng.random() < 0.5
    terms = ["tile.sum(x[i, j])", "tile.sum(v[j] * u[i])"] if spans else ["x[i, j]", "v[j]"]
    inner = [*4 * terms, "a", "b", "u[i]", "zero"]
    return "\n    ".join(
        [
            "for i in tile.grid(M):",
            "zero = tile.zeros((), f32)",
            f"a, b = {rng.choice(['zero', 'u[i]', 'tile.sum(v[:])'])}, zero",
            f"for r in range({rng.choice([1, 2])}):",
            f"    for j in {'tile.blocks(N, size=2)' if spans else 'range(N)'}:",
            f"        a = {rng.choice(['a +', 'a -', 'b +', ''])} {expression(inner, 1)}",
            f"        b = b + {expression(inner, 1)}",
            f"    b = {expression(['a', 'b', 'b', 'u[i]'], 1)}",
            f"y[i] = {expression(['a', 'b', 'a', 'b', 'u[i]', 'zero'], 2)}",
        ]
    )


@pytest.mark.parametrize("count", [12, pytest.param(2000, marks=pytest.mark.sweep)])
def test_random_sums_split_only_where_that_is_right(count, tmp_path):
    bodies = (random_body(random.Random(seed)) for seed in range(count))
    found = [
        proved_splits(made(ROWS, body, tmp_path / f"k{seed}.py"), examples())
        for seed, body in enumerate(bodies)
    ]
    assert all("M" in dims for dims in found)
    assert 0 < sum("N" in dims for dims in found) < count
