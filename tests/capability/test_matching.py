import numpy as np
import pytest
from translating import translate_defaults

import tiledsl as tile
from tiledsl import (
    FP8,
    MFMA,
    MMA,
    REPRODUCIBLE,
    SPARSE_2_4,
    TENSOR_CORES,
    TMA,
    WGMMA,
    In,
    Out,
    Sparse24,
    bf16,
    f8e4m3,
    f16,
    f32,
    f64,
    i8,
    i32,
)
from tiledsl.capability import load_target, match, matrix_unit, weakest_requirement
from tiledsl.ir import ops, traversal


def product(dtype, requires=(), sparse=False, **options):
    left = Sparse24[dtype] if sparse else dtype
    result = {i8: i32, f64: f64}.get(dtype, f32)

    @tile.kernel(requires=list(requires))
    def multiply(a: In[left, 64, 64], b: In[dtype, 64, 64], c: Out[result, 64, 64]):
        for _ in tile.grid(1):
            c[:, :] = tile.dot(a[:, :], b[:, :], **options)

    return multiply


def findings(kernel, name):
    target = load_target(name)
    return match(translate_defaults(kernel, target), target)


def unit_of(kernel, name):
    target = load_target(name)
    body = translate_defaults(kernel, target).body
    (dot,) = (op for op in traversal.walk(body) if isinstance(op, ops.Dot))
    return matrix_unit(dot, target)


@pytest.mark.parametrize(
    ("kernel", "target", "instruction"),
    [
        (product(bf16), "sm_90", "wgmma.mma_async.sync.aligned.m64nNk16"),
        (product(bf16, [MMA]), "sm_90", "mma.sync.aligned.m16n8k16"),
        (product(bf16, ["Ampere", TMA]), "sm_90", "wgmma.mma_async.sync.aligned.m64nNk16"),
        (product(f16, [WGMMA | MFMA]), "gfx942", "v_mfma_f32_32x32x8_f16"),
        (product(f16, sparse=True), "sm_80", "mma.sp.sync.aligned.m16n8k32"),
        (product(f16, sparse=True), "sm_75", "mma.sync.aligned.m16n8k8"),
        (product(f32, precision="tf32"), "sm_80", "mma.sync.aligned.m16n8k8"),
        (product(f32, [TENSOR_CORES]), "gfx942", "v_mfma_f32_32x32x2_f32"),
        (product(f8e4m3, [WGMMA & FP8]), "sm_90", "wgmma.mma_async.sync.aligned.m64nNk32"),
        (product(i8, [REPRODUCIBLE]), "sm_80", "mma.sync.aligned.m16n8k32"),
    ],
)
def test_a_dot_gets_the_fastest_unit_that_it_may_use(kernel, target, instruction):
    assert unit_of(kernel, target).instruction == instruction
    assert findings(kernel, target) == []


def test_a_requirement_narrows_the_widths_of_the_unit():
    kernel = product(f16, ["MatMul(64, n, _, _, _, _, _) where n % 64 == 0"])
    assert unit_of(kernel, "sm_90").ns == (64, 128, 192, 256)


@pytest.mark.parametrize(
    ("kernel", "target", "notes"),
    [
        (product(f32), "sm_90", 1),
        (product(f32, [WGMMA | TMA]), "sm_90", 1),
        (product(bf16), "sm_75", 1),
        (product(bf16), "x86-64-v3", 0),
        (product(bf16, [REPRODUCIBLE]), "sm_90", 0),
    ],
)
def test_an_unbound_dot_falls_back_with_a_note_where_that_is_a_surprise(kernel, target, notes):
    assert unit_of(kernel, target) is None
    assert [each.severity for each in findings(kernel, target)] == ["note"] * notes


@pytest.mark.parametrize(
    ("kernel", "target", "code", "words"),
    [
        (product(bf16, [WGMMA]), "sm_80", "capability", "the targets that have it are sm_90"),
        (product(bf16, [WGMMA & MFMA]), "sm_90", "capability", "no shipped target has it"),
        (product(f32, [TENSOR_CORES]), "sm_80", "capability", 'precision="tf32"'),
        (product(bf16, [TENSOR_CORES]), "sm_75", "capability", "it takes f16, i8, u8"),
        (product(bf16, [WGMMA, FP8]), "sm_90", "capability", "must use WGMMA and FP8"),
        (product(bf16, [WGMMA, MMA]), "sm_90", "capability", "no one instruction"),
        (product(bf16, [WGMMA, REPRODUCIBLE]), "sm_90", "capability", "rules out matrix units"),
        (product(bf16, [SPARSE_2_4]), "sm_80", "sparsity", "first operand is dense"),
    ],
)
def test_requires_binds_the_target_and_the_dot(kernel, target, code, words):
    (error,) = findings(kernel, target)
    assert (error.severity, error.code, error.target) == ("error", code, target)
    assert words in str(error)


def test_a_missing_capability_points_at_requires_and_a_slow_dot_at_itself():
    kernel = product(f32, [WGMMA])
    assert "requires=" in findings(kernel, "sm_80")[0].position.excerpt()[0]
    assert "tile.dot" in findings(kernel, "sm_90")[0].position.excerpt()[0]


@tile.func(requires=[FP8])
def native(a, b):
    return a @ b


@tile.kernel
def calls_helper(a: In[f8e4m3, 64, 64], b: In[bf16, 64, 64], c: Out[f32, 64, 64]):
    for _ in tile.grid(1):
        c[:, :] = native(a[:, :], a[:, :]) + b[:, :] @ b[:, :]


@tile.kernel
def branches(a: In[f8e4m3, 64, 64], c: Out[f32, 64, 64]):
    for _ in tile.grid(1):
        if tile.target.has(FP8):
            c[:, :] = native(a[:, :], a[:, :])
        else:
            c[:, :] = a[:, :].astype(bf16) @ a[:, :].astype(bf16)


def test_a_helper_s_requirement_is_inherited_but_binds_only_its_own_dots():
    assert findings(calls_helper, "sm_90") == []
    (error,) = findings(calls_helper, "sm_86")
    assert error.message == (
        "sm_86 lacks FP8; the targets that have it are "
        "sm_89, sm_90, sm_100, sm_120, gfx950, gfx1201"
    )


@pytest.mark.parametrize("target", ["sm_86", "sm_90"])
def test_a_branch_on_has_grants_the_capability(target):
    assert findings(branches, target) == []


def test_a_chip_without_fp8_still_stores_and_widens_it():
    @tile.kernel
    def convert(x: In[f32, 64], narrow: Out[f8e4m3, 64], wide: Out[f32, 64]):
        for _ in tile.grid(1):
            narrow[:] = x[:]
            wide[:] = x[:].astype(f8e4m3).astype(f32)

    x = np.linspace(-400, 400, 64, dtype=np.float32)
    narrow, wide = convert.on("sm_86", simulate=True)(x)
    np.testing.assert_array_equal(narrow, x.astype(f8e4m3.numpy))
    np.testing.assert_array_equal(wide, narrow.astype(np.float32))


@pytest.mark.parametrize("target", ["tpu_v5p", "trainium"])
def test_a_table_without_a_backend_tells_whether_the_types_fit(target):
    (note,) = findings(product(bf16, [TENSOR_CORES]), target)
    assert (note.severity, "cannot compile" in note.message) == ("note", True)
    errors = [each.message for each in findings(product(f64), target) if each.severity == "error"]
    assert errors == [f"{target} has no f64, the dtype of {name}" for name in "abc"]


@pytest.mark.parametrize(
    ("kernel", "weakest"),
    [
        (product(bf16), ""),
        (product(bf16, ["ASYNC_COPY", TMA, "tma"]), "TMA"),
        (product(bf16, [TENSOR_CORES]), "MatMul(_, _, _, bf16, bf16, f32, dense)"),
        (product(f16, [WGMMA | MFMA]), "(WGMMA | MFMA) & MatMul(_, _, _, f16, f16, f32, dense)"),
        (product(f16, [SPARSE_2_4], True), "SPARSE_2_4 & MatMul(_, _, _, f16, f16, f32, _)"),
        (calls_helper, "MatMul(_, _, _, f8e4m3, f8e4m3, f32, dense)"),
    ],
)
def test_the_weakest_requirement_keeps_only_what_nothing_else_entails(kernel, weakest):
    assert weakest_requirement(translate_defaults(kernel, load_target("sm_90"))) == weakest
