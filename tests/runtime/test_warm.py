import gc
import sys
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from programs import accepted

import tiledsl as tile
from tiledsl import Const, In, InOut, Out, f32
from tiledsl.errors import ArgumentError
from tiledsl.runtime import kernel as kernel_module
from tiledsl.runtime import warm
from tiledsl.runtime.kernel import kernel_of

(N,) = tile.dims("N")


@pytest.fixture
def binds(monkeypatch):
    """Has an entry for each call that was not replayed."""
    warm.load_native()
    calls, bind = [], kernel_module.bind
    monkeypatch.setattr(kernel_module, "bind", lambda *a: (calls.append(None), bind(*a))[1])
    return calls


@pytest.fixture
def add():
    return kernel_of(accepted.add.definition)


def ramp(size=8):
    return np.arange(size, dtype=np.float32)


def affine(x: In[f32, N], y: Out[f32, N], a: float = 1.0, b: int = 0, *, c: Const[int] = 0):
    for n in tile.grid(tile.blocks(N)):
        y[n] = x[n] * a + b + c


def test_other_arrays_of_the_same_kind_are_replayed(add, binds):
    for number in range(5):
        x, z = ramp() + number, ramp()
        assert add(x, ramp(), z) is z
        assert add(y=x, z=(w := ramp()), x=z) is w
        assert add(w, w).tolist() == (6 * ramp() + 4 * number).tolist()
    assert len(binds) == 3


def test_scalars_that_only_pass_through_may_change(binds):
    kernel = tile.kernel(affine)
    for a, b in [(2.0, 1), (3.5, -4), (0.25, 2**20)]:
        np.testing.assert_array_equal(kernel(ramp(), a=a, b=b), ramp() * a + b)
    assert len(binds) == 1


def test_each_constant_has_a_replay_of_its_own(binds):
    kernel = tile.kernel(affine)
    for c, a in [(1, 2), (2, 2), (3, 3), (1, 4), (2, 5), (3, 3)]:
        np.testing.assert_array_equal(kernel(ramp(), a=a, c=c), ramp() * a + c)
    assert len(binds) == 3


def test_scalars_that_are_converted_or_tested_may_change_too(binds):
    @tile.kernel(where=["0 <= at < N"])
    def put(x: InOut[f32, N], at: int, value: tile.f16, count: tile.u8):
        for _ in tile.grid(1):
            x[at] = value.astype(f32) * count

    x = np.zeros(4, np.float32)
    for at in range(4):
        put(x, at, at + 0.1, at + 1)
    assert x.tolist() == [float(np.float16(at + 0.1)) * (at + 1) for at in range(4)]
    assert len(binds) == 1
    for at, count, message in [(4, 1, "it needs 0 <= at < N"), (0, 256, "from 0 to 255")]:
        with pytest.raises(ArgumentError, match=message):
            put(x, at, 1.0, count)


def test_arguments_that_only_python_can_read_are_replayed(add, binds):
    class Special(np.ndarray):
        pass

    memory = ramp(24).view(Special)
    for _ in range(2):
        add(memory[:8], memory[8:16], memory[16:])
        add(memory[8:16], memory[16:], memory[:8])
    assert (memory[0], memory[16], len(binds)) == (32, 24, 1)
    with pytest.raises(ArgumentError, match="overlaps"):
        add(memory[:8], memory[8:16], memory[12:20])
    kernel = tile.kernel(affine)
    assert [kernel(ramp(), a=np.float32(a))[1] for a in (2, 3, 2, 3)] == [2, 3, 2, 3]
    assert len(binds) == 4


def test_a_list_is_read_again_at_each_call():
    @tile.kernel
    def shift(x: InOut[f32, N], *, by):
        for n in tile.grid(tile.blocks(N)):
            x[n] += by[0]

    x, by = np.zeros(1, np.float32), [1]
    shift(x, by=by)
    by[0] = 10
    shift(x, by=by)
    assert x == 11


def test_several_grids_and_scratch_are_replayed(binds):
    total = kernel_of(accepted.total.definition)
    assert [total(np.full(9000, k, np.float32)) for k in range(3)] == [0, 9000, 18000]
    assert len(binds) == 1


def test_a_replay_skips_no_test(add):
    memory = ramp(32)
    add(memory[:8], memory[8:16], z := memory[16:24])
    with pytest.raises(ArgumentError, match="overlaps"):
        add(memory[:8], memory[8:16], memory[12:20])
    z.flags.writeable = False
    with pytest.raises(ArgumentError, match="read-only"):
        add(memory[:8], memory[8:16], z)
    with pytest.raises(ArgumentError, match="byte-swapped"):
        add(memory[:8].view(">f4"), memory[8:16], memory[16:24])


def test_a_replay_keeps_no_array_alive_and_leaks_no_reference(add):
    x, y = ramp(), ramp()
    references = [weakref.ref(x), weakref.ref(add(x, y)), weakref.ref(add(x, y))]
    counts = sys.getrefcount(y), sys.getrefcount(y.dtype)
    for _ in range(100):
        add(x, y)
    after = sys.getrefcount(y), sys.getrefcount(y.dtype)
    del x
    gc.collect()
    assert after == counts
    assert [reference() for reference in references] == [None] * 3


def test_too_many_axes_or_arguments_only_cost_time(add):
    x = ramp(2).reshape(2, *[1] * 20)
    assert [add(x + k, x).ravel().tolist() for k in range(2)] == [[0, 2], [1, 3]]
    names = [f"a{i}" for i in range(40)]
    many = tile.from_source(
        f"@tile.kernel\ndef many(y: Out[i64, ()], {', '.join(f'{n}: int' for n in names)}):\n"
        f"    for _ in tile.grid(1):\n        y[()] = {' + '.join(names)}"
    )
    assert [many(np.array(0), *[k] * 40) for k in (1, 2)] == [40, 80]


SLICES = st.builds(
    lambda start, step: slice(start, start + 4 * step, step),
    st.integers(9, 20),
    st.sampled_from([1, 2, -2]),
)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(SLICES, SLICES, SLICES)
def test_a_replay_does_what_the_reference_does(x, y, z):
    def outcome(kernel):
        memory = ramp(32)
        try:
            kernel(memory[x], memory[y], memory[z])
        except ArgumentError as error:
            return str(error)
        return memory.tolist()

    assert outcome(accepted.add) == outcome(accepted.add.on("numpy"))
