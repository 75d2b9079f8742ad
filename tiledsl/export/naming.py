"""Which names an exported function may have."""

from __future__ import annotations

import re

from tiledsl.errors import ArgumentError

_KEYWORDS = re.compile(
    "alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|class|co_await|"
    "co_return|co_yield|compl|concept|const|const_cast|consteval|constexpr|constinit|continue|"
    "decltype|default|delete|do|double|dynamic_cast|else|enum|explicit|export|extern|false|float|"
    "for|friend|goto|if|inline|int|long|main|mutable|namespace|new|noexcept|not|not_eq|nullptr|"
    "operator|or|or_eq|private|protected|public|register|reinterpret_cast|requires|restrict|return|"
    "short|signed|sizeof|static|static_assert|static_cast|struct|switch|template|this|thread_local|"
    "throw|true|try|typedef|typeid|typename|typeof|typeof_unqual|union|unsigned|using|virtual|void|"
    r"volatile|while|xor|xor_eq|(w?char|u?int)\w*_t"
)
"""Those of C and C++, since the header serves both, and the types that it includes."""
_CALLED = re.compile(
    r"aligned_alloc|free|syscall|fmaf?|mem(cpy|move|set)|pthread_\w+|cu[A-Z]\w+"
    r"|(measure|run)\d+"
)
"""What exported code may call, in the system's libraries and in itself."""


def check_symbol(symbol: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w*", symbol, re.ASCII) or _KEYWORDS.fullmatch(symbol):
        raise ArgumentError(f"{symbol!r} cannot name a function in C: choose one with --symbol")
    if _CALLED.fullmatch(symbol):
        raise ArgumentError(f"exported code may itself call {symbol!r}: choose another --symbol")
