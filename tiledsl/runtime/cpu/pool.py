"""The thread pool, as LLVM text. It uses Python's own portable threads and locks, but not its GIL.

A launch deals its programs out in one run for each thread, the caller included. A thread that ends
its own run takes from the others', so the caller never waits for one that has not woken yet. Idle
threads spin briefly, then sleep. While one launch has the pool, any other runs on its caller alone.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum, auto

from tiledsl.capability.threads import MAX_THREADS
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.module import Module
from tiledsl.codegen.llvm.types import I32, I64, PTR, VOID, Value

_SPIN_NANOSECONDS = 200_000
_POLL_NANOSECONDS = 50_000_000
_CHUNKS_PER_THREAD = 32
_KEPT_WORKSPACE = 64 << 20
"""A larger one is freed after its launch."""
_HUGE_PAGE = 2 << 20
_ORDER = "seq_cst"


class Entry(IntEnum):
    """The words of what `launch` is given for a grid. Each is an address, but for the last."""

    MEASURE = 0
    RUN = auto()
    MOST_THREADS = auto()


class _Job(IntEnum):
    """The words of a launch, which lives on its caller's stack."""

    PROGRAMS = 0
    WORKSPACE_BYTES = auto()
    THREADS = auto()
    RUN = auto()
    WORDS = auto()
    CANCELLED = auto()
    PYTHON_STATE = auto()
    LAST_POLL = auto()


class _Pool(IntEnum):
    """Words that different threads write lie in different cache lines."""

    EPOCH = 0
    INVITED = auto()
    JOB = 16
    ACTIVE = 32
    TAKEN = 48
    STARTED = auto()
    SPARE = auto()
    SPARE_BYTES = auto()
    END = 64


class _Thread(IntEnum):
    NEXT = 0
    STOP = auto()
    SLEEPING = 16
    LOCK = auto()
    END = 32


def pool_text(triple: str, huge_pages: int | None) -> str:
    """It exports `i32 launch(entry, words, stream)`, for use with the GIL, and `forget()`.

    `huge_pages` is the advice that asks the system for them, if it has one.
    """
    return str(_PoolBuilder(triple, huge_pages).module)


def _number(value: int) -> Value:
    return ll.constant(I64, value)


class _Routine(Function):
    """A function with shorthands for records of words."""

    def word(self, record: Value, place: int) -> Value:
        return self.offset(record, place, I64)

    def get(self, record: Value, place: int, type_: ll.Type = I64) -> Value:
        return self.atomic_load(type_, self.word(record, place), _ORDER)

    def set(self, record: Value, place: int, value: Value | int, ordering: str = "release") -> None:
        value = _number(value) if isinstance(value, int) else value
        self.atomic_store(value, self.word(record, place), ordering)

    def update(self, opcode: str, record: Value, place: int, value: Value | int) -> Value:
        value = _number(value) if isinstance(value, int) else value
        return self.atomic(opcode, self.word(record, place), value, _ORDER)

    def is_set(self, value: Value) -> Value:
        return self.compare("ne", value, ll.zero(value.type))

    def is_clear(self, value: Value) -> Value:
        return self.compare("eq", value, ll.zero(value.type))

    def now(self) -> Value:
        time, universal = self.alloca(ll.Array(I64, 2)), ll.constant(I32, 1)
        self.external("timespec_get", I32, time, universal)
        return self.add(self.mul(self.get(time, 0), 10**9), self.get(time, 1))

    def within(self, start: Value, nanoseconds: int) -> Value:
        """It is false too if the clock has been set back."""
        return self.compare("ult", self.sub(self.now(), start), nanoseconds)


class _PoolBuilder:
    def __init__(self, triple: str, huge_pages: int | None) -> None:
        self.module = Module(triple)
        self._triple = triple
        self._huge_pages = huge_pages
        self._pool, self._threads = (
            self.module.variable(name, ll.zero(ll.Array(I64, words)), align=128)
            for name, words in (("pool", _Pool.END), ("threads", MAX_THREADS * _Thread.END))
        )
        self._poll_worker = self._define("poll_worker", [PTR], I32, self._build_poll_worker)
        self._poll_caller = self._define("poll_caller", [PTR], I32, self._build_poll_caller)
        self._work = self._define("work", [PTR, I64, PTR, PTR], VOID, self._build_work)
        self._serve = self._define("serve", [PTR], VOID, self._build_serve)
        self._define("launch", [PTR, PTR, I64], I32, self._build_launch)
        self._define("forget", [], VOID, self._build_forget)

    def _define(
        self, name: str, parameters: list[ll.Type], result: ll.Type, build: Callable[..., None]
    ) -> Value:
        f = _Routine(self.module, name, parameters, result, attributes={"nounwind": None})
        build(f, *f.parameters)
        return f.address

    def _thread(self, f: _Routine, number: Value) -> Value:
        return f.offset(self._threads, f.mul(number, _Thread.END), I64)

    def _build_launch(self, f: _Routine, entry: Value, words: Value, _stream: Value) -> None:
        job, space = f.alloca(ll.Array(I64, len(_Job))), f.alloca(ll.Array(I64, 2))
        f.call(f.get(entry, Entry.MEASURE, PTR), VOID, words, job)
        for place, value in (
            (_Job.RUN, f.get(entry, Entry.RUN, PTR)),
            (_Job.WORDS, words),
            (_Job.CANCELLED, _number(0)),
            (_Job.LAST_POLL, _number(0)),
        ):
            f.set(job, place, value)
        # The GIL guards the spare workspace, and who has the pool.
        self._swap_spare(f, space, empty=True)
        workspace = self._grow(f, space, f.get(job, _Job.WORKSPACE_BYTES))
        with f.when(f.is_clear(workspace)):
            f.external("PyErr_NoMemory", PTR)
        f.return_if(f.is_clear(workspace), ll.constant(I32, -1))
        f.choose(
            f.is_clear(f.get(job, _Job.THREADS)),
            lambda: self._run_alone(f, job, workspace, ll.zero(PTR)),
            lambda: self._run_released(f, job, workspace, f.get(entry, Entry.MOST_THREADS)),
        )
        self._trim(f, space)
        self._swap_spare(f, space, empty=False)
        with f.when(f.is_set(unwanted := f.get(space, 0, PTR))):
            f.external("free", VOID, unwanted)
        f.ret(f.resize(f.is_set(f.get(job, _Job.CANCELLED)), I32, signed=True))

    def _swap_spare(self, f: _Routine, space: Value, *, empty: bool) -> None:
        for place in (0, 1):
            held = _number(0) if empty else f.get(space, place)
            f.set(space, place, f.get(self._pool, _Pool.SPARE + place))
            f.set(self._pool, _Pool.SPARE + place, held)

    def _grow(self, f: _Routine, space: Value, size: Value) -> Value:
        """`space` is an address and a size. Gives that address, which is null if memory ran out."""
        with f.when(f.compare("uge", size, f.get(space, 1))):
            f.external("free", VOID, f.get(space, 0, PTR))
            large = f.compare("uge", size, _HUGE_PAGE // 8)
            unit = f.select(large, _number(_HUGE_PAGE), 4096)
            rounded = f.mul(f.add(f.binary("udiv", size, unit), 1), unit)
            address = f.external("aligned_alloc", PTR, unit, rounded)
            if self._huge_pages is not None:
                # Panels on small pages collide in the cache, and miss in the page table's.
                with f.when(f.binary("and", large, f.is_set(address))):
                    f.external("madvise", I32, address, rounded, ll.constant(I32, self._huge_pages))
            f.set(space, 0, address)
            f.set(space, 1, f.select(f.is_set(address), rounded, 0))
        return f.get(space, 0, PTR)

    def _trim(self, f: _Routine, space: Value) -> None:
        with f.when(f.compare("ugt", f.get(space, 1), _KEPT_WORKSPACE)):
            f.external("free", VOID, f.get(space, 0, PTR))
            f.set(space, 0, 0)
            f.set(space, 1, 0)

    def _run(
        self,
        f: _Routine,
        job: Value,
        workspace: Value,
        span: tuple[Value, Value],
        fresh: Value,
        poll: Value,
    ) -> None:
        words = f.get(job, _Job.WORDS, PTR)
        f.call(f.get(job, _Job.RUN, PTR), VOID, words, workspace, *span, fresh, poll, job)

    def _run_alone(self, f: _Routine, job: Value, workspace: Value, poll: Value) -> None:
        everything = _number(0), f.get(job, _Job.PROGRAMS)
        self._run(f, job, workspace, everything, ll.constant(I32, 1), poll)

    def _run_released(self, f: _Routine, job: Value, workspace: Value, most: Value) -> None:
        pool = self._pool
        wanted = f.lanewise("smin", f.get(job, _Job.THREADS), f.get(job, _Job.PROGRAMS))
        wanted = f.select(
            f.is_set(f.get(pool, _Pool.TAKEN)), _number(1), f.lanewise("smin", wanted, most)
        )
        with f.when(f.compare("sgt", wanted, 1)):
            self._start_threads(f, wanted)
        threads = f.lanewise("smin", wanted, f.get(pool, _Pool.STARTED))
        shared = f.compare("sgt", threads, 1)
        with f.when(shared):
            f.set(pool, _Pool.TAKEN, 1)
        f.set(job, _Job.THREADS, threads)
        f.set(job, _Job.PYTHON_STATE, f.external("PyEval_SaveThread", PTR))
        f.choose(
            shared,
            lambda: self._run_shared(f, job, workspace, threads),
            lambda: self._run_alone(f, job, workspace, self._poll_caller),
        )
        f.external("PyEval_RestoreThread", VOID, f.get(job, _Job.PYTHON_STATE, PTR))
        with f.when(shared):
            f.set(pool, _Pool.TAKEN, 0)

    def _start_threads(self, f: _Routine, wanted: Value) -> None:
        """Number 0 is the caller. If the system refuses a thread, those so far have to do."""

        def goes_on(number: Value, refused: Value) -> Value:
            return f.binary("and", f.compare("slt", number, wanted), f.is_clear(refused))

        first = f.get(self._pool, _Pool.STARTED), ll.constant(ll.I1, False)
        with f.repeat(goes_on, first) as state:
            number = state[0]
            thread, lock = self._thread(f, number), f.external("PyThread_allocate_lock", PTR)

            def start() -> list[Value]:
                f.external("PyThread_acquire_lock", I32, lock, ll.constant(I32, 1))
                f.set(thread, _Thread.LOCK, lock)
                f.set(thread, _Thread.SLEEPING, 0)
                argument = f.cast("inttoptr", number, PTR)
                return f.choose(
                    f.is_set(number),
                    lambda: [f.external("PyThread_start_new_thread", I64, self._serve, argument)],
                    lambda: [number],
                )

            (identity,) = f.choose(f.is_set(lock), start, lambda: [_number(-1)])
            refused = f.compare("eq", identity, -1)
            state[:] = f.select(refused, number, f.add(number, 1)), refused
        f.set(self._pool, _Pool.STARTED, state[0])

    def _run_shared(self, f: _Routine, job: Value, workspace: Value, threads: Value) -> None:
        pool, programs = self._pool, f.get(job, _Job.PROGRAMS)
        each, extra = f.binary("udiv", programs, threads), f.binary("urem", programs, threads)
        with f.loop(0, threads) as loop:
            for place, number in ((_Thread.NEXT, loop.index), (_Thread.STOP, f.add(loop.index, 1))):
                start = f.add(f.mul(number, each), f.lanewise("umin", number, extra))
                f.set(self._thread(f, loop.index), place, start)
        f.set(pool, _Pool.JOB, job)
        f.set(pool, _Pool.INVITED, threads)
        f.update("add", pool, _Pool.EPOCH, 1)
        f.call(self._work, VOID, job, _number(0), workspace, self._poll_caller)
        f.set(pool, _Pool.JOB, 0, _ORDER)

        def busy() -> Value:
            return f.is_set(f.get(pool, _Pool.ACTIVE))

        self._spin(f, busy)
        with f.repeat(busy):
            self._sleep(f, self._threads, busy, _POLL_NANOSECONDS // 1000)
            f.call(self._poll_caller, I32, job)

    def _build_work(
        self, f: _Routine, job: Value, own: Value, workspace: Value, poll: Value
    ) -> None:
        threads = f.get(job, _Job.THREADS)
        # Each wakes two more, so that no one pays for waking them all.
        for child in (1, 2):
            with f.when(f.compare("slt", number := f.add(f.mul(own, 2), child), threads)):
                self._wake(f, self._thread(f, number))
        chunks = f.mul(threads, _CHUNKS_PER_THREAD)
        chunk = f.add(f.binary("udiv", f.get(job, _Job.PROGRAMS), chunks), 1)
        with f.loop(0, threads, carried=[ll.constant(I32, 1)]) as loop:
            thread = self._thread(f, f.binary("urem", f.add(own, loop.index), threads))
            stop = f.get(thread, _Thread.STOP)

            def unfinished(_: Value) -> Value:
                left = f.compare("ult", f.get(thread, _Thread.NEXT), stop)
                return f.binary("and", left, f.is_clear(f.get(job, _Job.CANCELLED)))

            with f.repeat(unfinished, loop.carried) as fresh:
                first = f.lanewise("umin", f.update("add", thread, _Thread.NEXT, chunk), stop)
                span = first, f.lanewise("umin", f.add(first, chunk), stop)
                self._run(f, job, workspace, span, fresh[0], poll)
                fresh[0] = ll.constant(I32, 0)
                f.call(poll, I32, job)
            loop.carried = fresh
        f.ret()

    def _build_serve(self, f: _Routine, argument: Value) -> None:
        pool, own = self._pool, f.cast("ptrtoint", argument, I64)
        space = f.alloca(ll.Array(I64, 2))
        f.store(ll.zero(ll.Array(I64, 2)), space)
        with f.repeat(lambda _: ll.constant(ll.I1, True), [_number(-1)]) as seen:

            def idle() -> Value:
                same = f.compare("eq", f.get(pool, _Pool.EPOCH), seen[0])
                return f.binary("or", same, f.compare("sge", own, f.get(pool, _Pool.INVITED)))

            self._spin(f, idle)
            with f.repeat(idle):
                self._sleep(f, self._thread(f, own), idle, -1)
            seen[0] = f.get(pool, _Pool.EPOCH)
            # Its caller keeps a job alive from before it is withdrawn until nobody is active.
            f.update("add", pool, _Pool.ACTIVE, 1)
            with (
                f.when(f.is_set(job := f.get(pool, _Pool.JOB, PTR))),
                f.when(f.compare("slt", own, f.get(job, _Job.THREADS))),
                f.when(
                    f.is_set(workspace := self._grow(f, space, f.get(job, _Job.WORKSPACE_BYTES)))
                ),
            ):
                f.call(self._work, VOID, job, own, workspace, self._poll_worker)
            with f.when(f.compare("eq", f.update("sub", pool, _Pool.ACTIVE, 1), 1)):
                self._wake(f, self._threads)
            self._trim(f, space)
        f.ret()

    def _spin(self, f: _Routine, waiting: Callable[[], Value]) -> None:
        start = f.now()
        with f.repeat(lambda: f.binary("and", waiting(), f.within(start, _SPIN_NANOSECONDS))):
            if self._triple.startswith("x86_64"):
                f.intrinsic("x86.sse2.pause", VOID)

    def _sleep(
        self, f: _Routine, thread: Value, waiting: Callable[[], Value], microseconds: int
    ) -> None:
        """Whoever clears the flag of another thread releases that thread's lock once."""
        lock, uninterrupted = f.get(thread, _Thread.LOCK, PTR), ll.constant(I32, 0)

        def acquire(timeout: int) -> list[Value]:
            return [
                f.external(
                    "PyThread_acquire_lock_timed", I32, lock, _number(timeout), uninterrupted
                )
            ]

        f.set(thread, _Thread.SLEEPING, 1, _ORDER)
        (woken,) = f.choose(waiting(), lambda: acquire(microseconds), lambda: [ll.zero(I32)])
        with (
            f.when(f.is_clear(woken)),
            f.when(f.is_clear(f.update("xchg", thread, _Thread.SLEEPING, 0))),
        ):
            acquire(-1)

    def _wake(self, f: _Routine, thread: Value) -> None:
        with (
            f.when(f.is_set(f.get(thread, _Thread.SLEEPING))),
            f.when(f.is_set(f.update("xchg", thread, _Thread.SLEEPING, 0))),
        ):
            f.external("PyThread_release_lock", VOID, f.get(thread, _Thread.LOCK, PTR))

    def _build_poll_worker(self, f: _Routine, job: Value) -> None:
        f.ret(f.resize(f.get(job, _Job.CANCELLED), I32))

    def _build_poll_caller(self, f: _Routine, job: Value) -> None:
        """Lets Python handle signals. If a handler raises, the job is cancelled."""
        f.return_if(f.is_set(f.get(job, _Job.CANCELLED)), ll.constant(I32, 1))
        with f.when(f.is_clear(f.get(job, _Job.LAST_POLL))):
            f.set(job, _Job.LAST_POLL, f.now())
        f.return_if(f.within(f.get(job, _Job.LAST_POLL), _POLL_NANOSECONDS), ll.constant(I32, 0))
        f.external("PyEval_RestoreThread", VOID, f.get(job, _Job.PYTHON_STATE, PTR))
        raised = f.is_set(f.external("PyErr_CheckSignals", I32))
        f.set(job, _Job.PYTHON_STATE, f.external("PyEval_SaveThread", PTR))
        f.set(job, _Job.LAST_POLL, f.now())
        f.set(job, _Job.CANCELLED, f.resize(raised, I64))
        f.ret(f.resize(raised, I32))

    def _build_forget(self, f: _Routine) -> None:
        """In a forked child, which has none of the threads."""
        for place in (_Pool.JOB, _Pool.ACTIVE, _Pool.TAKEN, _Pool.STARTED):
            f.set(self._pool, place, 0)
        f.ret()
