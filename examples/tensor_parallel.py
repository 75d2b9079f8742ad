"""A transformer block whose heads and hidden units are split over the ranks.

Run it with `torchrun --nproc-per-node 2 examples/tensor_parallel.py`.
"""

import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode
from torch.nn.functional import gelu

import tiledsl.torch as layers

WIDTH, HEAD = 128, 32


def block(x, wq, wk, wv, wo, up, down):
    """Nothing here knows of ranks: the placements of the weights decide who computes what."""
    q, k, v = (layers.linear(x, w).unflatten(2, (-1, HEAD)).transpose(1, 2) for w in (wq, wk, wv))
    heads = layers.attention(q, k, v, causal=True).transpose(1, 2).flatten(2)
    x = x + whole(layers.linear(heads, wo))
    return x + whole(layers.linear(gelu(layers.linear(x, up)), down))


def whole(x):
    """Adds up the ranks' partial sums."""
    return x.redistribute(placements=[Replicate()]) if isinstance(x, DTensor) else x


def compare(mesh):
    torch.manual_seed(0)
    shapes = [(WIDTH, WIDTH)] * 4 + [(4 * WIDTH, WIDTH), (WIDTH, 4 * WIDTH)]
    weights = [torch.randn(shape) * shape[1] ** -0.5 for shape in shapes]
    tensors = [each.to(mesh.device_type) for each in (torch.randn(2, 24, WIDTH), *weights)]

    rows, columns = Shard(0), Shard(1)
    placements = [Replicate(), rows, rows, rows, columns, rows, columns]
    shards = [distribute_tensor(t, mesh, [p]) for t, p in zip(tensors, placements, strict=True)]
    with CommDebugMode() as communication:
        y = block(*shards).full_tensor()

    torch.testing.assert_close(y, block(*tensors), rtol=1e-4, atol=1e-4)
    if mesh.get_rank() == 0:
        print(f"{mesh.size()} ranks match one, with {communication.get_total_counts()} collectives")


if __name__ == "__main__":
    ranks = int(os.environ["WORLD_SIZE"])
    device = "cuda" if torch.cuda.device_count() >= ranks else "cpu"
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    compare(init_device_mesh(device, (ranks,)))
    dist.destroy_process_group()
