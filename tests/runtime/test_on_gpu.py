"""What only a real GPU can show: streams, graphs, torch's arrays, and faults."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import accepted

import tiledsl as tile
from tiledsl import In, InOut, Out, f32
from tiledsl.errors import ArgumentError, DeviceError, ExecutionError
from tiledsl.runtime.kernel import kernel_of

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

(N,) = tile.dims("N")


@tile.kernel
def scaled(x: In[f32, N], y: Out[f32, N], by: float = 2.0):
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[n] * by


def unchanged(x):
    return x


def numbers(*shape, dtype=torch.float32):
    return torch.randint(-4, 5, shape, device="cuda").to(dtype)


def test_work_lands_on_the_current_stream_and_the_call_does_not_wait():
    x, y, side = numbers(1000), numbers(1000), torch.cuda.Stream()
    scaled(x, y)
    for kernel in (kernel_of(scaled.definition), scaled, scaled):
        x.zero_()
        kernel(x, y)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            # About a second, since a second call may spend a tenth of one in loading code.
            torch.cuda._sleep(2_000_000_000)
            x.fill_(3)
            kernel(x, y)
        assert not side.query()
        side.synchronize()
        assert (y == 6).all()


@pytest.mark.parametrize("warm_ups", [1, 3])
def test_a_graph_replays_a_call_with_scratch_outputs_and_a_varying_scalar(warm_ups):
    scale, total = kernel_of(scaled.definition), kernel_of(accepted.total.definition)
    x, by, graph = numbers(10000), torch.tensor(1.0, device="cuda"), torch.cuda.CUDAGraph()
    for _ in range(warm_ups):
        total(scale(x, by=by))
    with torch.cuda.graph(graph):
        result = total(scale(x, by=by))
    for factor in (2, 5):
        x.copy_(numbers(10000))
        by.fill_(factor)
        graph.replay()
        assert result.item() == factor * x.sum().item()


def test_tensor_maps_follow_the_arrays_from_call_to_call():
    memory = numbers(8 + 5 * 256 * 128, dtype=torch.bfloat16)
    kept = []
    for start in (0, 8, 256 * 128, 8 + 2 * 256 * 128, 0):
        x, w = memory[start:][: 256 * 128].view(256, 128), numbers(384, 128, dtype=torch.bfloat16)
        kept += [w, y := accepted.linear(x, w, activation=unchanged)]
        torch.testing.assert_close(y, (x.double() @ w.double().T).bfloat16(), rtol=0, atol=0)


def test_threads_without_a_context_get_right_results():
    inputs = [numbers(5000) for _ in range(8)]
    outputs = [torch.empty_like(x) for x in inputs]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda x, y: [scaled(x, y) for _ in range(50)], inputs, outputs))
    assert all(torch.equal(y, 2 * x) for x, y in zip(inputs, outputs, strict=True))


def test_the_cpu_is_not_mixed_with_a_gpu():
    with pytest.raises(ArgumentError, match="`y` must be on GPU 0, as `x` is, but is on the CPU"):
        scaled(numbers(4), torch.ones(4))


def test_an_assert_fails_the_call_and_leaves_the_device_usable():
    @tile.kernel
    def positive(x: InOut[f32, N]):
        for n in tile.grid(tile.blocks(N)):
            assert x[n] > 0
            x[n] += 1

    with pytest.raises(ExecutionError):
        positive(x := torch.zeros(4, device="cuda"))
    positive(x)
    assert x.tolist() == [2] * 4


def test_running_out_of_memory_is_an_error_that_leaves_the_device_usable():
    @tile.kernel(where=["words >= 0"])
    def greedy(x: InOut[f32, N], words: int):
        room = tile.scratch((words,), f32)
        for n in tile.grid(tile.blocks(N)):
            x[n] += 1 + tile.load(room, (n,), fill=0)

    x = torch.zeros(4, device="cuda")
    with pytest.raises(torch.OutOfMemoryError):
        greedy(x, 2**38)
    with pytest.raises(DeviceError, match="OUT_OF_MEMORY"):
        greedy(Wrapped(x, "__cuda_array_interface__"), 2**38)
    greedy(x, 4)
    assert x.tolist() == [1] * 4


def test_offsets_past_32_bits_reach_the_last_row():
    M = tile.dims("M")

    @tile.kernel
    def copy(x: In[tile.i8, M, N], y: Out[tile.i8, M, N]):
        for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
            y[m, n] = x[m, n]

    x = torch.randint(-100, 100, (70000, 32768), dtype=torch.int8, device="cuda")
    assert torch.equal(copy(x)[-1], x[-1])


class Wrapped:
    def __init__(self, tensor, *attributes):
        self.tensor = tensor
        vars(self).update({name: getattr(tensor, name) for name in attributes})


@pytest.mark.parametrize(
    "protocol", [("__dlpack__", "__dlpack_device__"), ("__cuda_array_interface__",)], ids=str
)
def test_either_protocol_is_enough(protocol):
    for _ in range(3):
        x = numbers(2000)[::2]
        y = scaled(Wrapped(x, *protocol))
        assert torch.equal(torch.as_tensor(y, device="cuda"), 2 * x)


def test_tuning_on_tensors_changes_neither_values_nor_versions(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEDSL_TUNING_FILE", str(tmp_path / "tuning.json"))
    x, y = numbers(1 << 20), torch.zeros(1 << 20, device="cuda")
    tuned = kernel_of(scaled.definition).tune(x, y)
    assert (y._version, y.any().item()) == (0, False)
    assert torch.equal(tuned(x), 2 * x)
