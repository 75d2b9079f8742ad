"""Addresses arrays whose `*X` axes do not merge into one stride.

    load x[i, n]   ->   load x[i // X.1, i % X.1, n]

This follows the proofs: it maps elements one to one, so they hold for any strides.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tiledsl import numerics
from tiledsl.ir import ops
from tiledsl.ir.builder import Builder
from tiledsl.ir.expr import Sym
from tiledsl.ir.traversal import rewrite
from tiledsl.ir.types import Array, Value


def split_leading_axes(kernel: ops.Kernel, parts: Mapping[str, Sequence[Sym]]) -> ops.Kernel:
    """`parts` has, by the name of an array, the new dims that replace its first axis."""
    if not parts:
        return kernel

    def split(array: Array) -> Array:
        return replace(array, shape=(*parts.get(array.name, array.shape[:1]), *array.shape[1:]))

    def rule(op: ops.Op) -> list[ops.Op] | None:
        if not isinstance(op, ops.Load | ops.Store | ops.Atomic):
            return None
        if (dims := parts.get(op.access.array.name)) is None:
            return None
        access, b = op.access, Builder(op.at)
        index = (*_digits(b, access.index[0], dims), *access.index[1:])
        # The first digit is out of range exactly when the whole index is, and the others never.
        guarded = tuple(axis and axis + len(dims) - 1 for axis in access.guarded)
        access = replace(access, array=split(access.array), index=index, guarded=guarded)
        return [*b.ops, replace(op, access=access)]

    return replace(
        kernel,
        arrays=tuple(map(split, kernel.arrays)),
        dims=(*kernel.dims, *dict.fromkeys(dim for dims in parts.values() for dim in dims)),
        body=rewrite(kernel.body, rule),
    )


def _digits(b: Builder, index: ops.Subscript, dims: Sequence[Sym]) -> list[ops.Subscript]:
    if len(dims) == 1:
        return [index]
    if not isinstance(index, Value):
        return [*_digits(b, index // dims[-1], dims[:-1]), index % dims[-1]]
    size = b.index(dims[-1])
    outer, inner = (b.map(each, index, size) for each in (numerics.FLOORDIV, numerics.MOD))
    return [*_digits(b, outer, dims[:-1]), inner]
