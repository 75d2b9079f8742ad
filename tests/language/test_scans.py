import numpy as np
import pytest
from programs.probes import NUMBERS, agree, assert_refused, program, sample

import tiledsl as tile


@tile.func
def recurrence(accumulated, following):
    """Composes `h -> a * h + b`, which does not commute."""
    (a0, b0), (a1, b1) = accumulated, following
    return a0 * a1, a1 * b0 + b1


@tile.func
def last_nonzero(accumulated, following):
    if following == 0:
        return accumulated
    return following


def states(a, b):
    h, found = np.zeros_like(a[:, 0]), []
    for step in range(a.shape[1]):
        found.append(h := a[:, step] * h + b[:, step])
    return np.stack(found, axis=1)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_a_scan_by_maximum_agrees_with_numpy(backend, dtype):
    a = sample(dtype, 5, 13)
    expected = {
        "tile.scan(tile.maximum, a, 0)": np.maximum.accumulate(a, 0),
        "tile.reduce(lambda p, q: min(p, q), a, 1, a[0, 0])": np.minimum.reduce(a, 1),
    }
    agree(backend, expected, a=a)


def test_functions_need_not_commute(backend):
    a, b = sample(tile.i32, 3, 37), sample(tile.i32, 3, 37, seed=1)
    expected = {
        "tile.scan(recurrence, (a, b), axis=1)[1]": states(a, b),
        "tile.scan(recurrence, (a, b), -1, reverse=True)[1]": states(a[:, ::-1], b[:, ::-1])[
            :, ::-1
        ],
        "tile.reduce(recurrence, (a, b), 1, (1, 0))[1]": states(a, b)[:, -1],
    }
    agree(backend, expected, scope={"recurrence": recurrence}, a=a, b=b)


def test_a_function_may_branch_and_use_scalars_from_outside(backend):
    a = np.int32([[0, 3, 0, 0, 5], [7, 0, 2, 0, 0]])
    expected = {
        "tile.scan(last_nonzero, a, 1)": np.int32([[0, 3, 3, 3, 5], [7, 7, 2, 2, 2]]),
        "tile.scan(lambda p, q: (p + q) % (D5 + 3), a, 1)": np.cumsum(a, 1, np.int32) % 8,
    }
    agree(backend, expected, scope={"last_nonzero": last_nonzero}, a=a)


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("tile.scan(lambda a, b: a > b, t, 1)", "dtype", "must give f32"),
        ("tile.scan(lambda a, b: a[0], (t, t), 1)", "shape", "must give 2 values"),
        ("tile.scan(lambda a, b: a + t, t, 1)", "shape", "single elements"),
        ("tile.scan(lambda a, b: x[0, int(a)], t, 1)", "syntax", "only do arithmetic"),
        ("tile.reduce(tile.maximum, (t, t), 1, 0)", "syntax", "as many identities"),
    ],
)
def test_bad_functions_are_refused(text, code, words):
    assert_refused(program(f"t = x[m, :]\nu = {text}"), code, words)
