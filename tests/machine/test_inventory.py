import json
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

import tiledsl as tile
from tiledsl.capability import load_target
from tiledsl.cli import app
from tiledsl.machine import measuring
from tiledsl.machine.inventory import Link
from tiledsl.runtime.hip import driver as hip


def listed(*options):
    done = CliRunner().invoke(app, ["devices", *options])
    assert done.exit_code == 0, done.output
    return done.output


def test_the_cpu_comes_first():
    cpu = tile.devices()[0]
    assert (cpu.name, cpu.target) == ("cpu", load_target("cpu"))
    assert cpu.memory > 2**28
    assert listed().startswith(f"cpu: {cpu.model}\n  table     cpu\n")


def test_each_gpu_has_its_table_memory_and_links(cuda):
    cuda._capabilities = (9, 0), (7, 0)
    cpu, hopper, volta = tile.devices()
    assert (hopper.name, hopper.model, hopper.memory) == ("cuda:0", "NVIDIA Mock", 80 << 30)
    assert (hopper.target.name, volta.target) == ("sm_90", None)
    assert hopper.links == (Link("cpu", 8e9), Link("cuda:1", None))
    assert cpu.links == (Link("cuda:0", 8e9), Link("cuda:1", None))
    assert "links     cpu at 8 GB/s, cuda:1" in listed()
    assert [each["target"] for each in json.loads(listed("--format", "json"))][1:] == [
        "sm_90",
        None,
    ]


def test_amd_s_gpus_are_listed_too(monkeypatch):
    chip = SimpleNamespace(
        name="MI300X", totalGlobalMem=7, gcnArchName="gfx942", multiProcessorCount=9, warpSize=64
    )
    mock = SimpleNamespace(
        hipGetDeviceCount=lambda: (0, 1), hipGetDeviceProperties=lambda ordinal: (0, chip)
    )
    monkeypatch.setattr(hip, "bindings", lambda: mock)
    monkeypatch.setattr(hip, "device", hip.device.__wrapped__)
    gpu = tile.devices()[-1]
    assert (gpu.name, gpu.memory, gpu.target.name, gpu.target.cores) == ("hip:0", 7, "gfx942", 9)


def test_a_measured_table_makes_the_model_predict_what_was_measured(monkeypatch):
    monkeypatch.setattr(measuring._Bench, "_least", lambda self, run: 0.5)
    monkeypatch.setattr("tiledsl.machine.inventory._nvidia", list)
    (found,) = json.loads(listed("--measure", "--format", "json"))
    assert "a product of f32 ran at 0.00429 TFLOP/s" in found["measured"]
    (cpu,) = tile.devices()
    assert cpu.target == load_target(found["measured_table"])
    a = np.empty((1024, 1024), "f")
    assert measuring._Bench(cpu).time(tile.kernels.matmul, a, a)[1] == pytest.approx(1, rel=0.1)


@pytest.mark.gpu
def test_a_gpu_is_measured_to_be_near_its_table():
    shipped = tile.devices()[1]
    measured = load_target(measuring.measure(shipped))
    assert shipped.memory > 2**35
    assert 0.2 < measured.bandwidth / shipped.target.bandwidth < 2
    assert 0.2 < measured.matmul(tile.bf16).rate / shipped.target.matmul(tile.bf16).rate < 2
    assert 1e8 < tile.devices()[1].links[0].bandwidth == measured.link_bandwidth < 1e12
