import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from programs import accepted
from programs.probes import define, sample
from translating import translate_defaults

import tiledsl as tile
from tiledsl import f32, frontend
from tiledsl.capability import load_target
from tiledsl.frontend import Binding
from tiledsl.ir import ops
from tiledsl.ir.printer import to_text
from tiledsl.ir.traversal import walk
from tiledsl.ir.verifier import verify

KERNELS = [kernel for kernel in vars(accepted).values() if isinstance(kernel, tile.Kernel)]


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.__name__)
def test_every_accepted_kernel_gives_valid_ir_with_positions(kernel):
    for binding in kernel.definition.default_bindings():
        ir, again = (
            frontend.translate(kernel.definition, binding, load_target("sm_90")) for _ in "12"
        )
        verify(ir)
        assert to_text(ir) == to_text(again)
        assert all(op.at.file == accepted.__file__ for op in ir.body.ops[-1].body.ops)


def test_the_ir_of_a_small_kernel():
    assert to_text(translate_defaults(accepted.add, T=f32)).splitlines() == [
        "kernel add(x: In[f32, X], y: In[f32, X], z: Out[f32, X])",
        "  dims X",
        "  block i: i.size, a multiple of 1",
        "  grid ((i.number, i.start, i.length) in blocks(0, X, i.size))",
        "    %0: f32 = constant 0.0",
        "    %1: f32[i.length] = load x[$0 + i.start?] over [i.length], %0",
        "    %2: f32 = constant 0.0",
        "    %3: f32[i.length] = load y[$0 + i.start?] over [i.length], %2",
        "    %4: f32[i.length] = add %1, %3",
        "    store z[$0 + i.start?] over [i.length], %4",
    ]


def test_leading_axes_that_do_not_collapse_are_one_axis_in_row_major_order(backend):
    body = "for i in tile.grid(tile.blocks(X)):\n    y[i, :] = x[i, :] + x[X - 1 - i.index, :] * 2"
    x = sample(tile.i32, 4, 5, 6, 3).transpose(2, 0, 1, 3)[::2, :, ::2]
    y = np.zeros((3, 4, 3, 3), np.int32).transpose(2, 1, 0, 3)
    kernel = backend(define("x: In[i32, X, N], y: Out[i32, X, N]", body))
    kernel(x, y)
    assert_array_equal(y, x + x[::-1, ::-1, ::-1] * 2)
    assert_array_equal(kernel(np.int32([1, 2])), [3, 6])


SCALED = """
factor = s * 2 if s > 0 else 1.0
for _ in range(2):
    for n in tile.grid(tile.blocks(N)):
        y[n] *= factor
"""


def test_a_scalar_in_an_array_is_read_by_the_programs(backend):
    kernel, y = define("y: InOut[f32, N], s: float", SCALED), np.float32([1, 2])
    ir = frontend.translate(kernel.definition, Binding(indirect=frozenset("s")), None)
    verify(ir)
    (loop,) = ir.body.ops[-1:]
    assert not ir.scalars and not any(isinstance(op, ops.Load | ops.If) for op in ir.body.ops)
    assert {op.access.array.name for op in walk(loop.body) if isinstance(op, ops.Load)} == {
        "s",
        "y",
    }
    backend(kernel)(y, np.array(1.5, np.float32))
    assert_array_equal(y, [9, 18])


def test_the_host_cannot_branch_on_a_scalar_in_a_device_array():
    kernel = define("y: Out[f32, N], s: float", "if s > 0:\n    for i in tile.grid(N): y[i] = 0")
    with pytest.raises(tile.KernelError, match="move it into the grid loop"):
        frontend.translate(kernel.definition, Binding(indirect=frozenset("s")), None)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def test_the_reference_mode_agrees_with_numpy_on_the_accepted_kernels():
    def run(kernel, *args, **kwargs):
        return kernel.on("numpy")(*args, **kwargs)

    def close(actual, expected):
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)

    x, w, bias = sample(f32, 37, 20), sample(f32, 3, 19, 20, seed=1), sample(f32, 19)
    close(
        run(accepted.linear, x, w[0], bias=bias, activation=tile.tanh), np.tanh(x @ w[0].T + bias)
    )
    close(run(accepted.softmax, x), softmax(x))
    close(run(accepted.total, w), w.sum())
    close(run(accepted.route, x), np.argsort(-x)[:, :2])
    close(run(accepted.swiglu, x), x[:, :10] / (1 + np.exp(-x[:, :10])) * x[:, 10:])
    close(run(accepted.blur, bias), np.convolve(bias, np.ones(3) / 3, "same"))
    offsets = np.int32([0, 20, 20, 37])
    close(
        run(accepted.grouped_linear, x, w, offsets), np.vstack([x[:20] @ w[0].T, x[20:] @ w[2].T])
    )

    q, k, v = (sample(f32, 1, heads, 35, 8, seed=i) for i, heads in enumerate((4, 2, 2)))
    scores = np.where(np.tri(35), q @ k.repeat(2, 1).swapaxes(2, 3) * 0.3, -np.inf)
    close(run(accepted.attention, q, k, v, scale=0.3), softmax(scores) @ v.repeat(2, 1))

    ids, table, expected = np.arange(37, dtype=np.int32) % 5, *np.zeros((2, 5, 20), np.float32)
    run(accepted.embedding_backward, ids, x, table)
    np.add.at(expected, ids, x)
    close(table, expected)

    column = x[:, 0].copy()
    run(accepted.segment_cumsum, offsets, column)
    close(column, np.hstack([x[:20, 0].cumsum(), x[20:, 0].cumsum()]))
