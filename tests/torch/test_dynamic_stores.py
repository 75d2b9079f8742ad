"""Stores whose addresses divide by sizes that are symbols, which the checker cannot prove."""

import pytest

torch = pytest.importorskip("torch")


def spread(x, y):
    return torch.nn.functional.conv_transpose2d(y[None], y.view(1, 2, 5, 9), None, 2, 1, 1)


def overwrite(x, y):
    x.copy_(y.reshape(x.shape))


@pytest.mark.parametrize("fn", [spread, overwrite])
def test_they_match_eager(fn):
    def call(fn):
        x, y = torch.zeros(6, 10, 9), torch.arange(90.0).view(9, 10) % 7
        return fn(x[:, ::2, :3].transpose(0, 1), y), x

    compiled = torch.compile(fn, backend="tiledsl", dynamic=True, options={"strict": True})
    torch.testing.assert_close(call(compiled), call(fn))
