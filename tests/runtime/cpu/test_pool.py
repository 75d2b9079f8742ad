"""Each scene runs in a process of its own, with four threads, so that a hang ends only that."""

import dataclasses
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tiledsl as tile
from tiledsl import In, InOut, Sorted, i32, i64, kernels
from tiledsl.capability import load_target

B, N = tile.dims("B N")
THREADS = 4
SCENES = []


@tile.kernel
def bump(x: InOut[i32, N]):
    for n in tile.grid(tile.blocks(N, size=1000)):
        x[n] += 1


@tile.kernel
def bump_groups(offsets: In[Sorted[i32], B + 1], x: InOut[i32, N]):
    for b in tile.grid(B):
        for n in tile.grid(tile.blocks(offsets[b], offsets[b + 1], size=7)):
            x[n] += 1


@tile.kernel
def spin(rounds: In[i64, B], x: InOut[i64, B]):
    for b in tile.grid(B):
        state = x[b]
        for _ in range(rounds[b]):
            state = state * state + 1
        x[b] = state


@tile.kernel
def first_outlasts_the_others(count: InOut[i32, ()], programs: int):
    for program in tile.grid(programs):
        done = tile.atomic_add(count, (), 1) + 1
        while program == 0 and done < programs:
            done = tile.atomic_add(count, (), 0)


def scene(function):
    SCENES.append(function.__name__)
    return function


def bumps_each_once(length, calls=1):
    x = np.zeros(length, np.int32)
    for _ in range(calls):
        bump(x)
    return (x == calls).all()


def running_threads():
    return len(os.listdir("/proc/self/task"))


@scene
def every_program_runs_exactly_once():
    assert all(bumps_each_once(length, 200) for length in (1, 99_999, 300_001, 1_000_003))
    bump_groups(np.array([0, 0, 3, 90_000, 90_001], np.int32), x := np.zeros(90_001, np.int32))
    assert (x == 1).all()


@scene
def threads_start_only_for_large_work_and_then_sleep():
    assert bumps_each_once(3000)
    before = running_threads()
    assert bumps_each_once(10_000_000)
    assert running_threads() == before + THREADS - 1
    time.sleep(0.1)
    start = time.process_time()
    time.sleep(0.2)
    assert time.process_time() - start < 0.05
    assert bumps_each_once(10_000_000)


@scene
def others_take_the_programs_behind_a_long_one():
    """The first program ends only once the rest of its own thread's run has been done."""
    first_outlasts_the_others(count := np.zeros((), np.int32), 8 * THREADS)
    assert count == 8 * THREADS


@scene
def eight_threads_call_at_once():
    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(bumps_each_once, range(500_000, 500_008), [100] * 8))


@scene
def a_child_forked_during_a_launch_has_a_pool_of_its_own():
    assert bumps_each_once(1_000_000)
    with ThreadPoolExecutor(1) as other:
        busy = other.submit(bumps_each_once, 1_000_000, 1000)
        time.sleep(0.02)
        if (child := os.fork()) == 0:
            os._exit(not (bumps_each_once(1_000_000, 10) and running_threads() == THREADS))
        assert os.waitpid(child, 0)[1] == 0
        assert busy.result()


@scene
def reproducible_bits_do_not_depend_on_the_threads():
    alone = dataclasses.replace(load_target("cpu"), cores=1)
    x = np.random.default_rng(0).standard_normal((400, 400), np.float32)
    for kernel, arrays in (
        (kernels.softmax, [x]),
        (kernels.layer_norm, [x, *x[:2]]),
        (kernels.matmul, [x, x]),
    ):
        strict = tile.kernel(requires=[tile.REPRODUCIBLE])(kernel.definition.fn)
        assert strict(*arrays).tobytes() == strict.on(alone)(*arrays).tobytes()
    assert running_threads() >= THREADS


@scene
def an_interrupt_ends_an_endless_launch():
    forever = 2**62
    spin(np.ones(2, np.int64), np.zeros(2, np.int64))
    for rounds in ([forever], [forever] * 9, [10**7, forever]):
        # The timer is a Python thread, so it fires only if the launch has released the GIL.
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            spin(np.array(rounds), np.zeros(len(rounds), np.int64))
    assert bumps_each_once(1_000_000)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@pytest.mark.parametrize("name", SCENES)
def test_the_pool(name):
    environment = {**os.environ, "TILEDSL_NUM_THREADS": str(THREADS), "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, __file__, name], env=environment, timeout=120, check=True)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    globals()[sys.argv[1]]()
