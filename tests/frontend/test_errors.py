import re
from pathlib import Path

import pytest
from programs import rejected
from programs.probes import assert_refused, define, program, refusals


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("try: pass\nfinally: pass", "test with `if`"),
        ("raise ValueError", "assert"),
        ("import math", "top of the file"),
        ("global g", "Out argument"),
        ("del m", "leave it out"),
        ("class C: pass", "outside the kernel"),
        ("match N:\n    case 1: pass", "`elif`"),
        ("t = {1: 2}", "use a tuple"),
        ("t = {1, 2}", "use a tuple"),
        ("yield 1", "Out argument"),
        ("x.name = 1", "assign to a variable"),
        ("with m: pass", "tile.unchecked"),
        ("for i in range(N): pass\nelse: pass", "set a flag"),
        ("while N: pass\nelse: pass", "set a flag"),
        ("[].append(1)", "new tuple"),
        ("[1][0] = 2", "new tuple"),
        ("t = [i for i in range(N)]", "`for` loop"),
        ("t = max(x[m, 0])", "tile.max(t)"),
        ("t = (1.0).astype(f16)", "tile.full"),
        ("print(f'{N:3}')", "{value}"),
        ("bias = None; t = bias[m]", "`is not None`"),
        ("a, b = 1, 2, 3", "cannot be unpacked"),
        ("i = tile.program_id(0)", "tile.grid"),
        ("t = x[m, :].to(f16)", "t.astype"),
        ("t = x[m, :].astype(tile.bfloat16)", "tile.bf16"),
        ("t = tile.load(x, m, mask=True, other=0)", "where= for mask=, and fill= for other="),
        ("t = m[:, None]", "`.index`"),
        ("t = m % 2", "`.index`"),
        ("t = t + 1", "before it is given a value"),
    ],
)
def test_python_that_the_language_lacks_says_what_to_write(text, advice):
    assert assert_refused(program(text), "syntax", advice).position.line == 4


def test_a_kernel_returns_nothing():
    assert assert_refused(define("x: In[f32, N]", "return N"), "syntax", "Out").position.line == 3


def test_all_errors_come_at_once_and_none_follows_from_another():
    body = """
    t = x[m, :] & 1
    u = t + 1
    acc = 0.0
    for n in tile.blocks(N):
        acc += u
        x[m, n] = 0
    if acc > 0:
        y[m, :] = acc
    y[m, :] = tile.sum(x[m, :], axis=5)
    """
    found = [(each.code, each.position.line, each.kernel) for each in refusals(program(body))]
    assert found == [("dtype", 4, "probe"), ("effect", 9, "probe"), ("shape", 12, "probe")]


def test_an_error_in_an_unrolled_loop_is_reported_once():
    assert_refused(program("for i in (1, 2, 3):\n    x[m, 0] = i"), "effect", "declared In")


def test_a_kernel_that_unrolls_without_bound_is_refused():
    text = "for i in tuple(range(999)):\n    for j in tuple(range(999)):\n        pass"
    assert_refused(program(text), "resource", "over 50000 statements")


def test_an_expression_that_nests_too_deeply_is_refused():
    assert_refused(program("t = " + " + ".join(["N"] * 900)), "syntax", "nest too deeply")


def test_columns_count_characters():
    found = assert_refused(program("größe = 'é'; y[m, :] = größe"), "dtype", "a tile or a number")
    assert (found.position.column, found.position.width) == (22, 7)


@pytest.mark.parametrize("name", ["mixed_halves", "sums_across_programs", "writes_its_input"])
def test_the_rejected_kernels_that_need_no_proof_get_their_code_at_their_line(name):
    (found,) = refusals(getattr(rejected, name))
    line = Path(rejected.__file__).read_text().splitlines()[found.position.line - 1]
    assert re.search(r"# (\w+)$", line)[1] == found.code


@pytest.mark.parametrize(
    ("text", "code", "advice"),
    [
        ("t = tile.max(x[m, :], 0.0)", "dtype", "tile.maximum"),
        ("t = tile.min(x[m, :], y[m, :])", "dtype", "tile.minimum"),
        ("t = tile.zeros(m, N)", "dtype", "one tuple"),
        ("t = m == 0", "dtype", ".start"),
        ("t = x[m, :].astype(u8) & ~3", "dtype", "0xfc"),
        ("t = x[m, :] + [1, 2]", "dtype", "tile.stack"),
        ("for i in N: pass", "shape", "range(n)"),
        ("t = sum(x[0, :])", "shape", "tile.sum"),
        ("for i in m: pass", "syntax", "range(span.start, span.stop)"),
        ("y[0][1] = 2", "syntax", "x[i, j] = t"),
        ("t = tile.tril(x[m, :])", "syntax", "tile.where"),
        ("t = tile.associative_scan", "syntax", "tile.scan"),
    ],
)
def test_a_habit_from_elsewhere_is_answered_with_what_to_write(text, code, advice):
    assert_refused(program(text), code, advice)


@pytest.mark.parametrize("name", ["atan", "sinh", "cosh", "arccos"])
def test_a_function_that_is_lacking_is_not_taken_for_one_spelt_alike(name):
    assert assert_refused(program(f"t = tile.{name}(x[m, :])"), "syntax", name).help is None
