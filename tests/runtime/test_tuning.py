import json

import numpy as np
import pytest

import tiledsl as tile
from tiledsl import In, InOut, Out, f32, i64
from tiledsl.errors import TargetError, TileError
from tiledsl.runtime import tuning

(N,) = tile.dims("N")
REAL = ["cpu", pytest.param("sm_90", marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEDSL_TUNING_FILE", str(tmp_path / "tuning.json"))
    return tmp_path / "tuning.json"


def increment(x: In[f32, N], y: InOut[f32, N], z: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        value = x[n] + 1
        y[n] = value
        z[n] = value


def starts(y: Out[i64, N]):
    """Shows the schedule."""
    for n in tile.grid(tile.blocks(N)):
        y[n] = tile.full((n,), n.start, i64)


@pytest.fixture
def second_is_fastest(monkeypatch):
    timers = iter([lambda: 2, lambda: 1])
    monkeypatch.setattr(tuning._Bench, "timer", lambda *_: next(timers, lambda: 3))


@pytest.mark.parametrize("target", REAL)
def test_tuning_leaves_the_callers_arrays_alone(target):
    kernel, memory = tile.kernel(increment).on(target), np.zeros((3, 5000), np.float32)
    x, y, z = memory[:, ::-1]
    for arguments in [(x, y, z), (x, x)]:
        tuned = kernel.tune(*arguments)
        assert not memory.any()
    assert tuned(x, x).tolist() == x.tolist() == [1] * 5000


def test_the_winner_serves_later_calls_and_is_saved(file, second_is_fastest):
    kernel, y = tile.kernel(starts), np.zeros(5000, np.int64)
    before = [kernel(y).copy() for _ in range(3)][-1]
    pinned = kernel.tune(y)
    (name, winner), *others = json.loads(file.read_text())["winners"].items()
    assert (name.split()[0], "N=5000" in name, others) == ("starts", True, [])
    expected = np.arange(5000) // winner["n"] * winner["n"]
    assert not np.array_equal(before, expected)
    for each in (kernel, pinned, tile.kernel(starts)):
        np.testing.assert_array_equal(each(y), expected)
    assert kernel.schedule(n=7)(y)[8] == 7


def test_tuning_keeps_the_users_pins_and_earlier_winners(file):
    kernel = tile.kernel(starts).schedule(n=7)
    for size in (20, 30):
        kernel.tune(np.zeros(size, np.int64))
    assert list(json.loads(file.read_text())["winners"].values()) == [{"n": 7}] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<<<<<<< HEAD", "cannot read the tuning file .*tuning.json"),
        ('{"format": 2}', "has format 2; this tiledsl reads 1"),
        ('{"format": 1, "winners": {"a": {"n": "8"}}}', "winners with integer pins"),
        ('{"format": 1, "winners": {"a": {"n": null}}}', 'in "a" the pin `n` must be an integer'),
        ('{"format": 1, "winners": {"a": {"n": -8}}}', 'in "a" the pin `n` cannot be negative'),
        ('{"format": 1, "winners": {"a": [8]}}', r'in "a" there is \[8\]'),
        ('{"format": "1", "winners": {}}', 'an integer "format"'),
    ],
)
def test_a_file_that_cannot_be_read_is_named_and_never_overwritten(file, text, message):
    file.write_text(text)
    with pytest.raises(TileError, match=message):
        tile.kernel(starts).tune(np.zeros(8, np.int64))
    assert file.read_text() == text


@pytest.mark.parametrize("text", ["", "\r\n", '\ufeff{"format": 1,\r\n\t"winners": {}}'])
def test_a_file_with_no_winners_yet_is_filled(file, text):
    file.write_text(text, encoding="utf-8")
    tile.kernel(starts).schedule(n=7).tune(np.zeros(8, np.int64))
    assert list(json.loads(file.read_text())["winners"].values()) == [{"n": 7}]


def test_a_winner_that_cannot_be_planned_names_its_file_until_it_is_tuned_again(file):
    y = np.zeros(8, np.int64)
    tile.kernel(starts).schedule(n=7).tune(y)
    file.write_text(file.read_text().replace('"n"', '"m"'))
    kernel = tile.kernel(starts).schedule(n=7)
    with pytest.raises(tile.KernelError, match=r'(?s)`m` is not .*winner "starts .*tuning\.json'):
        kernel(y)
    kernel.tune(y)
    assert kernel(y).tolist() == [0] * 7 + [7]


def test_only_real_chips_are_tuned():
    with pytest.raises(TargetError, match="cannot be tuned"):
        tile.kernel(starts).on("sm_90", simulate=True).tune(np.zeros(8, np.int64))
