"""Whether a kernel fits a target, and which matrix unit each of its `dot`s gets."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator

from tiledsl.capability.loading import shipped_targets
from tiledsl.capability.named import REPRODUCIBLE
from tiledsl.capability.requirement import demands, validate
from tiledsl.capability.stored import parsed
from tiledsl.capability.syntax import Clause, Leaf, holds, met_by
from tiledsl.capability.target import MatrixUnit, Target, fastest, narrowed
from tiledsl.capability.vocabulary import Fact
from tiledsl.errors import Diagnostic, TargetError
from tiledsl.frozen import frozen
from tiledsl.ir import ops, traversal
from tiledsl.ir.dtypes import DType, bf16, f8e8m0, f16, f32
from tiledsl.ir.ops import Precision


@frozen()
class Product:
    """All that the choice of a unit depends on in a `Dot`."""

    a: DType
    b: DType
    acc: DType
    tf32: bool
    sparse: bool
    requires: tuple[str, ...]

    @staticmethod
    def of(dot: ops.Dot) -> Product:
        tf32 = dot.precision is Precision.TF32 and dot.a.dtype is f32
        return Product(dot.a.dtype, dot.b.dtype, dot.result.dtype, tf32, dot.sparse, dot.requires)

    @property
    def shuns_units(self) -> bool:
        """Units round float sums each in their own way."""
        return self.acc.is_float and demands(self.requires, REPRODUCIBLE)

    def fits(self, unit: MatrixUnit) -> bool:
        return (
            (unit.a, unit.b, unit.acc) == (self.a, self.b, self.acc)
            and (self.tf32 or unit.precision is not Precision.TF32)
            and (self.sparse or not unit.sparse)
        )

    def allowed_on(self, facts: tuple[Fact, ...], target: Target) -> bool:
        """Whether `requires` holds if the unit with these facts is the target's only one."""

        def test(leaf: Leaf) -> bool:
            binds = isinstance(leaf, Clause) and leaf.kind.is_matrix
            return met_by(leaf, facts) if binds else target.meets(leaf)

        return all(holds(parsed(text), test) for text in self.requires)

    def __str__(self) -> str:
        return f"{self.a} @ {self.b} into {self.acc}"


def matrix_unit(dot: ops.Dot, target: Target) -> MatrixUnit | None:
    """The fastest unit that `dot` may use, with only the widths that its `requires` allows."""
    return _best_unit(Product.of(dot), target)


def is_bound(dot: ops.Dot, target: Target) -> bool:
    """Whether its `requires` rules out plain multiply-adds."""
    return not Product.of(dot).allowed_on((), target)


def widening(dot: ops.Dot, target: Target) -> DType | None:
    """The dtype as which a GPU multiplies 8-bit floats, if it has no unit that sums them right."""
    product = Product.of(dot)
    is_narrow = product.a.is_float and product.a.bits == 8 and f8e8m0 not in (product.a, product.b)
    if not is_narrow or target.warp_size == 1 or is_bound(dot, target):
        return None
    unit = _best_unit(product, target)
    if unit and (unit.precision is not Precision.FAST or dot.precision is Precision.FAST):
        return None
    # Either holds them all. A chip with such a unit converts to `f16` in one instruction, and
    # another's unit may flush the subnormals of `f16`.
    options = (dataclasses.replace(product, a=x, b=x) for x in ((f16,) if unit else (bf16, f16)))
    return next((wide.a for wide in options if _best_unit(wide, target)), None)


@functools.lru_cache(maxsize=1024)
def _best_unit(product: Product, target: Target) -> MatrixUnit | None:
    if product.shuns_units:
        return None
    fitting = filter(product.fits, target.matrix_units)
    return fastest(narrowed(fitting, lambda facts: product.allowed_on(facts, target)))


def match(kernel: ops.Kernel, target: Target) -> list[Diagnostic]:
    """Errors for what the target lacks, and a note for each `dot` that gets no matrix unit."""
    found = [*_unmet(kernel, target), *_foreign_dtypes(kernel, target)]
    unmet = {text for text, _ in kernel.requires if not _has(target, text)}
    for op in traversal.walk(kernel.body):
        if isinstance(op, ops.Dot) and unmet.isdisjoint(op.requires):
            found += (dataclasses.replace(each, position=op.at) for each in _judge(op, target))
    if target.backend is None:
        message = f"tiledsl checks kernels against {target}, but cannot compile for it"
        found.append(Diagnostic("capability", message, kernel.at, "note"))
    stamped = (dataclasses.replace(each, kernel=kernel.name, target=target.name) for each in found)
    return list(dict.fromkeys(stamped))


def _has(target: Target, text: str) -> bool:
    try:
        validate(text)
    except TargetError:
        return False
    return target.has(text)


def _listed(targets: Iterable[Target]) -> str:
    return ", ".join(target.name for target in targets)


def _unmet(kernel: ops.Kernel, target: Target) -> Iterator[Diagnostic]:
    for text, position in kernel.requires:
        try:
            validate(text)
        except TargetError as error:
            yield Diagnostic("capability", str(error), position)
            continue
        if target.has(text):
            continue
        others = _listed(other for other in shipped_targets() if other.has(text))
        yield Diagnostic(
            "capability",
            f"{target} lacks {text}; "
            + (f"the targets that have it are {others}" if others else "no shipped target has it"),
            position,
            help="drop it from requires, or require it in a helper that is called only under "
            f'`if tile.target.has("{text}")`',
        )


def _foreign_dtypes(kernel: ops.Kernel, target: Target) -> Iterator[Diagnostic]:
    for array in kernel.arrays:
        if target.dtypes is not None and array.dtype not in target.dtypes:
            yield Diagnostic(
                "capability",
                f"{target} has no {array.dtype}, the dtype of {array.name}",
                kernel.at,
                detail=f"its dtypes are {', '.join(map(str, target.dtypes))}",
            )


def _judge(dot: ops.Dot, target: Target) -> Iterator[Diagnostic]:
    product = Product.of(dot)
    if _best_unit(product, target):
        return
    hint = 'pass precision="tf32" to allow a 10-bit fraction, or cast the operands with astype'
    relaxed = dataclasses.replace(product, tf32=True)
    advice = hint if _best_unit(relaxed, target) else None
    if not product.allowed_on((), target):
        yield _refusal(product, target, advice)
    elif target.matrix_units and not product.shuns_units:
        wide = widening(dot, target)
        instead = f"widens its factors to {wide}" if wide else "uses multiply-adds"
        message = f"{target} has no matrix unit for {product}, so this dot {instead}"
        yield Diagnostic("capability", message, severity="note", help=advice)


def _refusal(product: Product, target: Target, advice: str | None) -> Diagnostic:
    """Why a `dot` cannot use the unit that it is bound to."""
    binding = [
        text
        for text in dict.fromkeys(product.requires)
        if not dataclasses.replace(product, requires=(text,)).allowed_on((), target)
    ]
    required = " and ".join(binding)
    if product.shuns_units:
        return Diagnostic(
            "capability",
            f"this dot cannot use {required}: REPRODUCIBLE rules out matrix units for floats",
            help="require DETERMINISTIC instead, or drop the unit from requires",
        )
    units = narrowed(target.matrix_units, lambda facts: product.allowed_on(facts, target))
    if not product.sparse and units and all(unit.sparse for unit in units):
        return Diagnostic(
            "sparsity",
            f"this dot must use {required}, but its first operand is dense",
            help="declare its array Sparse24[...]; scaling and negating keep the refinement, and "
            "adding or an unaligned slice loses it",
        )
    offered = dict.fromkeys(
        "tf32" if unit.precision is Precision.TF32 else unit.a.name for unit in units
    )
    others = _listed(other for other in shipped_targets() if _best_unit(product, other))
    detail = f"on {target}, " + (
        f"it takes {', '.join(offered)}" if offered else "no one instruction is all of that"
    )
    return Diagnostic(
        "capability",
        f"this dot must use {required}, which cannot compute {product} on {target}",
        detail=detail + (f"; the targets where it can are {others}" if others else ""),
        help=advice
        or "cast the operands with astype, or require it only in a helper that needs it",
    )
