"""Loads and stores. Whatever is linear in the loop variables becomes the strides of an argument.

So a kernel reads a transposed slice of a reshaped buffer as `x[b, m, n]`, which is easy to prove
and can go by a copy engine. Only what is left over is computed in the kernel:

    k[b, h // 3 * 64 + d]   =>   x[b, h // 3, d]
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from tiledsl.frozen import frozen
from tiledsl.graph import indexing as ix
from tiledsl.graph.algebra import Node, Shape
from tiledsl.graph.partition import Partition
from tiledsl.graph.source.parameters import Argument
from tiledsl.graph.source.tiles import Axes, Tiles, tupled
from tiledsl.ir.expr import ONE, ZERO, Apply, Coord, Expr, Monomial, Operator


@frozen()
class _Axis:
    subscript: Expr
    size: Expr
    stride: Expr
    is_direct: bool = False
    """It is a loop variable, and the axis has its dim."""


@frozen()
class Access:
    array: str
    subscripts: list[str]
    axes: Axes
    tests: list[str]
    """For each subscript that may leave the array, the condition that it does not."""

    @property
    def subscripted(self) -> str:
        return f"{self.array}[{', '.join(self.subscripts) or '()'}]"

    @property
    def where(self) -> str:
        return f"where={' & '.join(self.tests)}"

    @property
    def arguments(self) -> str:
        """The first two of `tile.load` and its like."""
        return f"{self.array}, {tupled('slice(None)' if s == ':' else s for s in self.subscripts)}"


def access(
    tiles: Tiles,
    partition: Partition,
    node: Node,
    index: ix.Indices,
    role: str,
    guarded: Container[int] = (),
    having: Axes = (),
) -> Access:
    """`guarded` are the axes on which `index` may leave `node`. The tile has the axes `having`."""
    owner, domain = partition.owner(node), tiles.domain.shape
    strides = partition.layouts.memory_strides(owner)
    apart = {a for a, i in enumerate(index) if a in guarded or _is_loaded(i)}

    def address() -> Expr:
        return ix.address(
            tuple(ZERO if a in apart else i for a, i in enumerate(index)), strides, domain
        )

    # A quotient or a remainder can be an axis of its own, if its range is known.
    while unknown := [a for a in ix.slopes(address()) if a and _range(a, domain) is None]:
        among = {a for a, i in enumerate(index) if i.axes & ix.product(unknown[0]).axes}
        apart |= among
    found = [_Axis(index[axis], node.shape[axis], strides[axis]) for axis in sorted(apart)]
    return access_at(tiles, owner, address(), role, having, found)


def access_at(
    tiles: Tiles, owner: Node, address: Expr, role: str, having: Axes, apart: Sequence[_Axis] = ()
) -> Access:
    """By the address in the memory of `owner`, to which the axes that stand `apart` add."""
    tiles.parameters.indices += [address, *(axis.subscript for axis in apart)]
    domain, slopes, found = tiles.domain.shape, ix.slopes(address), list(apart)
    for atoms, slope in slopes.items():
        if atoms and (size := _range(atoms, domain)) is not None:
            found.append(_Axis(atoms[0], size, slope, isinstance(atoms[0], Coord)))
    # An axis of size 1 has dropped out of the index, but a factor's tile should be loaded with it.
    found += [_Axis(Coord(a), ONE, ZERO, True) for a in having if domain[a] == ONE]
    return _rendered(tiles, owner, slopes.get((), ZERO), found, role)


def _is_loaded(index: Expr) -> bool:
    return any(isinstance(variable, ix.Loaded) for variable in index.variables)


def _range(atoms: Monomial, domain: Shape) -> Expr | None:
    """A size that a lone atom stays below, and that it is not negative."""
    match atoms:
        case (Coord(axis),):
            return domain[axis]
        case (Apply(Operator.MOD, _, right),) if ix.is_fixed(right):
            return right
        case (Apply(Operator.FLOORDIV, left, right),) if ix.is_fixed(right):
            line = ix.as_strides(left, len(domain))
            if line and all(ix.nonnegative(part, domain) for part in (line[0], *line[1])):
                return ix.at(left, tuple(size - 1 for size in domain), ()) // right + 1
    return None


def _dim(tiles: Tiles, axis: _Axis) -> str | None:
    if axis.is_direct:
        return tiles.dim(min(axis.subscript.axes))
    # With a size of 32, the guard of `x[i % 32]` is proved away, and whole vectors can be loaded.
    is_remainder = isinstance(axis.subscript, Apply) and axis.subscript.operator is Operator.MOD
    return str(axis.size) if is_remainder and axis.size.constant else None


def _rendered(tiles: Tiles, owner: Node, offset: Expr, found: list[_Axis], role: str) -> Access:
    gathered = tiles.union(*(tiles.axes_of(a.subscript) for a in found if not a.is_direct))

    def place(axis: _Axis) -> tuple[int, int]:
        """Scalars come first, and integer tiles stand together where their axes belong."""
        own = tiles.axes_of(axis.subscript)
        first = gathered[0] if own and own[0] in gathered else own[0] if own else None
        return -1 if first is None else tiles.spans.index(first), min(
            axis.subscript.axes, default=0
        )

    found = sorted(found, key=place)
    dims = [_dim(tiles, axis) for axis in found]
    argument = Argument(owner, offset, tuple(a.size for a in found), tuple(a.stride for a in found))
    array = tiles.parameters.array(argument, dims, role)
    subscripts, tests = [], []
    for axis in found:
        if axis.is_direct and (coord := min(axis.subscript.axes)) not in gathered:
            subscripts.append(":" if coord in tiles.wholes else tiles.names[coord])
        else:
            subscripts.append(tiles.index(axis.subscript, gathered))
    axes = tiles.union(*(tiles.axes_of(axis.subscript) for axis in found))
    for axis, dim in zip(found, array.dims, strict=True):
        if not axis.is_direct:
            text = tiles.index(axis.subscript, axes)
            tests.append(f"({text} >= 0) & ({text} < {dim})")
    return Access(array.name, subscripts, axes, tests)
