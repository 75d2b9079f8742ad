import numpy as np
import pytest
from programs import accepted

import tiledsl as tile
from tiledsl import In, InOut, Out, f32, i64
from tiledsl.errors import ExecutionError

(N,) = tile.dims("N")


@pytest.mark.parametrize("size", [0, 1, 9000])
def test_a_grid_sees_what_the_one_before_left_in_scratch(backend, size):
    assert backend(accepted.total)(np.ones(size, np.float32)) == size


@tile.kernel
def rounds(x: InOut[f32, N], count: int, gain: float):
    weight = 1.0
    for round in range(count):
        if round == 3:
            continue
        if weight > 100:
            break
        weight = weight * gain
        fresh = tile.scratch((N,), f32)
        for n in tile.grid(tile.blocks(N)):
            fresh[n] += tile.full((n,), weight, f32)
        for n in tile.grid(tile.blocks(N)):
            x[n] += fresh[n] + round


@pytest.mark.parametrize(
    ("count", "gain", "expected"), [(0, 2.0, 0), (2, 2.0, 7), (5, 2.0, 37), (9, 11.0, 133)]
)
def test_loops_and_branches_stand_between_grids(backend, count, gain, expected):
    for _ in range(2):
        backend(rounds)(x := np.zeros(5, np.float32), count, gain)
        assert x.tolist() == [expected] * 5


def test_a_while_loop_stands_between_grids(backend):
    @tile.kernel
    def doublings(x: InOut[f32, N]):
        reach = 1
        while reach < N:
            for n in tile.grid(tile.blocks(N)):
                x[n] += reach
            reach *= 2

    backend(doublings)(x := np.zeros(5, np.float32))
    assert x.tolist() == [1 + 2 + 4] * 5


def test_integers_wrap_between_grids_as_they_do_inside(backend):
    @tile.kernel
    def square(y: Out[i64, ()], a: int):
        b = a * a // 3
        if b < 0:
            b = b - 1
        for _ in tile.grid(1):
            y[()] = b

    a = 3037000500
    assert backend(square)(a=a) == (a * a - 2**64) // 3 - 1


def test_a_grid_may_be_empty_or_depend_on_an_argument(backend):
    @tile.kernel
    def from_two(x: InOut[f32, N], stop: int):
        for n in tile.grid(tile.blocks(2, min(stop, N))):
            x[n] += 1

    for stop, expected in [(4, [0, 0, 1, 1, 0]), (-5, [0] * 5), (99, [0, 0, 1, 1, 1])]:
        backend(from_two)(x := np.zeros(5, np.float32), stop)
        assert x.tolist() == expected


def test_an_assert_between_grids_fails_before_anything_is_written(compiled, capsys):
    @tile.kernel
    def careful(x: In[f32, N], y: Out[f32, N], limit: int):
        print("size", N)
        for n in tile.grid(tile.blocks(N)):
            y[n] = x[n]
        assert limit > N, "too long"

    y = np.zeros(3, np.float32)
    with pytest.raises(ExecutionError, match="too long"):
        compiled(careful)(y + 1, y, 3)
    assert not y.any()
    for _ in range(2):
        assert compiled(careful)(y + 1, limit=4).all()
    assert capsys.readouterr().out == "size 3\n" * 2
