"""What one file says, and how that is laid over the table that it extends."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tiledsl.capability.stored import SYNTAX
from tiledsl.capability.syntax import Expression, met_by
from tiledsl.capability.target import Home, Machine, MatrixUnit, Target, narrowed
from tiledsl.capability.vocabulary import Fact, Family
from tiledsl.errors import TargetError
from tiledsl.frozen import frozen
from tiledsl.ir.layout import Digit, Fragment, Layout
from tiledsl.ir.ops import Precision

_COMMON = ("cores", "vector_bits", "caches", "clock", "bandwidth", "cache_bandwidth", "vector_rate")
_GPU = (
    *_COMMON,
    "warp_size",
    "shared_memory_per_core",
    "registers_per_core",
    "registers_per_thread",
    "threads_per_block",
    "threads_per_core",
)
_NEEDED = {
    "cpu": (*_COMMON, "vector_registers"),
    "nvidia": _GPU,
    "amd": _GPU,
}
"""The figures without which a backend cannot schedule."""


@frozen()
class Heading:
    """Enough of what a shipped table itself states to find it without validating the others."""

    path: Path
    aliases: tuple[str, ...]
    backend: str | None
    features: frozenset[str]


@frozen(eq=False)
class Table:
    path: Path
    name: str
    aliases: tuple[str, ...]
    extends: str | None
    settings: Mapping[str, Any]
    """The fields of `Target` that it replaces."""
    llvm: Mapping[str, str]
    """The fields of `Machine` that it gives."""
    removes: tuple[Expression, ...]
    rate_factor: float
    matrix_units: tuple[MatrixUnit, ...]
    features: tuple[Fact, ...]
    sources: Mapping[str, str]
    lines: Mapping[str, int]

    def error(self, key: str, cause: str) -> TargetError:
        return TargetError(f"{self.path}:{self.lines.get(key, self.lines['name'])}: {cause}")

    def over(self, base: Target) -> Target:
        def survives(facts: tuple[Fact, ...]) -> bool:
            return not any(met_by(removed, facts) for removed in self.removes)

        # An entry for an inherited instruction replaces it.
        restated = {unit.facts(n) for unit in self.matrix_units for n in unit.ns}
        units = narrowed(base.matrix_units, lambda each: each not in restated and survives(each))
        units = [dataclasses.replace(unit, rate=unit.rate * self.rate_factor) for unit in units]
        features = (fact for fact in base.features if survives((fact,)))
        sources = {key: source for key, source in base.sources if key not in self.settings}
        target = dataclasses.replace(
            base,
            name=self.name,
            aliases=self.aliases,
            path=self.path,
            llvm=self._machine(base.llvm),
            matrix_units=(*units, *self.matrix_units),
            features=tuple(dict.fromkeys((*features, *self.features))),
            sources=tuple({**sources, **self.sources}.items()),
            **self.settings,
        )
        self._check_figures(target)
        # A block never has more than its core, so changing one limit may move the other.
        if "shared_memory" in self.settings:
            per_core = max(target.shared_memory_per_core, target.shared_memory)
            return dataclasses.replace(target, shared_memory_per_core=per_core)
        per_block = min(target.shared_memory, target.shared_memory_per_core)
        return dataclasses.replace(target, shared_memory=per_block)

    def _machine(self, base: Machine) -> Machine:
        flags = (*base.features.split(","), *self.llvm.get("features", "").split(","))
        features = ",".join({flag[1:]: flag for flag in flags if flag}.values())
        return Machine(
            self.llvm.get("triple", base.triple), self.llvm.get("cpu", base.cpu), features
        )

    def _check_figures(self, target: Target) -> None:
        """Refuses a target whose figures its backend could not work with."""
        if target.backend not in _NEEDED:
            return
        figures = {"llvm.triple": target.llvm.triple, "llvm.cpu": target.llvm.cpu}
        figures |= {key: getattr(target, key) for key in _NEEDED[target.backend]}
        if missing := [key for key, value in figures.items() if not value]:
            cause = f"a table for the {target.backend} backend needs {', '.join(missing)}"
            raise self.error("backend", cause)
        for key, least in (("warp_size", 1), ("vector_bits", 64)):
            if (value := getattr(target, key)).bit_count() != 1 or value < least:
                raise self.error(key, f"{key} must be a power of two, from {least} on")
        for unit in target.matrix_units:
            for fragment in filter(None, (unit.a_fragment, unit.b_fragment, unit.acc_fragment)):
                if (threads := fragment.threads.threads) % target.warp_size:
                    raise self.error(
                        "provides" if unit in self.matrix_units else "warp_size",
                        f"a layout of {unit.facts(unit.ns[0])[0]} has {threads} threads, "
                        f"which do not fill warps of {target.warp_size}",
                    )


RECORDS = *SYNTAX, Digit, Fact, Family, Fragment, Home, Layout, MatrixUnit, Precision, Table
"""All that a `Table` is made of."""
