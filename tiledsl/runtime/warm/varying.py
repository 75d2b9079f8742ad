"""The scalar arguments that may change from one replay of a call to the next."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Callable, Mapping
from dataclasses import replace

from tiledsl.errors import ArgumentError
from tiledsl.forks import cached_property
from tiledsl.frontend.signature import Signature
from tiledsl.ir.dtypes import DType, f64, i64
from tiledsl.runtime.calls import Prepared, problem_of, scalar_words
from tiledsl.runtime.preconditions import verify_where
from tiledsl.runtime.scalars import read_number
from tiledsl.runtime.warm.keys import is_number

MOST_REFRESHES = 1024


class Varying:
    """They are those that neither the plan nor the host's steps depend on."""

    def __init__(self, signature: Signature, prepared: Prepared, given: Mapping[str, object]):
        self._signature, self._special = signature, prepared.specialization
        # A replay must keep none of the arrays that it was recorded on.
        self._call = replace(prepared.call, views={})
        kernel = self._special.kernel
        dtypes: dict[str, DType] = {each.name: i64 for each in kernel.integers}
        dtypes |= {each.name: each.dtype for each in kernel.scalars}
        fixed = {*prepared.script.consulted, *(s.name for s in self._special.shaping_integers)}
        self.names = [n for n in given if n in dtypes and n not in fixed and is_number(given[n])]
        conditions = [*(each.text for each in signature.where), *map(str, kernel.where)]
        tested = set(re.findall(r"\w+", " ".join(conditions)))
        codes = {name: "d" if isinstance(given[name], float) else "q" for name in self.names}
        self.refreshed = {
            name: dtypes[name]
            for name in self.names
            if name in tested or dtypes[name] is not (f64 if codes[name] == "d" else i64)
        }
        """Those that a `where` names, or that have to be converted. The rest pass bit for bit."""
        self._format = "".join(codes[name] for name in self.refreshed)
        self._places = "".join("q" if name in self.refreshed else "8x" for name in given)

    def refresher(self) -> Callable[[bytearray], bytes | None]:
        """Gives the words of the `refreshed` scalars, or None if the replay does not serve them."""
        read = struct.Struct(self._places).unpack
        remembered = functools.lru_cache(MOST_REFRESHES)(self._words)
        return lambda values: remembered(read(values))

    @cached_property
    def _positive(self) -> frozenset[str]:
        return problem_of(self._call, self._special).positive

    def _words(self, bits: tuple[int, ...]) -> bytes | None:
        layout = f"{len(bits)}q"
        arguments = zip(
            self.refreshed, struct.unpack(self._format, struct.pack(layout, *bits)), strict=True
        )
        try:
            numbers = {name: read_number(name, n, self.refreshed[name]) for name, n in arguments}
            call = replace(self._call, numbers=self._call.numbers | numbers)
            verify_where(self._signature, call.binding, call.sizes, call.numbers)
            if problem_of(call, self._special).positive != self._positive:
                return None
        except ArgumentError:
            return None
        words = scalar_words(call, self._special)
        return struct.pack(layout, *(words[name] for name in self.refreshed))
