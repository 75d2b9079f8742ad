"""Ranks are slow to start, so one set of them serves all the cases in `ranks.py`."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tiledsl import kernels

torch = pytest.importorskip("torch")

from tiledsl.torch import explain_sharding  # noqa: E402

CASES = [
    "a_tensor_parallel_mlp_needs_no_collective_of_its_own",
    "attention_splits_by_groups_of_heads",
    "groups_of_heads_that_do_not_share_out_are_gathered",
    "any_leading_axis_splits_even_into_empty_shards",
    "a_partial_sum_is_added_up_first",
    "a_dim_that_does_not_split_is_gathered",
    "each_shard_must_meet_the_kernels_where",
    "a_write_reaches_the_callers_shards_or_is_refused",
]
SLOW = ["a_compiled_graph_shards_alike", "a_mesh_may_split_two_dims_or_one_twice"]


def python(*arguments):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize(
    ("ranks", "cases"), [(2, CASES), pytest.param(4, SLOW, marks=pytest.mark.sweep)]
)
def test_kernels_take_dtensors(ranks, cases, tmp_path):
    result = python(Path(__file__).with_name("ranks.py"), ranks, tmp_path / "store", *cases)
    failed = [case for case in cases if result.stdout.count(f"passed {case}\n") != ranks]
    assert not failed, result.stderr


@pytest.mark.sweep
def test_the_example_starts_with_torchrun():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        place = ["--master-addr=127.0.0.1", f"--master-port={listener.getsockname()[1]}"]
    example = Path(__file__).parents[3] / "examples/tensor_parallel.py"
    result = python("-m", "torch.distributed.run", "--nproc-per-node=2", *place, example)
    assert result.stdout == "2 ranks match one, with 2 collectives\n", result.stderr


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_explanation_gives_a_verdict_on_each_dim(device):
    x, bias = torch.ones(2, 2, device=device), torch.ones(2, device=device, requires_grad=True)
    assert explain_sharding(kernels.linear, x, x, bias=bias).splitlines() == [
        "M splits: x, y",
        "K splits: x, w; summed: bias, y",
        "N splits: w, y, bias",
    ]
    assert "N does not split: a scan runs along it (line" in explain_sharding(kernels.cumsum, x)
