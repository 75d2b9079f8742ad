import pytest
from programs import accepted

import tiledsl as tile
from tiledsl import InOut, f32
from tiledsl.errors import ArgumentError
from tiledsl.runtime.kernel import kernel_of

torch = pytest.importorskip("torch")

(N,) = tile.dims("N")


@tile.kernel
def increment(x: InOut[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        x[n] += 1


@pytest.mark.parametrize("target", ["numpy", "cpu"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_outputs_are_tensors_and_strides_count(target, dtype):
    for start in range(3):
        x = torch.arange(start, start + 24, dtype=dtype).reshape(4, 6)[1:, ::2].T
        z = accepted.add.on(target)(x, x[:1].expand(3, 3))
        torch.testing.assert_close(z, x + x[:1], rtol=0, atol=0)


@pytest.mark.parametrize("target", ["numpy", "cpu"])
def test_a_write_that_autograd_did_not_see_is_an_error_not_a_wrong_gradient(target):
    for _ in range(3):
        y = torch.ones(4, requires_grad=True).exp()
        with torch.no_grad():
            increment.on(target)(y)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            y.sum().backward()


def test_only_what_is_written_changes_its_version():
    x, z = torch.ones(4), torch.ones(4)
    for _ in range(3):
        accepted.add(x, x, z=z)
    assert (x._version, z._version) == (0, 3)


def test_a_parameter_is_taken_only_while_gradients_are_not_recorded():
    weight, x = torch.nn.Parameter(torch.ones(4)), torch.ones(4)
    accepted.add(x, weight.detach())
    for mode in (torch.no_grad, torch.no_grad, torch.inference_mode):
        with mode():
            assert accepted.add(x, weight).tolist() == [2] * 4
        with pytest.raises(ArgumentError, match="`y` requires gradients"):
            accepted.add(x, weight)


def test_an_inference_tensor_may_be_written():
    with torch.inference_mode():
        increment(x := torch.zeros(2))
        increment(x)
    assert x.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: torch.ones(4, device="meta"),
            "must be on the CPU or an NVIDIA or AMD GPU, but is on meta",
        ),
        (lambda: torch.ones(4).to_sparse(), "must be a dense tensor"),
        (lambda: torch._neg_view(torch.ones(4)), "is negated lazily"),
        (lambda: torch._efficientzerotensor(4), r"has the shape \(4,\), but no memory"),
        (lambda: torch.ones(4, dtype=torch.complex64), "must be f32, but is torch.complex64"),
    ],
)
def test_a_tensor_that_is_not_plain_memory_is_refused(make, message):
    increment(torch.ones(4))
    with pytest.raises(ArgumentError, match=f"`x` {message}"):
        increment(make())


def test_a_tensor_on_the_cpu_is_not_copied_to_a_gpu():
    with pytest.raises(ArgumentError, match="`x` must be on a GPU, or be a NumPy array"):
        increment.on("sm_90")(torch.ones(4))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("earlier_calls", [0, 3])
def test_torch_jit_trace_is_refused_since_it_would_not_see_the_kernel(earlier_calls):
    add, x = kernel_of(accepted.add.definition), torch.ones(4)
    for _ in range(earlier_calls):
        add(x, x)
    with pytest.raises(ArgumentError, match=r"torch\.jit\.trace cannot see"):
        torch.jit.trace(lambda x: add(x, x), x)
    assert add(x, x).tolist() == [2] * 4
