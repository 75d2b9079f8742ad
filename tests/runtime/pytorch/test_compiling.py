import dataclasses

import numpy as np
import pytest

import tiledsl as tile
from tiledsl import ArgumentError, Const, In, InOut, Out, f32, f64

torch = pytest.importorskip("torch")

from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

from tiledsl.torch import as_operator  # noqa: E402

K, N, X = tile.dims("K N *X")


@tile.func
def double(x):
    return 2 * x


@tile.func
def negate(x):
    return -x


def times(factor):
    return lambda x: factor * x


@tile.kernel
def axpy(x: In[f32, X], y: In[f32, X], z: Out[f32, X], a: float = 1.0, shift: int = 0):
    for i in tile.grid(tile.blocks(X)):
        z[i] = a * x[i] + y[i] + shift


@axpy.backward
def axpy_rule(dz, a):
    return a * dz, dz


@tile.kernel
def accumulate(total: InOut[f32, N], x: In[f32, N], before: Out[f32, N] | None = None):
    for n in tile.grid(tile.blocks(N)):
        if before is not None:
            before[n] = total[n]
        total[n] += x[n]


@tile.kernel
def odd(x: In[f32, 2 * N + 1], y: Out[f64, K, N], K: Const[int], fn=double, via=f32):
    for k, n in tile.grid(K, tile.blocks(N)):
        y[k, n] = fn(x[2 * n.index + 1].astype(via))


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def compiled(fn, **options):
    counter = CompileCounterWithBackend("aot_eager")
    return torch.compile(fn, backend=counter, **{"fullgraph": True, **options}), counter


def test_forward_and_backward_are_one_graph_for_all_sizes():
    def model(x, y):
        return axpy(x.sin(), y, a=3.0, shift=x.shape[0]).square().sum()

    fast, counter = compiled(model, dynamic=True)
    for shape in [(3, 4), (5, 2), (7, 9)]:
        x, y = (torch.rand(shape, requires_grad=True) for _ in range(2))
        expected = (3 * x.sin() + y + shape[0]).square().sum()
        torch.testing.assert_close(loss := fast(x, y), expected)
        torch.testing.assert_close(*(torch.autograd.grad(z, (x, y)) for z in (loss, expected)))
    assert counter.frame_count == 1


def test_sizes_are_solved_from_the_signature_as_symbols():
    def model(x):
        y = odd(x, K=3)
        return y.reshape(y.shape[1], 3)

    fast, counter = compiled(model, dynamic=True)
    for size in (5, 9, 21):
        x = torch.arange(float(size))
        torch.testing.assert_close(fast(x), (2 * x[1::2]).double().repeat(3).view(-1, 3))
    assert counter.frame_count == 1


def test_each_constant_gets_its_own_graph():
    fast, _ = compiled(lambda x, count, fn, via: odd(x, K=count, fn=fn, via=via))
    x = torch.full((3,), 1.5)
    assert fast(x, 2, double, f32).tolist() == [[3]] * 2
    assert fast(x, 3, double, f32).tolist() == [[3]] * 3
    assert fast(x, 3, negate, f32).tolist() == [[-1.5]] * 3
    assert fast(x, 3, negate, tile.i32).tolist() == [[-1]] * 3
    for factor in (4, 6):
        assert fast(x, 1, times(factor), f32).tolist() == [[1.5 * factor]]


def test_writes_reach_the_callers_tensors_and_their_versions():
    def model(total, x, z):
        accumulate(total[1:], x)
        return accumulate(total[1:], x, before=True) + axpy(x, x, z)

    total, z = torch.zeros(3), torch.zeros(2)
    assert compiled(model)[0](total, torch.ones(2), z).tolist() == [3, 3]
    assert (total.tolist(), z.tolist()) == ([0, 2, 2], [2, 2])
    assert total._version and z._version


def test_a_kernel_can_be_compiled_bare_or_derived_on_the_spot():
    x = torch.ones(2)
    assert compiled(axpy)[0](x, x).tolist() == [2, 2]
    assert compiled(lambda x: axpy.on("cpu").schedule(i=16)(x, x))[0](x).tolist() == [2, 2]


def test_a_new_rule_replaces_the_one_in_a_graph():
    kernel = tile.kernel(axpy.__wrapped__)
    fast, _ = compiled(lambda x: kernel(x, x).sum())
    x = torch.ones(1, requires_grad=True)
    for slope in (1.0, 5.0):
        kernel.backward(lambda dz, slope=slope: (slope * dz, None))
        assert torch.autograd.grad(fast(x), x)[0].item() == slope


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.ones(4), r"odd: `x` must have the shape \(2 \* N \+ 1\)"),
        (torch.ones(3, requires_grad=True), "odd: `x` requires gradients"),
    ],
)
def test_a_wrong_call_is_explained_while_it_is_traced(x, message):
    with pytest.raises(Exception, match=message):
        compiled(lambda x: odd(x, K=1))[0](x)


def test_numpy_arrays_are_left_out_of_the_graph():
    fast, _ = compiled(lambda x: axpy(x, x) + 1, fullgraph=False)
    assert fast(np.ones(2, np.float32)).tolist() == [3, 3]


def test_an_object_made_while_tracing_reaches_the_kernel_whole():
    @dataclasses.dataclass(frozen=True)
    class Scale:
        factor: int = 1

        def __call__(self, x):
            return self.factor * x

    fast, _ = compiled(lambda x: odd(x, K=1, fn=Scale(7)), fullgraph=False)
    assert fast(torch.ones(3)).tolist() == [[7]]


def test_a_trace_of_real_tensors_has_the_kernel_even_after_calls_just_like_it():
    x = torch.ones(2)
    for _ in range(3):
        axpy(x, x)
    assert make_fx(lambda x: axpy(x, x))(x)(5 * x).tolist() == [10, 10]


def test_fake_tensors_give_shapes_and_run_nothing():
    with torch._subclasses.FakeTensorMode():
        y = odd(torch.empty(2**40 + 1), K=2)
        with pytest.raises(ArgumentError, match="`x` must be f32, but is f64"):
            odd(y[0], K=2)
    assert (y.shape, y.dtype) == ((2, 2**39), torch.float64)


def test_an_exported_program_runs_the_kernel():
    class Model(torch.nn.Module):
        def forward(self, x):
            return axpy(x, x, a=2.0)

    shapes = ({0: torch.export.Dim("length")},)
    program = torch.export.export(Model(), (torch.ones(3),), dynamic_shapes=shapes)
    assert program.module()(torch.ones(5)).tolist() == [3] * 5


@pytest.mark.parametrize(
    "call",
    [
        lambda: as_operator(axpy, torch.rand(2, 3, requires_grad=True), torch.rand(2, 3), a=0.5),
        lambda: as_operator(accumulate, torch.rand(4), torch.rand(4)),
        lambda: as_operator(accumulate, torch.rand(4), torch.rand(4), before=True),
    ],
    ids=["differentiable", "writing", "writing and returning"],
)
def test_the_operator_passes_opcheck(call):
    assert set(torch.library.opcheck(*call()).values()) == {"SUCCESS"}


@pytest.mark.gpu
@pytest.mark.parametrize(
    "options", [{"backend": "aot_eager"}, {"dynamic": True}, {"mode": "reduce-overhead"}]
)
def test_graphs_run_kernels_on_a_gpu(options):
    def model(x, y, total):
        accumulate(total, y.detach())
        return axpy(x.sin(), y, a=3.0).square().sum()

    fast, total = torch.compile(model, fullgraph=True, **options), torch.zeros(99, device="cuda")
    for step in range(1, 5):
        x = torch.rand(99, device="cuda", requires_grad=True)
        y = torch.ones(99, device="cuda", requires_grad=True)
        expected = (3 * x.sin() + y).square().sum()
        torch.testing.assert_close(loss := fast(x, y, total), expected)
        torch.testing.assert_close(*(torch.autograd.grad(z, (x, y)) for z in (loss, expected)))
        assert (total == step).all()
