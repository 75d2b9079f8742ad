"""Exported code on a CPU. It takes memory from C's library, and starts POSIX threads."""

from __future__ import annotations

from enum import IntEnum, auto

from tiledsl.capability.threads import MAX_THREADS
from tiledsl.codegen.cpu.chip import CACHE_LINE
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.module import Module
from tiledsl.export.interface import Interface
from tiledsl.export.platform import Platform, Site
from tiledsl.export.routine import EXPORTED, NULL, Routine
from tiledsl.runtime.cpu.executor import AMX_REQUEST

_CHUNKS_PER_THREAD = 8
_HELPER = "export.helper"


class _Job(IntEnum):
    """The words that the threads of one launch share. `measure` writes the first three."""

    PROGRAMS = 0
    WORKSPACE_BYTES = auto()
    THREADS = auto()
    WORDS = auto()
    CHUNK = auto()
    NEXT = auto()


class Cpu(Platform):
    parameter: ll.Type | None = ll.I32
    declaration: tuple[str, str] | None = "int", "threads: the most to use, the caller's included"

    def enter(self, f: Routine, interface: Interface) -> None:
        f.require(f.compare("sgt", f.parameters[-1], 0), "`threads` must be at least 1")
        if any(launch["amx"] for launch in self.variants[0].code.launches):
            status = f.external("syscall", ll.I64, *(ll.constant(ll.I64, n) for n in AMX_REQUEST))
            f.fail_if(f.compare("ne", status, 0), "the system does not let this process use AMX")

    def allocate(self, f: Routine, size: ll.Value, zeroed: bool) -> ll.Value:
        address = self._take(f, size)
        f.fail_if(f.compare("eq", address, NULL), "out of memory")
        f.defer(lambda: self._give_back(f, address))
        if zeroed:
            arguments = address, ll.zero(ll.I8), size, ll.zero(ll.I1)
            f.intrinsic("memset", ll.VOID, *arguments, overloads=[ll.PTR, ll.I64])
        return address

    def launch(self, f: Routine, site: Site) -> None:
        names, job = site.variant.code.launches[site.number], f.alloca(ll.Array(ll.I64, len(_Job)))
        f.external(names["measure"], ll.VOID, site.words, job)
        with f.when(f.compare("sgt", _get(f, job, _Job.PROGRAMS), 0)), f.scope():
            workspace = self.allocate(f, _get(f, job, _Job.WORKSPACE_BYTES), zeroed=False)
            self._run(f, names["run"], job, site.words, workspace)

    def notes(self) -> list[str]:
        machine = self.target.llvm
        return [
            f"It needs a CPU with the instructions of {machine.cpu}, and does not test for them.",
            "Link with -pthread -lm. It returns when the kernel is done.",
        ]

    def _take(self, f: Function, size: ll.Value) -> ll.Value:
        """Null if there is not that much."""
        rounded = f.add(f.binary("or", size, CACHE_LINE - 1), 1)
        return f.external("aligned_alloc", ll.PTR, ll.constant(ll.I64, CACHE_LINE), rounded)

    def _give_back(self, f: Function, address: ll.Value) -> None:
        f.external("free", ll.VOID, address)

    def _run(
        self, f: Routine, run: str, job: ll.Value, words: ll.Value, workspace: ll.Value
    ) -> None:
        programs = _get(f, job, _Job.PROGRAMS)
        threads = f.lanewise("smin", f.resize(f.parameters[-1], ll.I64), programs)
        threads = f.lanewise("smin", threads, ll.constant(ll.I64, MAX_THREADS))
        chunk = f.add(f.binary("udiv", programs, f.mul(threads, _CHUNKS_PER_THREAD)), 1)
        for place, value in (_Job.WORDS, words), (_Job.CHUNK, chunk), (_Job.NEXT, ll.zero(ll.I64)):
            f.store(value, f.offset(job, place, ll.I64))
        helper, handles = self._helper(f.module, run), f.alloca(ll.Array(ll.I64, MAX_THREADS))
        # A thread that cannot start, or has no memory, leaves its share to the others.
        with f.loop(1, threads, carried=[ll.zero(ll.I64)]) as starting:
            (count,) = starting.carried
            handle = f.offset(handles, count, ll.I64)
            status = f.external("pthread_create", ll.I32, handle, NULL, helper, job)
            starting.carried = [f.add(count, f.resize(f.compare("eq", status, 0), ll.I64))]
        _work(f, run, job, workspace)
        with f.loop(0, starting.carried[0]) as joining:
            handle = f.load(ll.I64, f.offset(handles, joining.index, ll.I64))
            f.external("pthread_join", ll.I32, handle, NULL)

    def _helper(self, module: Module, run: str) -> ll.Value:
        name = f"{_HELPER}.{run}"
        f = Function(module, name, [ll.PTR], ll.PTR, qualifiers=["internal"], attributes=EXPORTED)
        (job,) = f.parameters
        workspace = self._take(f, _get(f, job, _Job.WORKSPACE_BYTES))
        with f.when(f.compare("ne", workspace, NULL)):
            _work(f, run, job, workspace)
            self._give_back(f, workspace)
        f.ret(NULL)
        return f.address


def run_programs(
    f: Function, run: str, words: ll.Value, workspace: ll.Value, *span_and_fresh: ll.Value
) -> None:
    f.external(run, ll.VOID, words, workspace, *span_and_fresh, NULL, NULL)


def _get(f: Function, job: ll.Value, place: _Job, type_: ll.Type = ll.I64) -> ll.Value:
    return f.load(type_, f.offset(job, place, ll.I64))


def _work(f: Function, run: str, job: ll.Value, workspace: ll.Value) -> None:
    """Takes chunks of programs until none are left."""
    programs, chunk = _get(f, job, _Job.PROGRAMS), _get(f, job, _Job.CHUNK)

    def take() -> ll.Value:
        return f.atomic("add", f.offset(job, _Job.NEXT, ll.I64), chunk)

    def is_left(first: ll.Value, _fresh: ll.Value) -> ll.Value:
        return f.compare("ult", first, programs)

    with f.repeat(is_left, [take(), ll.constant(ll.I32, 1)]) as state:
        first, fresh = state
        last = f.lanewise("umin", f.add(first, chunk), programs)
        run_programs(f, run, _get(f, job, _Job.WORDS, ll.PTR), workspace, first, last, fresh)
        state[:] = take(), ll.zero(ll.I32)
