"""Element types. Each is a class, so that type checkers accept it in an annotation."""

from __future__ import annotations

from enum import Enum
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike


class Kind(Enum):
    BOOL = "bool"
    SIGNED = "signed"
    UNSIGNED = "unsigned"
    FLOAT = "float"


DTYPES: dict[str, DType] = {}
"""Every dtype, by name."""


class DType(type):
    """The type of `f32`, `i8` and the rest."""

    kind: Kind
    bits: int
    numpy: np.dtype[Any]
    """What holds one element on the host."""

    def __new__(
        cls,
        name: str,
        bases: tuple[type, ...],
        body: dict[str, Any],
        kind: Kind,
        bits: int,
        host: DTypeLike,
    ) -> DType:
        dtype = super().__new__(cls, name, bases, body)
        dtype.kind, dtype.bits, dtype.numpy = kind, bits, np.dtype(host)
        DTYPES[name] = dtype
        return dtype

    @property
    def name(cls) -> str:
        return cls.__name__

    @property
    def itemsize(cls) -> int:
        return cls.numpy.itemsize

    @property
    def is_float(cls) -> bool:
        return cls.kind is Kind.FLOAT

    @property
    def is_integer(cls) -> bool:
        return cls.kind in (Kind.SIGNED, Kind.UNSIGNED)

    @property
    def is_narrow_float(cls) -> bool:
        return cls.is_float and cls.bits < 32

    def __repr__(cls) -> str:
        return cls.__name__


# fmt: off
class bool_(metaclass=DType, kind=Kind.BOOL, bits=8, host=np.bool_): ...
class i8(metaclass=DType, kind=Kind.SIGNED, bits=8, host=np.int8): ...
class i16(metaclass=DType, kind=Kind.SIGNED, bits=16, host=np.int16): ...
class i32(metaclass=DType, kind=Kind.SIGNED, bits=32, host=np.int32): ...
class i64(metaclass=DType, kind=Kind.SIGNED, bits=64, host=np.int64): ...
class u8(metaclass=DType, kind=Kind.UNSIGNED, bits=8, host=np.uint8): ...
class u16(metaclass=DType, kind=Kind.UNSIGNED, bits=16, host=np.uint16): ...
class u32(metaclass=DType, kind=Kind.UNSIGNED, bits=32, host=np.uint32): ...
class u64(metaclass=DType, kind=Kind.UNSIGNED, bits=64, host=np.uint64): ...
class f16(metaclass=DType, kind=Kind.FLOAT, bits=16, host=np.float16): ...
class bf16(metaclass=DType, kind=Kind.FLOAT, bits=16, host=ml_dtypes.bfloat16): ...
class f32(metaclass=DType, kind=Kind.FLOAT, bits=32, host=np.float32): ...
class f64(metaclass=DType, kind=Kind.FLOAT, bits=64, host=np.float64): ...
class f8e4m3(metaclass=DType, kind=Kind.FLOAT, bits=8, host=ml_dtypes.float8_e4m3fn): ...
class f8e5m2(metaclass=DType, kind=Kind.FLOAT, bits=8, host=ml_dtypes.float8_e5m2): ...
class f8e4m3fnuz(metaclass=DType, kind=Kind.FLOAT, bits=8, host=ml_dtypes.float8_e4m3fnuz): ...
class f8e5m2fnuz(metaclass=DType, kind=Kind.FLOAT, bits=8, host=ml_dtypes.float8_e5m2fnuz): ...
class f8e8m0(metaclass=DType, kind=Kind.FLOAT, bits=8, host=ml_dtypes.float8_e8m0fnu): ...

# In memory these are only ever packed into integers. A tile of them holds one code in each byte.
class i4(metaclass=DType, kind=Kind.SIGNED, bits=4, host=ml_dtypes.int4): ...
class u4(metaclass=DType, kind=Kind.UNSIGNED, bits=4, host=ml_dtypes.uint4): ...
class f4e2m1(metaclass=DType, kind=Kind.FLOAT, bits=4, host=ml_dtypes.float4_e2m1fn): ...
# No library has nf4. A record of one byte keeps its codes apart from numbers of type u8.
class nf4(metaclass=DType, kind=Kind.FLOAT, bits=4, host=[("nf4", np.uint8)]): ...
# fmt: on


def unsigned_like(dtype: DType) -> DType:
    """The unsigned integer that occupies as many bytes as `dtype`."""
    return DTYPES[f"u{8 * dtype.itemsize}"]


def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer or boolean dtype."""
    if dtype.kind is Kind.BOOL:
        return 0, 1
    if dtype.kind is Kind.SIGNED:
        return -(1 << dtype.bits - 1), (1 << dtype.bits - 1) - 1
    return 0, (1 << dtype.bits) - 1
