"""Gives a verdict on a fault, and finds its smallest witness."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum

from tiledsl.check.model.logic import conjuncts, within
from tiledsl.check.model.places import Level
from tiledsl.check.model.reading import Model
from tiledsl.check.model.vocabulary import NO_PROMISES, Promises
from tiledsl.check.solver import Answer, Values
from tiledsl.frozen import frozen
from tiledsl.ir.conditions import Condition, equal
from tiledsl.ir.expr import Expr, Sym
from tiledsl.ir.types import Array

_CAPS = (4, 64, 4096, 1 << 24)
"""All values first come this close to their aims, so that none gains much at another's cost."""


class Doubt(StrEnum):
    """Why a fault has neither a proof nor a witness."""

    WRAPPING = "it can happen only if integer arithmetic wraps"
    CONTENTS = "it depends on array contents"
    OPAQUE = "it depends on array contents, or on arithmetic that the checker does not follow"
    SOLVER = "the checker found neither a proof nor a counterexample"


@frozen()
class Witness:
    """A value for each variable."""

    model: Model
    values: Values

    def __getitem__(self, term: Expr) -> int:
        return term.evaluate(self.model.vocabulary.evaluate([term], self.values))

    def confirms(self, facts: Sequence[Condition]) -> bool:
        values = self.model.vocabulary.evaluate(facts, self.values)
        return all(fact.evaluate(values) for fact in facts)

    def element(self, array: str, index: Iterable[Expr]) -> str:
        return f"{array}[{', '.join(str(self[term]) for term in index) or '()'}]"

    def turns(self, levels: Iterable[Level]) -> str:
        """Loop variables, as in `b=0, k=64:65`."""
        texts = []
        for level in levels:
            start = self[level.value]
            stop = f":{start + self[level.span.length]}" if level.span else ""
            texts += [f"{level.name}={start}{stop}"] if level.name else []
        return ", ".join(texts)

    def fields(self, **texts: str) -> dict[str, int | str]:
        """The witness as a diagnostic holds it.

        A block size's key is like `m.size`. The keys of `texts` get a space for their underscore,
        so that no name of the user's can be one of them.
        """
        sizes = {i.name + ".size" * i.is_block: self[i.term] for i in self.model.inputs}
        return {**sizes, **{key.replace("_", " "): text for key, text in texts.items() if text}}

    def sentence(self, rest: str, blocks: bool = False) -> str | None:
        """With `blocks`, it gives the block sizes too, which a span in `rest` would show."""
        inputs = (i for i in self.model.inputs if not i.is_block or (blocks and self[i.term] > 1))
        sizes = ", ".join(f"{'blocks of ' * i.is_block}{i.name}={self[i.term]}" for i in inputs)
        return ": ".join(part for part in (sizes and f"with {sizes}", rest) if part) or None


class Judge:
    """A fault is a list of facts that together would be an error."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.vocabulary = model.vocabulary
        self.promises = {a: a.refinement for a in model.kernel.arrays if a.refinement}
        self._solver = model.solver

    def example(
        self, fault: Iterable[Condition], promises: Promises, quick: bool = False
    ) -> Values | Answer:
        return self._solver.decide(self.vocabulary.complete(fault, promises), quick)

    def excludes(self, fault: Iterable[Condition], promises: Promises, quick: bool = False) -> bool:
        """Whether the fault is proved impossible. With `quick`, Z3 is not asked."""
        return self.example(fault, promises, quick) is Answer.IMPOSSIBLE

    def witness(
        self,
        fault: Iterable[Condition],
        variables: Iterable[Sym],
        possible: Iterable[Condition] = (),
        roughly: bool = False,
    ) -> Witness | None:
        """The smallest inputs, then `variables`, that show the fault whatever the arrays hold.

        `possible` need hold only for some contents. With `roughly`, small will do.
        """
        certain = list(map(self.vocabulary.certain, fault))
        order = [*(item.variable for item in self.model.inputs), *variables]
        values = self.nearest([*certain, *possible], dict.fromkeys(order, 0), roughly)
        if values is None:
            return None
        witness = Witness(self.model, values)
        return witness if witness.confirms(certain) else None

    def nearest(
        self, facts: Sequence[Condition], aims: Mapping[Sym, int], roughly: bool = False
    ) -> Values | None:
        """The solution nearest to `aims`, taken in order. No solver's whim decides it."""
        facts = self.vocabulary.complete([*facts, *self.vocabulary.limits.values()], NO_PROMISES)
        first = self._solver.decide(facts)
        if not isinstance(first, Values):
            return None
        values = first
        settled: dict[Sym, int] = {}

        def narrowed(*more: Condition) -> bool:
            nonlocal values
            if not all(fact.evaluate(values) for fact in more):
                if not isinstance(found := self._solver.decide([*more, *facts]), Values):
                    return False
                values = found
            return True

        def near(variable: Sym, reach: int) -> Condition:
            return within(variable, aims[variable] - reach, aims[variable] + reach + 1)

        for cap in _CAPS:
            if narrowed(*(caps := [near(variable, cap) for variable in aims])):
                facts += caps
                break
        if roughly:
            return values
        for variable, aim in aims.items():
            least = 0
            while least < (distance := abs(values[variable] - aim)):
                if not narrowed(near(variable, reach := (least + distance) // 2)):
                    least = reach + 1
            narrowed(equal(variable, aim + distance))
            # With a number in its place, the products that it enters become linear.
            settled[variable] = values[variable]
            facts = list(conjuncts(*(fact.substitute(settled) for fact in facts)))
        return Values(values | settled)

    def doubt(self, fault: Sequence[Condition], promises: Promises) -> Doubt:
        vocabulary = self.vocabulary
        if vocabulary.wraps(fault) and self.excludes(vocabulary.without_wrapping(fault), promises):
            return Doubt.WRAPPING
        if not (unknowns := vocabulary.unknowns(fault).values()):
            return Doubt.SOLVER
        return (
            Doubt.CONTENTS if all(isinstance(u.source, Array) for u in unknowns) else Doubt.OPAQUE
        )
