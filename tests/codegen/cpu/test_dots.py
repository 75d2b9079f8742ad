"""Products of small whole numbers, which every order of summation gets exactly."""

import itertools
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from cpus.amx import Amx

import tiledsl as tile
from tiledsl import AMX, In, Out, bf16, f32, f64, i8, i32, i64, u8
from tiledsl.capability import load_target

B, K, M, N = tile.dims("B K M N")
RANDOM = np.random.default_rng(0)
SHAPES = [(5, 5, 1), (13, 17, 70), (33, 95, 64), (49, 64, 131), (7, 9, 0)]
THIN = [(1, 37, 70), (3, 37, 9), (37, 1, 70), (37, 4, 17)]


def product(dtype, total, requires=()):
    @tile.kernel(requires=requires)
    def matmul(a: In[dtype, M, K], b: In[dtype, K, N], c: Out[total, M, N]):
        for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
            acc = tile.zeros((m, n), total)
            for k in tile.blocks(K):
                acc = tile.dot(a[m, k], b[k, n], acc)
            c[m, n] = acc

    return matmul


def matrix(shape, dtype, order="C"):
    """Inside a larger array, whose other elements would spoil any sum."""
    spoiler = 99 if np.dtype(dtype).kind in "iu" else np.nan
    whole = np.full([size + 3 for size in shape], spoiler, dtype, order)
    inner = whole[tuple(slice(size) for size in shape)]
    inner[...] = RANDOM.integers(-4, 5, shape).astype(dtype)
    return inner


def check(kernel, dtype, shapes, orders):
    for (m, n, k), (left, right) in itertools.product(shapes, orders):
        a, b = matrix((m, k), dtype, left), matrix((k, n), dtype, right)
        np.testing.assert_array_equal(kernel(a, b), a.astype(float) @ b.astype(float))


@pytest.mark.parametrize("orders", ["CC", "CF", "FC"])
def test_any_order_of_operands_and_any_tail(orders):
    check(product(f32, f32), np.float32, SHAPES, [orders])


@pytest.mark.parametrize("orders", ["CC", "FF"])
def test_a_few_rows_or_columns(orders):
    check(product(f32, f32), np.float32, THIN, [orders])


@pytest.mark.parametrize(
    ("dtype", "total"), [(bf16, f32), (f64, f64), (i8, i32), (u8, i32), (i64, i64)]
)
def test_other_dtypes(dtype, total):
    check(product(dtype, total), dtype.numpy, SHAPES, ["CC", "CF"] if dtype.bits < 32 else ["CC"])


def test_panels_that_are_kept_from_program_to_program_are_the_right_ones():
    kernel = product(f32, f32).schedule(m=7, n=20, k=9)
    a, b = matrix((100, 40), np.float32), matrix((40, 50), np.float32)
    for _ in range(2):
        np.testing.assert_array_equal(kernel(a, b), a @ b)
        b[:] = b[::-1]


def test_panels_of_an_array_that_the_program_writes_are_packed_again():
    @tile.kernel
    def powers(a: In[f32, 8, 8], b: tile.InOut[f32, 8, 8]):
        for _ in tile.grid(1):
            for _step in range(3):
                b[:, :] = a[:, :] @ b[:, :]

    a, b = matrix((8, 8), np.float32), matrix((8, 8), np.float32)
    expected = a @ a @ a @ b
    powers(a, b)
    np.testing.assert_array_equal(b, expected)


def test_a_batch_in_one_tile():
    @tile.kernel
    def batched(a: In[f32, B, M, K], b: In[f32, B, K, N], c: Out[f32, B, M, N]):
        for i in tile.grid(tile.blocks(B)):
            c[i] = a[i] @ b[i]

    a, b = matrix((5, 7, 9), np.float32), matrix((5, 9, 11), np.float32)
    np.testing.assert_array_equal(batched(a, b), a @ b)


@pytest.fixture
def amx(monkeypatch):
    if load_target("cpu").llvm.architecture != "x86_64":
        pytest.skip("the stand-in for AMX runs x86 code")
    emulator = Amx()
    return emulator, emulator.install(monkeypatch)


@pytest.mark.parametrize(
    ("dtype", "total", "orders"),
    [(bf16, f32, ["CC", "FF"]), (i8, i32, ["CC", "CF"]), (u8, i32, ["CC"])],
)
def test_amx_is_given_what_its_manual_asks_for(amx, dtype, total, orders):
    emulator, target = amx
    check(product(dtype, total).on(target), dtype.numpy, SHAPES, orders)
    assert emulator.products
    assert (emulator.faults, emulator.registers) == ([], {})


@pytest.mark.parametrize(("left", "right"), [(i8, u8), (u8, i8)])
def test_amx_multiplies_signed_by_unsigned_bytes(amx, left, right):
    @tile.kernel(requires=[AMX])
    def mixed(a: In[left, M, K], b: In[right, K, N], c: Out[i32, M, N]):
        for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
            c[m, n] = a[m, :] @ b[:, n]

    emulator, target = amx
    a, b = matrix((33, 95), left.numpy), matrix((95, 40), right.numpy)
    np.testing.assert_array_equal(mixed.on(target)(a, b), a.astype(int) @ b.astype(int))
    assert emulator.products
    assert ("tdpbsud" if left is i8 else "tdpbusd") in mixed.compile("sapphirerapids", a, b).asm


def test_requiring_amx_uses_it_even_for_one_row(amx):
    emulator, target = amx
    check(product(bf16, f32, [AMX]).on(target), ml_dtypes.bfloat16, [(1, 1, 40)], ["CC"])
    assert emulator.products == 2


@pytest.mark.parametrize(
    ("target", "dtype", "total", "instruction"),
    [
        ("sapphirerapids", bf16, f32, "tdpbf16ps"),
        ("znver4", bf16, f32, "vdpbf16ps"),
        ("znver4", i8, i32, "vpdpwssd"),
    ],
)
def test_a_chips_own_products_are_used(target, dtype, total, instruction):
    a, kernel = np.zeros((64, 64), dtype.numpy), product(dtype, total)
    assert instruction in kernel.compile(target, a, a).asm
    # Zen 4's table has one extension that Intel's chips lack, and that no product needs.
    table, host = load_target(target), load_target("cpu")
    if table.llvm.enabled - {"sse4a"} <= host.llvm.enabled:
        check(kernel.on(replace(table, llvm=host.llvm)), dtype.numpy, SHAPES, ["CC", "CF"])
