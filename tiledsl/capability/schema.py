"""The format of a table: its keys, their forms and their meanings."""

from __future__ import annotations

import dataclasses
from typing import Any

from tiledsl.capability.forms import (
    Choice,
    FamilyChoice,
    Form,
    Located,
    Many,
    Quantity,
    Record,
    Row,
    Schema,
    Text,
)
from tiledsl.capability.target import Home
from tiledsl.capability.vocabulary import DTYPE, FAMILY, MAX_SIZE, Sort
from tiledsl.ir.dtypes import DTYPES

FORMAT = 1

COUNT = Quantity("32", {}, most=1 << 20)
_SIZE = Quantity("8", {}, most=MAX_SIZE)
_RATE = Quantity("4096", {}, least=0, most=1 << 30, whole=False)
# KB is left out on purpose: data sheets write it for 1024 bytes, and standards for 1000.
_BYTES = Quantity("228 KiB", {"B": 1, "bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30})
_CLOCK = Quantity("1.7 GHz", {"Hz": 1, "MHz": 10**6, "GHz": 10**9}, whole=False)
_SPEED = Quantity(
    "900 GB/s",
    {"B/s": 1, "MB/s": 10**6, "GB/s": 10**9, "TB/s": 10**12, "GiB/s": 1 << 30, "TiB/s": 1 << 40},
    whole=False,
)
_PROSE = Text(pattern=r"[\s\S]*")
_NAME = Text("a name of up to 64 characters", r"[^/\\\n]{1,64}")
_LLVM_WORD = Text("a name that LLVM knows", r"[A-Za-z0-9_.-]{1,64}")
_STORED_DTYPE = Sort(
    "dtype", {key: name for key, name in DTYPE.spellings.items() if name in DTYPES}
)

FIGURES: dict[str, tuple[Form, str]] = {
    "warp_size": (_SIZE, "The threads that run one instruction together."),
    "cores": (COUNT, "SMs, CUs or CPU threads."),
    "vector_bits": (COUNT, "A CPU's vector width, or the widest access of a GPU's thread."),
    "atomic_bits": (COUNT, "The widest run of floats that a GPU's thread adds to atomically."),
    "vector_registers": (_SIZE, "The vector registers of a CPU's thread."),
    "caches": (Many(_BYTES, 4), "The size of each level, from one core's first on."),
    "shared_memory": (dataclasses.replace(_BYTES, least=0), "The most that one block may have."),
    "shared_memory_per_core": (dataclasses.replace(_BYTES, least=0), "Shared by a core's blocks."),
    "registers_per_core": (COUNT, "Registers of 32 bits."),
    "registers_per_thread": (COUNT, "The most registers of 32 bits that one thread may have."),
    "threads_per_block": (COUNT, "The most threads in one block."),
    "threads_per_core": (COUNT, "The most threads resident on one core."),
    "clock": (_CLOCK, "The clock under load."),
    "bandwidth": (_SPEED, "Of main memory."),
    "cache_bandwidth": (_SPEED, "Of the last cache, for all cores together."),
    "link_bandwidth": (_SPEED, "Of copies between the host's ordinary memory and a GPU's."),
    "vector_rate": (_RATE, "f32 operations for each clock of one core, without matrix units."),
    "dtypes": (Many(Choice(_STORED_DTYPE)), "The element types that arrays may have, if not all."),
}

AXES = {"a": ("m", "k"), "b": ("k", "n"), "acc": ("m", "n")}


def _operand(name: str) -> tuple[Form, str]:
    axis = Choice(Sort.of(f"dimension of {name}", AXES[name]))
    digits = Many(Row(f"[8, {AXES[name][0]}, 1] or [2]", (_SIZE, axis, _SIZE)), 16)
    homes = Many(Choice(Sort.of("home", (home.value for home in Home))))
    record = Record(
        {
            "homes": (homes, "Where it may be. Registers, if left out."),
            "threads": (digits, "A thread's number as digits [size, axis, stride], fastest first."),
            "elements": (digits, "Likewise, the place of an element among a thread's own."),
        }
    )
    return Located(record), f"The operand {name}[{', '.join(AXES[name])}]."


ENTRY = Record(
    {
        "capability": (Located(Text()), "One clause. Every instance of it is provided."),
        "family": (Choice(FAMILY), "The family of a matrix instruction."),
        "instruction": (
            Text("one line of text", r"[^\n]{1,120}"),
            "Its name in the maker's manual.",
        ),
        "rate": (_RATE, "Operations for each clock of one core. A multiply-add is two."),
        "precision": (
            Choice(Sort.of("precision", ("exact", "fast"))),
            "fast, if the accumulator keeps fewer bits than its dtype.",
        ),
        **{name: _operand(name) for name in AXES},
        "source": (_PROSE, "Where this entry comes from."),
    },
    required=("capability",),
)

_LLVM = Record(
    {
        "triple": (Located(_LLVM_WORD), "The target triple."),
        "cpu": (Located(_LLVM_WORD), "The chip, as -mcpu names it."),
        "features": (
            Located(Many(Text("features such as +avx2", r"[+-][A-Za-z0-9_.-]{1,40}"), 128)),
            "Features, as -mattr names them. They are added to the inherited ones.",
        ),
    }
)

_SOURCE = Record(
    {
        "figures": (
            Many(Choice(Sort.of("figure", (*FIGURES, "rate_factor")))),
            "The keys that it backs.",
        ),
        "source": (Text(), "The document, or 'Estimate:' and the reasoning."),
    },
    required=("figures", "source"),
)

TABLE = Record(
    {
        "format": (COUNT, f"The version of this format. {FORMAT}, if left out."),
        "name": (_NAME, "What diagnostics call this target."),
        "aliases": (Many(_NAME), "Other names of a shipped table."),
        "description": (_PROSE, "Which product the figures describe."),
        "extends": (Text(), "The name of a table, or its path from this file's folder."),
        "backend": (
            FamilyChoice(Sort.of("backend", ("nvidia", "amd", "cpu", "none"), null="none")),
            "The code generator.",
        ),
        "llvm": (_LLVM, "How LLVM names the chip."),
        **FIGURES,
        "removes": (Many(Located(Text())), "Inherited capabilities that this target lacks."),
        "rate_factor": (_RATE, "Multiplies the rates of the inherited matrix instructions."),
        "provides": (Many(Located(ENTRY), 128), "Capabilities beyond the inherited ones."),
        "sources": (Many(_SOURCE), "Where the figures come from."),
    },
    required=("name",),
)


def spelled(key: str, value: Any) -> str:
    """One of `FIGURES`, as a table would write it."""
    form, _ = FIGURES[key]
    item, values = (form.form, value) if isinstance(form, Many) else (form, (value,))
    return ", ".join(map(item.spell if isinstance(item, Quantity) else str, values))


def json_schema() -> Schema:
    """For editors. Loading is more lenient about spelling, and checks more."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "tiledsl target table",
        **TABLE.schema(),
    }
