"""The disk cache: one file for each entry, named by a hash of all that went into it.

It only ever saves time. An entry that is missing, damaged or someone else's is built again, and
one that cannot be written is dropped. Entries hold machine code, so they are private to their user.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from tiledsl.errors import TileError
from tiledsl.files import write_atomically
from tiledsl.frozen import frozen

MIB = 2**20
DEFAULT_MIB = 512

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_NAME = re.compile(r"[0-9a-f]{64}(?:\.\w+)*\.(?P<kind>\w+)")
"""The folder is the user's choice, so a file with any other name is never deleted."""

_allowance: dict[tuple[Path, int], int] = {}
"""By folder and limit, the bytes that this process may write before it measures the folder."""


@frozen()
class Entry:
    path: Path
    kind: str
    size: int
    last_used: int


def folder() -> Path:
    if chosen := os.environ.get("TILEDSL_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tiledsl")


def limit() -> int:
    """In bytes. Past it, the entries that were used least recently are deleted."""
    text = os.environ.get("TILEDSL_CACHE_MIB", "").strip() or str(DEFAULT_MIB)
    if not re.fullmatch(r"\d{1,12}", text):
        raise TileError(f"TILEDSL_CACHE_MIB must be a whole number of MiB, but is {text!r}")
    return int(text) * MIB


def entries() -> list[Entry]:
    """This user's, the least recently used first."""
    found = []
    with contextlib.suppress(FileNotFoundError), os.scandir(folder()) as files:
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                name, status = _NAME.fullmatch(file.name), file.stat(follow_symlinks=False)
                if name and status.st_uid == os.geteuid() and stat.S_ISREG(status.st_mode):
                    found.append(
                        Entry(Path(file), name["kind"], status.st_size, status.st_mtime_ns)
                    )
    return sorted(found, key=lambda entry: entry.last_used)


def digest(parts: Iterable[str | bytes]) -> str:
    """A hash that tells `("ab", "c")` from `("a", "bc")`."""
    hasher = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hasher.update(len(data).to_bytes(8, "little"))
        hasher.update(data)
    return hasher.hexdigest()


@functools.cache
def source_fingerprint() -> str:
    """Stands in for a format version: any change to tiledsl makes every entry unreachable."""
    return digest(_sources(os.path.dirname(__file__)))


def _sources(folder: str) -> Iterator[bytes]:
    """Every process reads them all, and `pathlib` would take three times as long."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith((".py", ".lark")):
            with open(entry, "rb", buffering=0) as file:
                yield file.read()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry.path)


def cached_bytes(kind: str, parts: Iterable[str | bytes], build: Callable[[], bytes]) -> bytes:
    """What `build` gives, which must depend only on `parts`. `kind` is the file's extension."""
    path = folder() / f"{digest((source_fingerprint(), str(os.geteuid()), *parts))}.{kind}"
    data = _read(path)
    if data is None:
        data = build()
        with contextlib.suppress(OSError):
            _write(path, _checksum(path, data) + data)
    return data


def cached_json(kind: str, parts: Iterable[str | bytes], build: Callable[[], Any]) -> Any:
    """As `cached_bytes`. A fresh value goes through JSON too, so both runs see the same thing."""
    return json.loads(cached_bytes(kind, parts, lambda: json.dumps(build()).encode()))


def save(kind: str, data: bytes) -> Path:
    """Keeps a file for the user to read, until it is evicted like any entry."""
    _write(path := folder() / f"{digest((data,))}.{kind}", data)
    return path


def holds_any(kind: str) -> bool:
    with contextlib.suppress(OSError), os.scandir(folder()) as files:
        return any(file.name.endswith(f".{kind}") for file in files)
    return False


def _checksum(path: Path, data: bytes) -> bytes:
    return bytes.fromhex(digest((path.name, data)))


def _read(path: Path) -> bytes | None:
    try:
        # Without O_NONBLOCK, opening a pipe that has taken an entry's name would never return.
        with open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            private = status.st_uid == os.geteuid() and not status.st_mode & 0o022
            if not (private and stat.S_ISREG(status.st_mode)):
                return None
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    # Many disks do not keep the time of the last read.
    with contextlib.suppress(OSError):
        os.utime(path)
    return data if checksum == _checksum(path, data) else None


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    _make_room(len(data))
    write_atomically(path, data)


def _make_room(size: int) -> None:
    """Leaves a sixteenth of the limit free, so that it need not measure at every write."""
    most = limit()
    key, margin = (folder(), most), most // 16
    _allowance[key] = _allowance.get(key, 0) - size
    if _allowance[key] >= 0:
        return
    found = entries()
    excess = sum(entry.size for entry in found) + size + margin - most
    for entry in found:
        if excess <= 0:
            break
        entry.path.unlink(missing_ok=True)
        excess -= entry.size
    _allowance[key] = margin
