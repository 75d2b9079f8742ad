"""Makes a module that stands alone of one WebAssembly object, so that users need no linker.

LLVM lays an object's data out from address 0, and its code is right for that. What is left is to
define the memory, table and stack pointer that it imports, which keeps every index as it is.
"""

from __future__ import annotations

import io
from collections.abc import Collection, Iterator, Sequence
from enum import IntEnum

from tiledsl.errors import CompilerError

PAGE = 1 << 16
MEMORY = "memory"
_STACK_PAGES = 16
_HEAD = 8
_I32_CONST, _END = b"\x41", b"\x0b"


class _Section(IntEnum):
    """In the order in which a module has them. Custom sections, which only linkers read, go."""

    TYPE = 1
    IMPORT = 2
    FUNCTION = 3
    TABLE = 4
    MEMORY = 5
    GLOBAL = 6
    EXPORT = 7
    START = 8
    ELEMENT = 9
    DATA_COUNT = 12
    CODE = 10
    DATA = 11


class _Kind(IntEnum):
    FUNCTION = 0
    TABLE = 1
    MEMORY = 2
    GLOBAL = 3


class _Reader(io.BytesIO):
    def number(self) -> int:
        (byte,) = self.read(1)
        return byte if byte < 0x80 else byte & 0x7F | self.number() << 7

    def sized(self) -> bytes:
        return self.read(self.number())

    def least(self) -> int:
        """The first of a pair of limits."""
        has_most, least = self.number() & 1, self.number()
        if has_most:
            self.number()
        return least


def _number(value: int) -> bytes:
    """In signed LEB128, which for a positive number is also valid as unsigned."""
    return bytes([value]) if value < 0x40 else bytes([value & 0x7F | 0x80]) + _number(value >> 7)


def _sized(data: bytes) -> bytes:
    return _number(len(data)) + data


def _vector(items: Sequence[bytes]) -> bytes:
    return _number(len(items)) + b"".join(items)


def _sections(binary: bytes) -> dict[int, bytes]:
    reader, sections = _Reader(binary[_HEAD:]), {}
    while kind := reader.read(1):
        sections[kind[0]] = reader.sized()
    return sections


def _imports(section: bytes) -> Iterator[tuple[_Kind, bytes, int]]:
    """Each one's kind, type and least size."""
    reader = _Reader(section)
    for _ in range(reader.number()):
        _module, name, kind = reader.sized(), reader.sized(), _Kind(reader.number())
        if kind is _Kind.FUNCTION or (kind is _Kind.GLOBAL and name != b"__stack_pointer"):
            raise CompilerError(f"the module would need {name.decode()} from outside")
        type_ = reader.read({_Kind.TABLE: 1, _Kind.GLOBAL: 2}.get(kind, 0))
        yield kind, type_, 0 if kind is _Kind.GLOBAL else reader.least()


def standalone(binary: bytes, exports: Collection[str]) -> bytes:
    """It exports its memory and the functions `exports`. Its stack lies just past its data."""
    sections = _sections(binary)
    imports = list(_imports(sections.pop(_Section.IMPORT)))
    pages = _STACK_PAGES + sum(least for kind, _, least in imports if kind is _Kind.MEMORY)
    top = _I32_CONST + _number(pages * PAGE) + _END
    items = {
        _Section.TABLE: [t + b"\0" + _number(n) for kind, t, n in imports if kind is _Kind.TABLE],
        _Section.MEMORY: [b"\0" + _number(pages)],
        _Section.GLOBAL: [type_ + top for kind, type_, _ in imports if kind is _Kind.GLOBAL],
        _Section.EXPORT: [_sized(MEMORY.encode()) + bytes([_Kind.MEMORY, 0])],
    }
    reader = _Reader(sections[_Section.EXPORT])
    for _ in range(reader.number()):
        name, sort, index = reader.sized(), reader.read(1), reader.number()
        if name.decode() in exports:
            items[_Section.EXPORT].append(_sized(name) + sort + _number(index))
    sections |= {section: _vector(found) for section, found in items.items()}
    kept = (bytes([each]) + _sized(sections[each]) for each in _Section if each in sections)
    return binary[:_HEAD] + b"".join(kept)
