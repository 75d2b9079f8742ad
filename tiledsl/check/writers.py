"""The writes that could meet a need, each with its loop counters left free to choose."""

from __future__ import annotations

from collections.abc import Iterator

from tiledsl.check.model.logic import TRUE, conjuncts, either, within
from tiledsl.check.model.places import Level, Site
from tiledsl.check.model.vocabulary import Vocabulary
from tiledsl.frozen import frozen
from tiledsl.ir.conditions import Condition, at_most, equal, less
from tiledsl.ir.expr import Expr, Sym


@frozen()
class Writer:
    """It writes `index` for all values of the keys of `counts` at which `facts` hold."""

    counts: dict[Sym, Expr | None]
    """How many values each variable takes, as a hint."""
    index: tuple[Expr, ...]
    facts: tuple[Condition, ...]


def writer_of(
    vocabulary: Vocabulary, site: Site, depth: int = 0, order: Condition = TRUE
) -> Writer:
    """The write on any turn of the loops from `depth` on. `order` speaks of their twins."""
    levels = site.place.levels[depth:]
    counts = {level.counter: level.count for level in levels} | site.coordinates
    found = Writer(counts, site.index, site.place.facts)
    for level in reversed(levels):
        if vocabulary.twin(level.counter) not in order.variables:
            found = _unblocked(vocabulary, found, level)
    twins = {variable: vocabulary.twin(variable) for variable in found.counts}
    return Writer(
        {twins[v]: n and vocabulary.substitute([n], twins)[0] for v, n in found.counts.items()},
        vocabulary.substitute(found.index, twins),
        conjuncts(*vocabulary.substitute(found.facts, twins), order),
    )


def _unblocked(vocabulary: Vocabulary, blocked: Writer, level: Level) -> Writer:
    """Where only `start + position` matters, a loop over blocks is a loop over positions.

    That spares the proof a division by the block size.
    """
    span, start = level.span, level.value
    positions = [v for v, count in blocked.counts.items() if span and count == span.length]
    if span is None or len(positions) != 1:
        return blocked
    (position,) = positions
    ranges = conjuncts(
        at_most(0, level.counter),
        within(start, span.low, span.high),
        within(position, 0, span.length),
    )
    offset = vocabulary.variable(vocabulary.interval(span.high - span.low))
    values = {start: span.low + offset - position}
    facts = vocabulary.substitute((fact for fact in blocked.facts if fact not in ranges), values)
    index = vocabulary.substitute(blocked.index, values)
    gone = {level.counter, position}
    if gone.intersection(vocabulary.reach(facts + index)):
        return blocked
    counts = {
        v: n and vocabulary.substitute([n], values)[0]
        for v, n in blocked.counts.items()
        if v not in gone
    }
    counts[offset] = span.high - span.low
    return Writer(counts, index, conjuncts(within(offset, 0, span.high - span.low), *facts))


def before(vocabulary: Vocabulary, store: Site, read: Site) -> Iterator[Writer]:
    """The turns of `store` that are over when `read` happens."""
    common = [level for level in store.place.levels if level in read.place.levels]
    if store.number < read.number:
        yield writer_of(vocabulary, store, len(common))
    for depth, level in enumerate(common):
        if not level.parallel:
            then, now = vocabulary.twin(level.counter), level.counter
            earlier = less(now, then) if level.reverse else less(then, now)
            yield writer_of(vocabulary, store, depth, earlier)


def beside(vocabulary: Vocabulary, store: Site, read: Site) -> Writer:
    """`store` in the other programs of the grid that `read` is in."""
    counters = (level.counter for level in store.place.levels if level.parallel)
    other = either(*(equal(counter, vocabulary.twin(counter)).negated() for counter in counters))
    return writer_of(vocabulary, store, read.place.depth_of(read.place.launch), other)
