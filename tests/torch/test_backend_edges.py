import pytest

from tiledsl import kernels

torch = pytest.importorskip("torch")


def spread(x, y):
    return torch.nn.functional.conv_transpose2d(y[None], y.view(1, 2, 5, 9), None, 2, 1, 1)


def overwrite(x, y):
    x.copy_(y.reshape(x.shape))


@pytest.mark.parametrize("fn", [spread, overwrite])
def test_a_store_may_divide_by_sizes_that_are_symbols(fn):
    def call(fn):
        x, y = torch.zeros(6, 10, 9), torch.arange(90.0).view(9, 10) % 7
        return fn(x[:, ::2, :3].transpose(0, 1), y), x

    compiled = torch.compile(fn, backend="tiledsl", dynamic=True, options={"strict": True})
    torch.testing.assert_close(call(compiled), call(fn))


def test_a_models_own_kernels_are_no_fallbacks():
    def model(x, y):
        kernels.softmax(kernels.softmax(x.exp()), y)
        return y + 1

    x, y = torch.randn(3, 4), torch.zeros(3, 4)
    result = torch.compile(model, backend="tiledsl", options={"strict": True})(x, y)
    torch.testing.assert_close((y, result - 1), (x.exp().softmax(1).softmax(1),) * 2)
