import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import tiledsl as tile
from tiledsl import In, Out, f32
from tiledsl.forks import cached_property

(N,) = tile.dims("N")
X = np.ones(100, np.float32)


@tile.kernel
def double(x: In[f32, N], y: Out[f32, N]):
    for n in tile.grid(tile.blocks(N)):
        y[n] = 2 * x[n]


SCENES = {
    "call": lambda: all((double(X) == 2).all() for _ in range(3)),
    "simulate": lambda: (double.on("sm_80", simulate=True)(X) == 2).all(),
    "check": lambda: double.check().ok,
    "compile": lambda: ".entry" in double.compile("sm_80", X).asm,
    "explain": lambda: "double" in str(double.explain("sm_80", X)),
}


def fork_during_the_imports_of(work):
    """Another thread does the work. Whenever it is within an import, a child does the work too."""
    importing, results, children = threading.Event(), [], []
    other = threading.Thread(target=lambda: results.append(work()))

    def linger(event, arguments):
        is_module = event == "exec" and arguments[0].co_filename.endswith(".py")
        if is_module and threading.current_thread() is other and not importing.is_set():
            importing.set()
            time.sleep(0.05)

    sys.addaudithook(linger)
    other.start()
    while other.is_alive():
        if importing.wait(0.01):
            if (child := os.fork()) == 0:
                signal.alarm(90)
                os._exit(not work())
            children.append(child)
            importing.clear()
    assert results == [True]
    assert {os.waitpid(child, 0)[1] for child in children} == {0}


@pytest.mark.parametrize("name", SCENES)
def test_a_child_forked_during_first_uses_in_another_thread_works(name, tmp_path):
    """In a new process, where nothing has been imported or compiled for it yet."""
    environment = {**os.environ, "TILEDSL_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, __file__, name], env=environment, timeout=180, check=True)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_reads_a_property_that_another_thread_was_working_out():
    started, forked = threading.Event(), threading.Event()

    class Slow:
        @cached_property
        def value(self):
            if not started.is_set():
                started.set()
                forked.wait()
            return object()

    slow = Slow()
    threading.Thread(target=lambda: slow.value, daemon=True).start()
    started.wait()
    if (child := os.fork()) == 0:
        signal.alarm(10)
        os._exit(slow.value is not slow.value)
    forked.set()
    assert os.waitpid(child, 0)[1] == 0


if __name__ == "__main__":
    fork_during_the_imports_of(SCENES[sys.argv[1]])
