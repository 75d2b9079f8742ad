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


def strictly(fn, **keywords):
    torch.compiler.reset()
    return torch.compile(fn, backend="tiledsl", options={"strict": True}, **keywords)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_mean_may_have_a_sum_and_a_count_that_its_dtype_cannot_hold(dynamic):
    x = torch.full((2, 70000), 3.0, dtype=torch.float16)
    assert strictly(lambda x: x.mean(1), dynamic=dynamic)(x).tolist() == [3, 3]


def test_a_factor_of_rank_0_or_a_size_is_not_rounded_to_the_floats_that_it_scales():
    def scaled(x, factor):
        return x * factor, x / factor, x / x.shape[0]

    given = torch.full((70000,), 0.25, dtype=torch.float16), torch.tensor(1e5)
    torch.testing.assert_close(
        strictly(scaled, dynamic=True)(*given), scaled(*given), atol=0, rtol=0
    )


@pytest.mark.parametrize("index", [-2, [[0, 5], [11, -12]]])
def test_take_has_an_index_of_any_rank(index):
    x, index = torch.randn(4, 3).T, torch.tensor(index)
    assert torch.equal(strictly(torch.take, fullgraph=True)(x, index), x.take(index))


@pytest.mark.parametrize(
    ("ends", "dtype", "expected"),
    [
        ((0.1, -7.9, -4.0), torch.int64, [0, -4]),
        ((0, 5, 1.5), torch.int32, [0, 1, 2, 3]),
        ((-1.5, 3, 1), torch.int64, [-1, 0, 1, 2]),
        ((2.0**24, 2**24 + 2), torch.int64, [2**24, 2**24 + 1]),
    ],
)
def test_a_range_of_integers_truncates_its_start_and_its_step(ends, dtype, expected):
    ranged = strictly(lambda x: x + torch.arange(*ends, dtype=dtype))
    assert ranged(torch.zeros(1, dtype=dtype)).tolist() == expected


def test_evenly_spaced_integers_are_eagers():
    def spaced(x):
        return x + torch.linspace(2.7, 7.3, 5, dtype=x.dtype)

    x = torch.zeros(5, dtype=torch.int64)
    assert torch.compile(spaced, backend="tiledsl")(x).tolist() == [2, 3, 4, 5, 7]
    torch.testing.assert_close(strictly(spaced)(x.float()), spaced(x.float()))
