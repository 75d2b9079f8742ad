"""What each rank of `test_sharding.py` runs. It prints the names of the cases that passed."""

import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.multiprocessing import start_processes
from torch.nn import functional

import tiledsl as tile
import tiledsl.torch as layers
from tiledsl import ArgumentError, In, InOut, Out, f32, kernels

X, N = tile.dims("*X N")
WHOLE = Replicate()


@tile.kernel
def scale(x: In[f32, X, N], y: Out[f32, X, N], factor: float = 2.0):
    for m, n in tile.grid(tile.blocks(X), tile.blocks(N)):
        y[m, n] = x[m, n] * factor


@tile.kernel(where=[N % 4 == 0])
def aligned(x: In[f32, N], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = -x[n]


@tile.kernel(where=["shift < N"])
def shifted(x: In[f32, N], y: Out[f32, N], shift: int):
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[n] + shift


@tile.kernel
def ramp(x: InOut[f32, X, N]):
    for m, n in tile.grid(tile.blocks(X), tile.blocks(N)):
        x[m, n] += n.index


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def spread(mesh, tensor, *placements):
    return distribute_tensor(tensor.clone(), mesh, placements, src_data_rank=None)


def assert_gives(call, wanted, placements, collectives):
    with CommDebugMode() as communication:
        found = call()
    assert (found.placements, communication.get_total_counts()) == (placements, collectives)
    torch.testing.assert_close(found.full_tensor(), wanted, rtol=1e-4, atol=1e-4)


def assert_trains(ours, theirs, mesh, tensors, placements, collectives):
    """The collectives are those of the forward and the backward pass together."""
    shards = [spread(mesh, t, p).requires_grad_() for t, p in zip(tensors, placements, strict=True)]
    wanted = theirs(*[tensor.requires_grad_() for tensor in tensors])
    dy = normal(*wanted.shape)
    with CommDebugMode() as communication:
        found = ours(*shards)
        (placement,) = found.placements
        found.backward(spread(mesh, dy, WHOLE if placement.is_partial() else placement))
    assert communication.get_total_counts() == collectives, communication.get_comm_counts()
    wanted.backward(dy)
    pairs = [(found, wanted), *((s.grad, t.grad) for s, t in zip(shards, tensors, strict=True))]
    for sharded, whole in pairs:
        torch.testing.assert_close(sharded.full_tensor(), whole, rtol=1e-4, atol=1e-4)


def mlp(linear):
    return lambda x, up, up_bias, down, bias: linear(linear(x, up, up_bias).relu(), down, bias)


def a_tensor_parallel_mlp_needs_no_collective_of_its_own(mesh):
    tensors = [normal(6, 8), normal(11, 8), normal(11), normal(7, 11), normal(7)]
    placements = [WHOLE, Shard(0), Shard(0), Shard(1), WHOLE]
    assert_trains(mlp(layers.linear), mlp(functional.linear), mesh, tensors, placements, 0)


def attention_splits_by_groups_of_heads(mesh):
    def theirs(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    def ours(q, k, v):
        return layers.attention(q, k, v, causal=True)

    tensors = [normal(1, 4, 5, 8), normal(1, 2, 5, 8), normal(1, 2, 5, 8).cos()]
    assert_trains(ours, theirs, mesh, tensors, [Shard(1)] * 3, 0)


def groups_of_heads_that_do_not_share_out_are_gathered(mesh):
    q, k = normal(1, 6, 5, 8), normal(1, 3, 5, 8)
    shards = [spread(mesh, tensor, Shard(1)) for tensor in (q, k, k)]
    wanted = layers.attention(q, k, k, causal=True)
    assert_gives(lambda: layers.attention(*shards, causal=True), wanted, (WHOLE,), 3)


def any_leading_axis_splits_even_into_empty_shards(mesh):
    for shape, axis in ((3, 2, 5), 0), ((2, 3, 5), 1), ((2, 3, 5), 2):
        x = spread(mesh, normal(*shape), Shard(axis))
        for factor in 3.0, 4.0:
            call = lambda x=x, factor=factor: scale(x, factor=factor)  # noqa: E731
            assert_gives(call, factor * normal(*shape), (Shard(axis),), 0)
    lone = spread(mesh, normal(1, 1), Shard(0))
    torch.testing.assert_close(scale(lone).full_tensor(), 2 * normal(1, 1))


def a_partial_sum_is_added_up_first(mesh):
    x = DTensor.from_local(normal(1, 5), mesh, [Partial()])
    assert_gives(lambda: kernels.softmax(x), (2 * normal(1, 5)).softmax(1), (WHOLE,), 1)


def a_dim_that_does_not_split_is_gathered(mesh):
    x = spread(mesh, normal(1, 5), Shard(1))
    assert_gives(lambda: kernels.softmax(x), normal(1, 5).softmax(1), (WHOLE,), 1)


def each_shard_must_meet_the_kernels_where(mesh):
    eight, twelve = (spread(mesh, normal(size), Shard(0)) for size in (8, 12))
    assert_gives(lambda: aligned(eight), -normal(8), (Shard(0),), 0)
    assert_gives(lambda: aligned(twelve), -normal(12), (WHOLE,), 1)
    assert_gives(lambda: shifted(eight, shift=6), normal(8) + 6, (WHOLE,), 1)


def a_write_reaches_the_callers_shards_or_is_refused(mesh):
    x = spread(mesh, normal(4, 6), Shard(0))
    version = x._version
    ramp(x)
    assert x._version > version
    torch.testing.assert_close(x.full_tensor(), normal(4, 6) + torch.arange(6))
    y = spread(mesh, torch.zeros(4, 6), WHOLE)
    assert scale(x, y) is y
    torch.testing.assert_close(y.to_local(), 2 * x.full_tensor())
    with pytest.raises(ArgumentError, match=r"(?s)cannot write `x`.*N does not split: a position"):
        ramp(spread(mesh, normal(4, 6), Shard(1)))


def a_compiled_graph_shards_alike(mesh):
    compiled = torch.compile(mlp(layers.linear), backend="aot_eager", fullgraph=True)
    tensors = [normal(6, 8), normal(12, 8), normal(12), normal(7, 12), normal(7)]
    placements = [WHOLE, Shard(0), Shard(0), Shard(1), WHOLE]
    shards = [spread(mesh, t, p) for t, p in zip(tensors, placements, strict=True)]
    found = compiled(*shards)
    assert found.placements == (Partial(),)
    torch.testing.assert_close(found.full_tensor(), mlp(functional.linear)(*tensors))


def a_mesh_may_split_two_dims_or_one_twice(mesh):
    mesh = init_device_mesh("cpu", (2, 2))
    x, w = (
        spread(mesh, normal(5, 7), Shard(0), Shard(1)),
        spread(mesh, normal(3, 7), WHOLE, Shard(1)),
    )
    wanted = normal(5, 7) @ normal(3, 7).T
    assert_gives(lambda: layers.linear(x, w), wanted, (Shard(0), Partial()), 0)
    x = spread(mesh, normal(8), Shard(0), Shard(0))
    torch.testing.assert_close(aligned(x).full_tensor(), -normal(8))
    q, k = normal(2, 4, 5, 8), normal(2, 2, 5, 8)
    wanted = layers.attention(q, k, k, causal=True)
    shards = [spread(mesh, tensor, Shard(0), Shard(1)) for tensor in (q, k, k)]
    assert_gives(lambda: layers.attention(*shards, causal=True), wanted, (Shard(0), Shard(1)), 0)
    shards = [spread(mesh, tensor, Shard(1), Shard(1)) for tensor in (q, k, k)]
    torch.testing.assert_close(layers.attention(*shards, causal=True).full_tensor(), wanted)


def run(rank, count, store, cases):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=count)
    mesh = init_device_mesh("cpu", (count,))
    for case in cases:
        globals()[case](mesh)
        print(f"passed {case}\n", end="", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    count, store, *cases = sys.argv[1:]
    # Forked ranks share the seconds that importing torch takes.
    start_processes(run, (int(count), store, cases), int(count), start_method="fork")
