"""What becomes of symbolic integers when a shard, which counts from 0, stands in for the whole."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import field, replace

from tiledsl.check.model.indices import ratio
from tiledsl.check.model.logic import map_atoms
from tiledsl.check.shards.relations import Unsplittable, position_as_value
from tiledsl.frozen import frozen
from tiledsl.ir import ops
from tiledsl.ir.conditions import Condition, Junction
from tiledsl.ir.expr import ONE, ZERO, Apply, Atom, Coord, Expr, Operator, Sym, apply, as_expr
from tiledsl.ir.types import Shape

_PLACE = Sym("place in the walk")
"""An element's position along the dim. No user's name has a space."""


@frozen()
class Positions:
    """What is known at one place in a kernel.

    A *walk* runs over all of `dim * unit`: it is a loop, a grid's axis, or an axis of a tile.
    A shard's walk is the part of the whole's that begins `unit` times as far in as the shard does.
    """

    dim: Sym
    multiples: tuple[Sym, ...] = ()
    """Dims that `dim` divides. They shrink with it, so the quotients stay."""
    walk: ops.Range | None = None
    """The loop over the dim that this place is in."""
    shifts: Mapping[Sym, Expr] = field(default_factory=dict)

    def unit(self, extent: Expr) -> Expr | None:
        """What `dim` is multiplied by in `extent`, or None if shards have it as the whole does."""
        extent = self._factored(extent)
        if self.dim not in extent.symbols:
            return None
        line = extent.split(self.dim)
        if line is None or line[1] != ZERO or self._shift(line[0], None) != ZERO:
            raise Unsplittable("an axis or a loop has a length that is no multiple of it")
        return line[0]

    def walking_axis(self, shape: Shape) -> int | None:
        """The axis of a tile that runs along the dim."""
        found = [axis for axis, extent in enumerate(shape) if self._walks(extent)]
        if len(found) > 1:
            raise Unsplittable("a tile pairs one position along it with another")
        return found[0] if found else None

    def shift(self, expr: Expr, shape: Shape = ()) -> Expr:
        """How much greater the whole's value is, for each step of the shard's start."""
        expr, unit = self._factored(expr), None
        if (axis := self.walking_axis(shape)) is not None:
            start = self.walk.start if isinstance(self.walk, ops.Spans) else ZERO
            expr = expr.substitute({Coord(axis): _PLACE - start})
            unit = self.unit(self.walk.high if isinstance(self.walk, ops.Spans) else shape[axis])
        elif isinstance(self.walk, ops.Steps):
            unit = self.unit(self.walk.stop)
        if isinstance(self.walk, ops.Steps):
            expr = expr.substitute({self.walk.symbol: _PLACE})
        return self._shift(expr, unit)

    def fixed(self, item: Expr | Condition, shape: Shape = ()) -> None:
        """Refuses what a shard would not compute as the whole does."""
        if isinstance(item, Junction):
            for part in item.parts:
                self.fixed(part, shape)
        elif not isinstance(item, Expr):
            self.fixed(item.left, shape)
            self.fixed(item.right, shape)
        elif self.shift(item, shape) != ZERO:
            raise position_as_value()

    def binding(self, symbol: Sym, shift: Expr) -> Positions:
        return replace(self, shifts={**self.shifts, symbol: shift})

    def inside(self, over: ops.Range) -> Positions:
        if isinstance(over, ops.Spans):
            counter, low, high, step = over.start, over.low, over.high, ONE
        else:
            counter, low, high, step = over.symbol, over.start, over.stop, over.step
        if low == ZERO and step == ONE and self.unit(high) is not None:
            self._refuse_second_walk()
            return replace(self, walk=over)
        self.fixed(step)
        if (shift := self.shift(low)) != self.shift(high):
            raise Unsplittable("the length of a loop depends on a position along it")
        return self.binding(counter, shift)

    def _walks(self, extent: Expr) -> bool:
        if isinstance(self.walk, ops.Spans) and extent == self.walk.length:
            return True
        if self.unit(extent) is None:
            self.fixed(extent)
            return False
        self._refuse_second_walk()
        return True

    def _refuse_second_walk(self) -> None:
        if self.walk:
            raise Unsplittable("each position along it looks at all the others")

    def _factored(self, expr: Expr) -> Expr:
        """With `H` as `G * (H per G)`, so that `H // G` no longer mentions either."""

        def factored(atom: Atom) -> Expr:
            match atom:
                case Sym() if atom in self.multiples:
                    return self.dim * self._quotient(atom)
                case Apply(Operator.FLOORDIV, Sym() as left, self.dim) if left in self.multiples:
                    return self._quotient(left)
                case Apply(operator, left, right):
                    return apply(operator, self._factored(left), self._factored(right))
            return atom

        return map_atoms(expr, factored) if self.multiples else expr

    def _quotient(self, multiple: Sym) -> Sym:
        return Sym(f"{multiple} per {self.dim}")

    def _shift(self, expr: Expr, unit: Expr | None) -> Expr:
        total = ZERO
        for atoms, factor in expr.terms:
            shifts = [self._atom_shift(atom, unit) for atom in atoms]
            moving = [shift for shift in shifts if shift != ZERO]
            if len(moving) > 1:
                raise position_as_value()
            if moving:
                rest = (atom for atom, shift in zip(atoms, shifts, strict=True) if shift == ZERO)
                total += math.prod(rest, start=as_expr(factor) * moving[0])
        return total

    def _atom_shift(self, atom: Atom, unit: Expr | None) -> Expr:
        if atom == self.dim:
            raise Unsplittable("its size is used as a value")
        if atom == _PLACE and unit is not None:
            return unit
        if self.walk and atom in self.walk.symbols:
            raise position_as_value()
        if not isinstance(atom, Apply):
            return self.shifts.get(atom, ZERO) if isinstance(atom, Sym) else ZERO
        left, right = (self._shift(side, unit) for side in (atom.left, atom.right))
        if left == right == ZERO:
            return ZERO
        # A bare place cannot wrap, and a divisor of its unit is 0 only if the walk is empty.
        divides = atom.operator in (Operator.FLOORDIV, Operator.MOD) and right == ZERO
        if divides and atom.left == _PLACE and (quotient := ratio(left, atom.right)):
            return quotient if atom.operator is Operator.FLOORDIV else ZERO
        raise position_as_value()
