"""The kinds of capability, and the words that their arguments take."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from enum import Enum, StrEnum
from typing import NamedTuple

from tiledsl.frozen import frozen
from tiledsl.ir.dtypes import DTYPES

MAX_SIZE = 1024
"""A size in a capability runs from 1 to this."""

TF32 = "tf32"
"""Not a dtype: an `f32` of which the unit reads only ten bits of the fraction."""

Atom = int | str


class Family(StrEnum):
    """A group of matrix instructions that one lowering serves."""

    MMA = "MMA"
    WGMMA = "WGMMA"
    TCGEN05 = "TCGEN05"
    MFMA = "MFMA"
    WMMA = "WMMA"
    AMX = "AMX"
    MXU = "MXU"
    TENSOR_ENGINE = "TENSOR_ENGINE"


def fold(name: str) -> str:
    """The form in which names are compared: `SM-90` is `sm_90`."""
    return name.casefold().replace("-", "_")


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    by_folded = {fold(choice): choice for choice in choices}
    if close := difflib.get_close_matches(fold(word)[:64], by_folded, n=1, cutoff=0.66):
        return f"did you mean {by_folded[close[0]]}?"
    listed = list(by_folded.values())
    return f"expected one of {', '.join(listed[:40])}{', ...' if listed[40:] else ''}"


@frozen()
class Sort:
    """What may stand in one place of a clause: a size, or one of some words."""

    name: str
    spellings: Mapping[str, str]
    """Each word, by every folded way to write it."""

    @staticmethod
    def of(name: str, words: Iterable[str], **others: str) -> Sort:
        return Sort(name, {**{fold(word): word for word in words}, **others})

    @property
    def words(self) -> list[str]:
        return list(dict.fromkeys(self.spellings.values()))

    @property
    def values(self) -> list[Atom]:
        return list(self.words or range(1, MAX_SIZE + 1))

    def word(self, text: str) -> str | None:
        return self.spellings.get(fold(text))


SIZE = Sort.of("size", ())
DTYPE = Sort.of(
    "dtype",
    (*DTYPES, TF32),
    **{dtype.numpy.name: name for name, dtype in DTYPES.items() if name != "nf4"},
    fp16="f16",
    fp32="f32",
    fp64="f64",
    half="f16",
)
SPARSITY = Sort.of("sparsity", ("dense", "sparse"), sparse24="sparse", sparse_2_4="sparse")
FAMILY = Sort.of("family", (family.value for family in Family))
MEMORY = Sort.of("memory", ("global", "shared"))
COPY = Sort.of("kind of copy", ("thread", "bulk"))
PROMISE = Sort.of("promise", ("deterministic", "reproducible"))


class Kind(Enum):
    MATMUL = "MatMul"
    FAMILY = "Family"
    ASYNC_COPY = "AsyncCopy"
    CLUSTER = "Cluster"
    PROMISE = "Promise"

    @property
    def parameters(self) -> Mapping[str, Sort]:
        return _PARAMETERS[self]

    @property
    def is_matrix(self) -> bool:
        """Whether it describes a matrix unit, and so binds a `dot`."""
        return self in (Kind.MATMUL, Kind.FAMILY)


_PARAMETERS = {
    Kind.MATMUL: {
        **dict.fromkeys(("m", "n", "k"), SIZE),
        **dict.fromkeys(("a", "b", "acc"), DTYPE),
        "sparsity": SPARSITY,
    },
    Kind.FAMILY: {"family": FAMILY},
    Kind.ASYNC_COPY: {"source": MEMORY, "destination": MEMORY, "kind": COPY},
    Kind.CLUSTER: {"blocks": SIZE},
    Kind.PROMISE: {"promise": PROMISE},
}


class Fact(NamedTuple):
    """One thing that a target provides: a clause without variables."""

    kind: Kind
    arguments: tuple[Atom, ...]

    def __str__(self) -> str:
        return f"{self.kind.value}({', '.join(map(str, self.arguments))})"


PROMISES = tuple(Fact(Kind.PROMISE, (word,)) for word in PROMISE.words)
"""The compiler keeps these, so every table starts with them."""
