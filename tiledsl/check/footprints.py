"""What a group of accesses may touch, so that one query can clear many pairs of them."""

from __future__ import annotations

from collections.abc import Sequence

from tiledsl.check.model.logic import conjuncts, inside
from tiledsl.check.model.places import Site
from tiledsl.check.model.reading import Model
from tiledsl.forks import cached_property
from tiledsl.frozen import frozen
from tiledsl.ir.conditions import Condition
from tiledsl.ir.expr import ZERO, Expr, Sum


@frozen(eq=False)
class Footprint:
    """Whenever one of `sites` touches an element, `facts` hold and its index is within `box`."""

    sites: tuple[Site, ...]
    facts: tuple[Condition, ...]
    box: tuple[tuple[Expr, Expr] | None, ...]
    """The least and the greatest index on each axis, where these are known."""
    halves: tuple[Footprint, ...] = ()

    @cached_property
    def grid_depth(self) -> int:
        """How many levels there are, down to the innermost grid axis around all of `sites`."""
        depths = (
            max(depth for depth, level in enumerate(site.place.levels) if level.parallel)
            for site in self.sites
        )
        return min(depths) + 1


def footprint(sites: Sequence[Site], model: Model) -> Footprint:
    """A binary tree over `sites`, which are of one array or its aliases."""
    if len(sites) == 1:
        (site,) = sites
        facts = site.place.facts + conjuncts(inside(site.index, site.extents))
        return Footprint((site,), facts, tuple((term, term) for term in site.index))
    a, b = (footprint(half, model) for half in (sites[: len(sites) // 2], sites[len(sites) // 2 :]))
    shared = set(b.facts)
    box = tuple(x and y and _hull(x, y, model) for x, y in zip(a.box, b.box, strict=False))
    return Footprint(tuple(sites), tuple(f for f in a.facts if f in shared), box, (a, b))


def _hull(
    first: tuple[Expr, Expr], second: tuple[Expr, Expr], model: Model
) -> tuple[Expr, Expr] | None:
    below, above = (
        _excess(a - b, model) for a, b in ((first[0], second[0]), (second[1], first[1]))
    )
    return None if below is None or above is None else (first[0] - below, first[1] + above)


def _excess(difference: Expr, model: Model) -> Expr | None:
    """An expression that is at least 0 and at least `difference`, for any call."""
    if not difference.symbols <= model.vocabulary.limits.keys():
        return None
    terms = [Sum((term,)) for term in difference.terms]
    ranges = [model.vocabulary.interval(term) for term in terms]
    if any(low < 0 < high for low, high in ranges):
        return None
    return sum((term for term, (_, high) in zip(terms, ranges, strict=True) if high > 0), ZERO)
