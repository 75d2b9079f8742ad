import sys

import numpy as np
import pytest
from programs import accepted, rejected
from programs.probes import define, program

import tiledsl as tile
from tiledsl import In, Out, f32, i64
from tiledsl.ir.builder import Builder

N = tile.dims("N")


def test_the_function_itself_runs_and_no_ir_is_made(monkeypatch):
    seen = []

    @tile.kernel
    def watched(x: In[f32, N], y: Out[f32, N]):
        for n in tile.grid(tile.blocks(N)):
            t = tile.sort(x[n])
            seen.append((sys._getframe().f_code.co_name, np.asarray(t).tolist(), repr(N)))
            y[n] = t

    monkeypatch.delattr(Builder, "add")
    watched.on("numpy")(np.float32([2, 1]))
    assert seen == [("watched", [1, 2], "2")]


def test_block_sizes_are_small_or_as_pinned():
    @tile.kernel
    def starts(y: Out[i64, 2, N]):
        for m, _ in tile.grid(tile.blocks(N), 1):
            y[0, m] = m.start
            for k in reversed(tile.blocks(N)):
                y[1, k] = k.start

    places, y = np.arange(40), np.empty((2, 40), np.int64)
    assert (starts.on("numpy")(y) == places // 16 * 16).all()
    assert (starts.on("numpy").schedule(m=7, k=30)(y) == [places // 7 * 7, places // 30 * 30]).all()


def test_leaving_an_array_is_an_error_at_its_position():
    with pytest.raises(tile.KernelError) as raised:
        rejected.shorter_operand.on("numpy")(np.zeros(5, np.float32), np.zeros(3, np.float32))
    (found,) = raised.value.diagnostics
    assert (found.code, found.message) == ("bounds", "y[3] is outside its shape, (3,)")
    assert (found.position.function, found.position.column, found.position.width) == (
        "shorter_operand",
        23,
        4,
    )


@pytest.mark.parametrize(
    "text", ["y[m, -1] = 0", "y[m, 0] = x[m.index + 1, 0]", "y[m, 0] = x[m, :][:, N]"]
)
def test_an_index_that_owes_nothing_to_contents_must_be_in_range(text):
    with pytest.raises(tile.KernelError, match=r"error\[bounds\]"):
        program(text).on("numpy")(*np.zeros((2, 2, 3), np.float32))


LED_BY_CONTENTS = [
    "y[m, 0] = x[m, x[0, 0].astype(i32)]",
    "for i in range(x[0, 0].astype(i32) + 1):\n    y[m, 0] = x[m, i]",
    "for n in tile.blocks(3, int(x[0, 0])):\n    y[m, 0] = tile.sum(x[m, n], axis=1)",
    "if x[0, 0] > 0:\n    y[m, 0] = x[m, N]",
]


@pytest.mark.parametrize("text", LED_BY_CONTENTS)
def test_an_index_that_contents_led_astray_is_guarded_or_reported_if_checked(text, monkeypatch):
    kernel, (x, y) = program(text).on("numpy"), np.full((2, 2, 3), 5, np.float32)
    kernel(x, y)
    assert y[:, 0].tolist() == [0, 0]
    monkeypatch.setenv("TILEDSL_CHECKED", "1")
    with pytest.raises(tile.ExecutionError, match="out of range on axis 1 of `x`"):
        kernel(x, y)


def test_contents_excuse_only_the_program_that_they_steered():
    body = "for i in tile.grid(N):\n    if i == 0 and x[0] > 0:\n        continue\n    x[i + 1] = 0"
    with pytest.raises(tile.KernelError, match=r"x\[2\]"):
        define("x: InOut[f32, N]", body).on("numpy")(np.ones(2, np.float32))


def test_padding_is_not_reported(monkeypatch):
    monkeypatch.setenv("TILEDSL_CHECKED", "1")
    keys, cache = np.ones((2, 3), np.float32), np.zeros((2, 3), np.float32)
    accepted.write_cache.on("numpy")(np.int32([-1, 1]), keys, cache)
    assert cache.sum(axis=1).tolist() == [0, 3]
    with pytest.raises(tile.ExecutionError, match="index 2"):
        accepted.write_cache.on("numpy")(np.int32([-1, 2]), keys, cache)


def test_the_type_rules_hold_here_too():
    with pytest.raises(tile.KernelError, match="f16 and bf16 do not mix"):
        rejected.mixed_halves.on("numpy")(np.zeros(2, np.float16), np.zeros(2, tile.bf16.numpy))
