import functools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from programs import accepted
from programs.probes import assert_refused, define, program, refusals, translated

import tiledsl as tile
from tiledsl import FP8, MMA, In, InOut, Out, f32, i64
from tiledsl.ir import ops
from tiledsl.ir.traversal import walk

M, N = tile.dims("M N")


@tile.func
def update(array, span, function, *extra, scale=1):
    array[span] = function(array[span], *extra) * scale + N


class Shift:
    def __init__(self, amount):
        self.amount = amount

    def method(self, t):
        return t + self.amount


def test_helpers_take_arrays_spans_and_functions(backend):
    @tile.kernel
    def run(x: InOut[f32, N], function=functools.partial(lambda a, t: a * t, 3)):  # noqa: B008
        for n in tile.grid(tile.blocks(N)):
            update(x, n, function)
            update(x, n, tile.maximum, 6, scale=2)
            update(x, n, Shift(100).method)

    x = np.float32([0, 5])
    backend(run)(x)
    assert_array_equal(x, [116, 138])


def test_math_takes_dims_and_floats_in_double_precision(backend):
    @tile.kernel
    def constants(y: Out[tile.f64, N], s: float):
        for _ in tile.grid(1):
            y[:] = 1 / math.sqrt(N) + s * 1e-12 + float(math.floor(N / 2)) + math.log(2)

    assert_allclose(
        backend(constants)(np.empty(3), 0.5), 3**-0.5 + 0.5e-12 + 1 + math.log(2), 1e-15
    )


def test_an_error_in_a_helper_has_the_chain_of_calls():
    @tile.func
    def inner(t):
        return t & 1

    @tile.func
    def outer(t):
        return inner(t) + 1

    (found,) = refusals(
        define("x: In[f32, N]", "for i in tile.grid(N):\n    t = outer(x[i]) + 1", scope=locals())
    )
    assert [place.function for place in found.position.chain()] == ["inner", "outer", "probe"]
    assert "return t & 1\n      |                ^^^^^" in str(found)


def test_an_operation_that_is_written_in_the_language_is_placed_at_its_call():
    kernel = translated(program("y[m, :] = tile.sort(x[m, :])"))
    assert {(op.at.function, op.at.line) for op in walk(kernel.body) if op.at} == {
        ("probe", 3),
        ("probe", 4),
    }


def test_requirements_are_inherited_unless_a_branch_grants_them():
    @tile.func(requires=[MMA])
    def product(t):
        return t @ t.T

    body = "for _ in tile.grid(1):\n    product(x[:, :])\n    x[:, :] @ x[:, :].T"
    kernel = translated(define("x: In[f16, M, N]", body, scope=locals()))
    assert [(text, at.function) for text, at in kernel.requires] == [("MMA", "product")]
    assert [op.requires for op in walk(kernel.body) if isinstance(op, ops.Dot)] == [("MMA",), ()]

    for target, requires in (("sm_90", (str(FP8),)), ("sm_80", ())):
        kernel = translated(accepted.fp8_linear, target)
        assert kernel.requires == ()
        assert [op.requires for op in walk(kernel.body) if isinstance(op, ops.Dot)] == [requires]


def test_the_target_is_known_at_compile_time():
    text = "t = tile.zeros((tile.target.warp_size, tile.target.matmul(bf16).shape[2]))"
    (zeros,) = translated(program(text)).body.ops[0].body.ops
    assert [extent.constant for extent in zeros.result.shape] == [32, 16]
    assert not hasattr(tile.target, "warp_size") and not hasattr(tile.target, "__wrapped__")
    assert_refused(program("t = tile.target.warps"), "syntax", "warp_size")
    assert_refused(program("t = tile.target.has('WGMMMA')"), "capability", "WGMMMA")


@tile.func(where=[N % 2 == 0, "0 <= place < N"])
def element(x, place):
    return x[place]


def test_a_helpers_conditions_are_tested_at_each_call_or_else_proved(backend):
    @tile.kernel
    def pick(x: In[i64, N], y: Out[i64, N], first: int):
        for i in tile.grid(N):
            y[i] = element(x, first) + element(x, N - 1 - i)

    kernel = translated(pick)
    assert list(map(str, kernel.where)) == ["(N % 2) == 0", "0 <= first and first < N"]
    assert sum(isinstance(op, ops.Require) for op in walk(kernel.body)) == 1
    assert_array_equal(backend(pick)(np.int64([10, 20]), first=1), [40, 30])
    for x, first in ((np.arange(3), 0), (np.arange(2), 2)):
        with pytest.raises(tile.TileError, match="N"):
            backend(pick)(x, first=first)


def recursive(n):
    return 0 if n == 0 else recursive(n - 1)


def sometimes(n):
    if n > 1:
        return n


def test_recursion_works_only_to_a_depth_known_at_compile_time():
    def halves(t, depth):
        return t if depth == 0 else halves(t[::2] + t[1::2], depth - 1)

    scope = {"halves": halves, "recursive": recursive}
    body = "for _ in tile.grid(1):\n    y[:] = halves(x[:], 3)"
    assert translated(define("x: In[f32, 16], y: Out[f32, 2]", body, scope=scope)).body.ops
    assert_refused(
        define("x: In[f32, N]", "t = recursive(N)", scope=scope), "syntax", "write a loop"
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("sometimes(N)", "without returning"),
        ("update(x)", "missing a required argument"),
        ("np.exp(N)", "write tile.exp"),
        ("np.clip(N, 0, 1)", "write tile.clip"),
        ("accepted.add(x, x)", "@tile.func"),
        ("N()", "cannot be called"),
        ("tile.clamp(N, 0, 1)", "did you mean tile.clip"),
        ("math.sqrt(-1)", "math domain error"),
        ("missing(1)", "`missing` is not defined"),
    ],
)
def test_bad_calls_are_refused(text, words):
    assert_refused(define("x: In[f32, N]", f"t = {text}", scope=globals()), "syntax", words)


def test_print_shows_text_scalars_and_tiles(backend, capsys):
    @tile.kernel
    def show(x: In[i64, N]):
        for n in tile.grid(tile.blocks(N, size=4)):
            print("span", n, f"of {N}: {x[n]} at {1.5:.2f}", x.shape, x[n.start])

    backend(show)(np.int64([4, 5]))
    assert capsys.readouterr().out == "span 0:2 of 2: [4 5] at 1.50 (2,) 4\n"


def test_assert_tests_every_element(backend):
    kernel = backend(program('assert x[m, :] >= 0, "negative"', "x: In[f32, M, N]"))
    kernel(np.float32([[0, 1]]))
    with pytest.raises(
        tile.ExecutionError, match=r"an assertion failed: negative\n.*:4:16 in probe"
    ):
        kernel(np.float32([[0, -1]]))


def test_a_constant_assertion_fails_at_compile_time():
    assert_refused(program("assert x.dtype == f16, 'halves only'"), "syntax", "halves only")


def test_pythons_any_all_and_prod_take_run_time_scalars(backend):
    body = """
    for i in tile.grid(N):
        near = [tile.load(x, (i + d,)) > 0 for d in (-1, 0, 1)]
        y[i] = any(near) + 2 * all(near) + math.prod((N, 10))
    """
    kernel = define("x: In[i32, N], y: Out[i64, N]", body, scope={"math": math})
    assert backend(kernel)(np.int32([1, 1, 1, 0, 0])).tolist() == [51, 53, 51, 51, 50]
