"""The dtypes that the kernels take. Whatever `T` is, they compute in `f32`."""

from typing import TypeVar

from tiledsl import bf16, f16, f32, i32, i64

T = TypeVar("T", f16, bf16, f32)
Index = TypeVar("Index", i32, i64)
