"""Runs LLVM in another process, where its aborts become errors."""

from __future__ import annotations

import atexit
import marshal
import os
import signal
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol

import llvmlite

from tiledsl.errors import CompilerError
from tiledsl.frozen import frozen

LLVM_VERSION: str = llvmlite.__version__
"""Belongs in the key of any cached code."""
MOST_JOBS = 100
"""LLVM keeps some 50 KB of every job, so the process is then replaced."""


class Machine(Protocol):
    @property
    def triple(self) -> str: ...
    @property
    def cpu(self) -> str: ...
    @property
    def features(self) -> str:
        """In LLVM's form: `+avx2,+fma`."""


@frozen()
class Compiled:
    """What was not asked for is empty."""

    asm: str
    binary: bytes


def compile_module(
    text: str,
    machine: Machine,
    *,
    asm: bool = True,
    binary: bool = False,
    quick: bool = False,
    reloc: Literal["default", "static", "pic"] = "default",
    linked: Sequence[str] = (),
) -> Compiled:
    """Verifies, optimizes and compiles LLVM text to assembly, an object file, or both.

    `quick` only simplifies each function. It neither inlines, unrolls nor vectorizes, which suits
    GPU code, whose lowering has done all three. The `linked` modules become private parts of it.
    """
    job = {
        "text": text,
        "linked": list(linked),
        "triple": machine.triple,
        "cpu": machine.cpu,
        "features": machine.features,
        "asm": asm,
        "binary": binary,
        "quick": quick,
        "reloc": reloc,
    }
    reply = _worker.ask(marshal.dumps(job))
    if isinstance(reply, str):
        raise CompilerError(f"LLVM could not compile for {machine.cpu}: {reply.strip()}")
    return Compiled(*reply)


def start() -> None:
    """Starts the process without waiting for it, so that it loads LLVM while other work goes on."""
    _worker.start()


class _Process:
    def __init__(self) -> None:
        # A process whose code is all cached never needs these.
        import subprocess
        import tempfile

        program = Path(__file__).with_name("worker_main.py")
        libraries = Path(llvmlite.__file__).parent.parent
        self.jobs = 0
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        # A session of its own keeps Ctrl-C from reaching it. Writes are unbuffered, so that a
        # forked child inherits no part of a job that it might flush.
        self.popen = subprocess.Popen(
            [sys.executable, "-I", "-S", program, libraries],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
            start_new_session=True,
        )

    def ask(self, job: bytes) -> tuple[str, bytes] | str:
        assert self.popen.stdin and self.popen.stdout
        self.jobs += 1
        unsent = memoryview(job)
        while unsent:
            unsent = unsent[self.popen.stdin.write(unsent) :]
        with open(self.popen.stdout.fileno(), "rb", closefd=False) as replies:
            reply: tuple[str, bytes] | str = marshal.load(replies)
        return reply

    def last_words(self) -> str:
        status = self.popen.wait()
        self.log.seek(0)
        return f"{self.log.read().decode(errors='replace')[-2000:]}(it ended with status {status})"

    def close_files(self) -> None:
        for file in (self.popen.stdin, self.popen.stdout, self.log):
            assert file
            file.close()

    def end(self) -> None:
        self.popen.kill()
        self.popen.wait()
        self.close_files()


class _Worker:
    """One process, started on demand, that does one job at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: _Process | None = None

    def start(self) -> None:
        if self._process is None:
            with self._lock:
                self._running()

    def ask(self, job: bytes, again: bool = True) -> tuple[str, bytes] | str:
        with self._lock:
            process = self._running()
            try:
                return process.ask(job)
            except (EOFError, BrokenPipeError):
                words = process.last_words()
            except BaseException:
                # Otherwise the next job would get the reply to this interrupted one.
                self.stop()
                raise
        # LLVM never ends itself in these ways, so the job may well succeed in a new process.
        killed = -process.popen.returncode in (signal.SIGKILL, signal.SIGTERM)
        return self.ask(job, again=False) if killed and again else words

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.end()

    def disown(self) -> None:
        """In a forked child: the process is the parent's, and the lock may be held for ever."""
        if self._process is not None:
            self._process.close_files()
            self._process.popen.returncode = 0
        self._lock, self._process = threading.Lock(), None

    def _running(self) -> _Process:
        if (old := self._process) and (old.popen.poll() is not None or old.jobs >= MOST_JOBS):
            self.stop()
        if self._process is None:
            try:
                self._process = _Process()
            except OSError as error:
                raise CompilerError(f"cannot start the process that runs LLVM: {error}") from error
        return self._process


_worker = _Worker()
atexit.register(_worker.stop)
os.register_at_fork(after_in_child=_worker.disown)
