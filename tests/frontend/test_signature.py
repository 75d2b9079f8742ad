from __future__ import annotations

from typing import Optional, TypeVar

import numpy as np
import pytest
from programs import accepted
from programs.probes import assert_refused, define, refusals, translated

import tiledsl as tile
from tiledsl import Const, In, Out, bf16, f16, f32
from tiledsl.frontend import Binding
from tiledsl.frontend.signature import ConstantParameter, ScalarParameter

SCOPE = {"T": TypeVar("T", f16, bf16), "Free": TypeVar("Free"), "Optional": Optional}


def test_annotations_are_resolved_in_the_defining_frame_at_decoration(backend):
    def make(dtype, width):
        rows = tile.dims("R")

        @tile.kernel(where=[rows >= 1])
        def first(x: In[dtype, rows, width], y: Out[dtype, width]):
            for _ in tile.grid(1):
                y[:] = x[rows - 1, :]

        width = dtype = None
        return first

    assert backend(make(f16, 2))(np.float16([[1, 2], [3, 4]])).tolist() == [3, 4]


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (": int", ScalarParameter("p", tile.i64, True)),
        (": float | None = None", ScalarParameter("p", tile.f64, True, True, None)),
        (": f32 = 2", ScalarParameter("p", f32, False, False, 2)),
        (": bool", ConstantParameter("p")),
        (": Const[int] = 3", ConstantParameter("p", None, 3)),
        ("='relu'", ConstantParameter("p", None, "relu")),
    ],
)
def test_scalars_are_told_from_constants(annotation, expected):
    assert define(f"p{annotation}", "pass").definition.signature.parameters == (expected,)


@pytest.mark.parametrize(
    "annotation", ["In[f32, N] | None", "None | In[f32, N]", "Optional[In[f32, N]]"]
)
def test_an_array_may_be_optional(annotation):
    (array,) = define(f"x: {annotation}", "pass", scope=SCOPE).definition.signature.arrays
    assert array.optional


def test_dims_come_in_an_order_that_solves_them():
    signature = define(
        "x: In[f32, M * N + K, 2 * N], y: In[f32, K + 1]", "pass"
    ).definition.signature
    assert list(map(str, signature.dims)) == ["N", "K", "M"]


def test_a_constant_named_like_a_dim_or_a_type_variable_fixes_it(backend):
    T, W = TypeVar("T", f16, bf16), tile.dims("W")

    @tile.kernel
    def ramp(y: Out[T, W], *, W: Const[int], T=f16):
        for _ in tile.grid(1):
            y[:] = tile.stack([i * 2 for i in range(W)]).astype(T)

    assert backend(ramp)(W=3).tolist() == [0, 2, 4]
    assert backend(ramp)(np.empty(2, bf16.numpy), T=bf16).tolist() == [0, 2]


def test_a_type_variable_is_its_dtype_in_the_body_and_in_helpers(backend):
    T = TypeVar("T", f16, f32)

    @tile.func
    def width():
        return 16 if f16 == T else 32

    @tile.kernel
    def fill(y: Out[T, 2]):
        for _ in tile.grid(1):
            y[:] = tile.full((2,), width(), T) + (y.dtype is T)

    assert [backend(fill)(np.empty(2, t.numpy))[0] for t in (f16, f32)] == [17, 33]


def test_default_bindings_cover_each_dtype_and_optional_argument():
    bindings = accepted.linear.definition.default_bindings()
    found = {(binding.dtypes["T"], "bias" in binding.absent) for binding in bindings}
    assert found == {(dtype, absent) for dtype in (f16, bf16, f32) for absent in (True, False)}
    assert accepted.route.definition.default_bindings() == [Binding(sizes={"K": 2})]
    assert define("mode", "pass").definition.default_bindings() == []


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("y[:] = 0", []),
        ("y[:] = tile.stack([1 for _ in range(N)])", [("note", "syntax")]),
        ("y[:] = tile.stack([1 for _ in range(N)]); y[:] = 0.5", [("error", "dtype")]),
    ],
)
def test_a_constant_dim_without_a_default_causes_no_false_error(text, found):
    kernel = define("y: Out[i64, N], N: Const[int]", f"for _ in tile.grid(1): {text}")
    assert [(d.severity, d.code) for d in kernel.check("sm_90").diagnostics] == found


def test_bindings_tell_apart_constants_that_python_calls_equal():
    constants = [1, 1.0, True, 0.0, -0.0, (1,), (True,), [1]]
    assert len({Binding({"c": constant}) for constant in constants * 2}) == len(constants)


def test_where_names_dims_scalars_and_constants():
    options = "where=[M % N == 0, (N > 1) | (M < 1), '0 <= shift < N * k', 'eps > 0 and M % N < 5']"
    kernel = define("x: In[f32, M, N], shift: int, eps: float, k=2", "pass", options)
    where = kernel.definition.signature.where
    values = {"M": 0, "N": 0, "shift": 0, "eps": 0.5, "k": 2}
    assert [each.holds(values) for each in where] == [True, True, False, True]
    assert str(translated(kernel).where[2]) == "0 <= shift and shift < 2 * N"
    assert len(translated(kernel).where) == 4


def test_a_chained_comparison_of_dims_is_refused():
    with pytest.raises(tile.TileError, match="write a string"):
        define("x: In[f32, N]", "pass", "where=[1 <= N <= 4]")


@pytest.mark.parametrize(
    ("parameters", "code", "words"),
    [
        ("x: In[f32]", "syntax", "rank 0"),
        ("x: In[float, N]", "dtype", "not a dtype"),
        ("x: In[Free, N]", "dtype", "needs dtypes"),
        ("x: In[i4, N]", "dtype", ".view(i4)"),
        ("x: In[f32, -1]", "shape", "length of an axis"),
        ("x: In[f32, 2**48]", "shape", "below 2**48"),
        ("x: In[f32, 'N']", "shape", "tile.dims"),
        ("x: In[f32, N, X]", "shape", "must come first"),
        ("x: In[f32, N * N]", "shape", "cannot be found"),
        ("x: In[f32, tile.cdiv(K, 128)]", "shape", "K: Const[int]"),
        ("x: 'In[f32, Q]'", "syntax", "'Q' is not defined"),
        ("x: Out[Sorted[i32], N]", "effect", "only on In"),
        ("x: In[Unique[u32], N]", "dtype", "signed"),
        ("x: In[Sorted[f32], N]", "dtype", "integer"),
        ("x: In[Sparse24[f16], 6]", "sparsity", "4 must divide"),
        ("x: In[Quantized[f32, 32], N]", "dtype", "4 or 8 bits"),
        ("x: In[Quantized[i4, (8, 8)], N]", "shape", "fewer axes"),
        ("x: Sorted[i32]", "syntax", "In[Sorted[i32], N]"),
        ("x: In[f32, N], N: int", "syntax", "Const[int]"),
        ("*arrays", "syntax", "name each parameter"),
    ],
)
def test_a_bad_signature_is_refused_at_its_parameter(parameters, code, words):
    position = assert_refused(define(parameters, "pass", scope=SCOPE), code, words).position
    assert position.line == 2 and position.column > len("def probe(")


def test_all_faults_of_a_signature_come_at_once():
    kernel = define("x: In[f32], y: In[int, N], z: In[f32, N]", "pass", "where=[K > 1, 'N >', 3]")
    assert [found.code for found in refusals(kernel)] == [
        "syntax",
        "dtype",
        "shape",
        "syntax",
        "syntax",
    ]


def test_a_dim_of_the_body_must_be_in_the_signature():
    assert_refused(program_with_stray_dim, "shape", "the dim P is not in this kernel's signature")


N, P = tile.dims("N P")


@tile.kernel
def program_with_stray_dim(y: Out[f32, N]):
    for n in tile.grid(tile.blocks(P)):
        y[n] = 0
