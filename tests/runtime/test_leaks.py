"""Each runs in a process of its own, where nothing else allocates."""

import json
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

SCRIPT = """
import gc, json, os
import numpy as np
import tiledsl as tile
from tiledsl import In, Out, f32
from tiledsl.codegen.llvm import worker
from tiledsl.runtime.cpu.loader import Library

N = tile.dims("N")

def adding(number):
    @tile.kernel
    def add(x: In[f32, N], y: Out[f32, N]):
        for n in tile.grid(tile.blocks(N)):
            y[n] = x[n] + number
    return add

def resident(process):
    with open(f"/proc/{{process}}/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 1024

def usage():
    gc.collect()
    child = worker._worker._process
    with open("/proc/self/maps") as maps:
        return dict(
            kib=resident("self"), llvm_kib=child and resident(child.popen.pid) or 0,
            code=sum(" r-xp 00000000 00:00 0" in line for line in maps),
            files=len(os.listdir("/proc/self/fd")), threads=len(os.listdir("/proc/self/task")),
        )

x, long, one = np.zeros(16, np.float32), np.zeros(1 << 20, np.float32), adding(1)
def work(numbers):
    global binary
    for i in numbers:
        {step}

work(range({warm}))
before = usage()
work(range({warm}, {warm} + {count}))
print(json.dumps({{name: now - before[name] for name, now in usage().items()}}))
"""


def growth(tmp_path, **fields):
    (script := tmp_path / "script.py").write_text(SCRIPT.format(**fields))
    return json.loads(subprocess.check_output([sys.executable, script]))


def test_a_million_calls_leave_nothing_behind(tmp_path):
    grown = growth(tmp_path, step="one(x if i % 5000 else long)", warm=20_000, count=1_000_000)
    assert grown["kib"] < 1000 and grown["files"] == grown["threads"] == 0, grown


@pytest.mark.parametrize(
    ("warm", "count"), [(3, 12), pytest.param(520, 1000, marks=pytest.mark.sweep)]
)
def test_kernels_that_are_dropped_leave_nothing_behind(tmp_path, monkeypatch, warm, count):
    """It takes 512 kernels to fill the caches that keep the latest plans."""
    monkeypatch.setenv("TILEDSL_CACHE_DIR", str(tmp_path / "cache"))
    step = "k = adding(i); assert k(x)[0] == k(x)[0] == k(long)[0] == i"
    grown = growth(tmp_path, step=step, warm=warm, count=count)
    assert max(grown["kib"], grown["llvm_kib"]) < 6000, grown
    assert grown["code"] <= 2 and grown["files"] == grown["threads"] == 0, grown


def test_loading_code_again_and_again_leaves_nothing_behind_and_old_code_working(tmp_path):
    step = "binary = binary if i > 0 else one.compile('cpu', x).binary; Library(binary, 'run0')"
    grown = growth(tmp_path, step=step + "; assert one(x)[0] == 1", warm=200, count=500)
    assert grown["kib"] < 2000, grown
