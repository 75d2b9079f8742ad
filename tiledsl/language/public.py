"""The operations as a user's type checker sees them: with their parameters, but giving anything.

It would take `0.5 * t` for a float if it knew `t` for a `Tile`, since a tile may stand for one.
"""

from collections.abc import Callable
from typing import Any, ParamSpec

from tiledsl.language import (
    atomics,
    creation,
    elementwise,
    matmul,
    memory,
    random,
    reductions,
    shapes,
    sorting,
    subscripts,
)

_P = ParamSpec("_P")


def _untyped(operation: Callable[_P, object]) -> Callable[_P, Any]:
    return operation


atomic_add = _untyped(atomics.atomic_add)
atomic_and = _untyped(atomics.atomic_and)
atomic_compare_exchange = _untyped(atomics.atomic_compare_exchange)
atomic_exchange = _untyped(atomics.atomic_exchange)
atomic_max = _untyped(atomics.atomic_max)
atomic_min = _untyped(atomics.atomic_min)
atomic_or = _untyped(atomics.atomic_or)
atomic_xor = _untyped(atomics.atomic_xor)
arange = _untyped(creation.arange)
full = _untyped(creation.full)
ones = _untyped(creation.ones)
zeros = _untyped(creation.zeros)
zeros_like = _untyped(creation.zeros_like)
cdiv = _untyped(elementwise.cdiv)
clip = _untyped(elementwise.clip)
where = _untyped(elementwise.where)
dot = _untyped(matmul.dot)
load = _untyped(memory.load)
rand = _untyped(random.rand)
randn = _untyped(random.randn)
all = _untyped(reductions.all)
any = _untyped(reductions.any)
argmax = _untyped(reductions.argmax)
argmin = _untyped(reductions.argmin)
cumsum = _untyped(reductions.cumsum)
max = _untyped(reductions.max)
min = _untyped(reductions.min)
prod = _untyped(reductions.prod)
sum = _untyped(reductions.sum)
broadcast_to = _untyped(shapes.broadcast_to)
concatenate = _untyped(shapes.concatenate)
flip = _untyped(shapes.flip)
permute = _untyped(shapes.permute)
reshape = _untyped(shapes.reshape)
stack = _untyped(shapes.stack)
argsort = _untyped(sorting.argsort)
sort = _untyped(sorting.sort)
topk = _untyped(sorting.topk)
take_along_axis = _untyped(subscripts.take_along_axis)
