import pytest

import tiledsl as tile
from tiledsl import ArgumentError, In, InOut, Out, f64, i64

torch = pytest.importorskip("torch")
forward_ad = torch.autograd.forward_ad

(N,) = tile.dims("N")


def scaled_exp_kernel():
    @tile.kernel
    def scaled_exp(
        x: In[f64, N],
        w: In[f64, N],
        y: Out[f64, N],
        e: Out[f64, N] | None = None,
        rate: float = 2.0,
    ):
        for n in tile.grid(tile.blocks(N)):
            y[n] = tile.exp(rate * x[n]) * w[n]
            if e is not None:
                e[n] = tile.exp(rate * x[n])

    return scaled_exp


scaled_exp, without_rule = scaled_exp_kernel(), scaled_exp_kernel()


@scaled_exp.backward
def scaled_exp_rule(dy, y, e, rate):
    return dy * y * rate, dy * e


@tile.kernel
def repeat(x: In[f64, N], counts: In[i64, N], y: Out[f64, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[n] * x[n] * counts[n]


@repeat.backward
@tile.kernel
def repeat_rule(dy: In[f64, N], counts: In[i64, N], x: In[f64, N], dx: Out[f64, N]):
    for n in tile.grid(tile.blocks(N)):
        dx[n] = 2 * dy[n] * x[n] * counts[n]


def leaves(count):
    return [
        torch.linspace(-1, i + 1, 5, dtype=torch.float64).requires_grad_() for i in range(count)
    ]


@pytest.mark.parametrize("options", [{}, {"rate": -0.5}, {"rate": torch.tensor(3.0)}])
def test_a_rule_gets_what_it_names_even_if_the_call_left_it_out(options):
    assert torch.autograd.gradcheck(lambda x, w: scaled_exp(x, w, **options), leaves(2))


def test_one_tensor_in_two_places_gets_both_gradients():
    assert torch.autograd.gradcheck(lambda x: scaled_exp(x, x), leaves(1))


def test_a_rule_may_be_a_kernel_and_serves_derived_kernels():
    counts = torch.arange(5)
    assert torch.autograd.gradcheck(lambda x: repeat.on("numpy")(x, counts), leaves(1))


def test_an_output_whose_gradient_the_rule_does_not_take_requires_none():
    y, e = scaled_exp(*leaves(2), e=True)
    assert (y.requires_grad, e.requires_grad) == (True, False)


def test_a_second_derivative_that_would_miss_a_term_is_an_error():
    x, w = leaves(2)
    with pytest.raises(ArgumentError, match=r"no second derivative.*`e`"):
        torch.autograd.grad(scaled_exp(x, w).sum(), w, create_graph=True)


def test_a_rule_in_torch_operations_has_a_second_derivative():
    kernel = scaled_exp_kernel().on("numpy")
    kernel.backward(lambda dy, x, y, rate: (dy * y * rate, dy * (rate * x).exp()))
    assert torch.autograd.gradgradcheck(kernel, leaves(2))


def test_overwriting_what_a_rule_needs_is_an_error_not_a_wrong_gradient():
    @tile.kernel
    def clear(x: InOut[f64, N]):
        for n in tile.grid(tile.blocks(N)):
            x[n] = 0

    y = scaled_exp(*leaves(2))
    with pytest.raises(ArgumentError, match="`x` requires gradients"):
        clear(y)
    clear(y.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": torch.zeros(5, dtype=torch.float64)}, "`y` would be written in place"),
        ({"rate": torch.ones((), requires_grad=True)}, "`rate` requires gradients"),
        ({"w": torch.ones(5).double().numpy()}, "`w` must be a tensor"),
        ({"w": torch.ones(4).double()}, r"`w` must have the shape \(N\)"),
    ],
)
def test_a_call_that_autograd_could_not_follow_is_refused(options, message):
    x, w = leaves(2)
    with pytest.raises(ArgumentError, match=f"^scaled_exp: {message}"):
        scaled_exp(**{"x": x, "w": w, **options})


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (None, "must be a function, but is None"),
        (lambda x, dy: None, "must start with a parameter for the gradient"),
        (lambda dy, x, z: None, "takes `z`, but after the gradients of y it may take only x, w"),
    ],
)
def test_a_rule_that_does_not_fit_is_refused_at_once(rule, message):
    with pytest.raises(ArgumentError, match=message):
        without_rule.backward(rule)


def test_a_rule_must_return_a_gradient_for_each_input():
    kernel = scaled_exp_kernel().on("numpy")
    kernel.backward(lambda dy: dy)
    with pytest.raises(ArgumentError, match="for each of x, w, but returned 1"):
        kernel(*leaves(2)).sum().backward()


@pytest.mark.parametrize("kernel", [scaled_exp, without_rule])
def test_a_dual_tensor_is_refused_even_after_calls_just_like_it(kernel):
    x = torch.ones(5, dtype=torch.float64)
    for _ in range(3):
        kernel(x, x)
    with forward_ad.dual_level():
        for _ in range(3):
            kernel(x, x)
        with pytest.raises(ArgumentError, match="`x` is a dual tensor"):
            kernel(forward_ad.make_dual(x, x), x)


@pytest.mark.parametrize(
    "transform", [lambda f, x: torch.func.jvp(f, (x,), (x,)), lambda f, x: torch.vmap(f)(x[None])]
)
def test_function_transforms_are_refused_even_after_calls_just_like_them(transform):
    x = torch.ones(5, dtype=torch.float64)
    for _ in range(3):
        scaled_exp(x, x)
    with pytest.raises(ArgumentError, match="`x`"):
        transform(lambda x: scaled_exp(x, x), x)
