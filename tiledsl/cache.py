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
import stat
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    if chosen := os.environ.get("TILEDSL_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tiledsl")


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
    package = Path(__file__).parent
    files = sorted(file for file in package.rglob("*") if file.suffix in (".py", ".lark"))
    return digest(file.read_bytes() for file in files)


def cached_bytes(kind: str, parts: Iterable[str | bytes], build: Callable[[], bytes]) -> bytes:
    """What `build` gives, which must depend only on `parts`. `kind` is the file's extension."""
    name = f"{digest((source_fingerprint(), str(os.geteuid()), *parts))}.{kind}"
    data = _read(folder() / name)
    if data is None:
        data = build()
        with contextlib.suppress(OSError):
            _write(folder() / name, data)
    return data


def cached_json(kind: str, parts: Iterable[str | bytes], build: Callable[[], Any]) -> Any:
    """As `cached_bytes`. A fresh value goes through JSON too, so both runs see the same thing."""
    return json.loads(cached_bytes(kind, parts, lambda: json.dumps(build()).encode()))


def holds_any(kind: str) -> bool:
    with contextlib.suppress(OSError), os.scandir(folder()) as entries:
        return any(entry.name.endswith(f".{kind}") for entry in entries)
    return False


def write_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Readers see the old file or the new one, never a part."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, suffix=".partial")
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(data)
        os.replace(temporary, path)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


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
    return data if checksum == _checksum(path, data) else None


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(path, _checksum(path, data) + data)
