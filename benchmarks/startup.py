"""What a new process pays for tiledsl: `python -m benchmarks.startup`.

Each figure is the least over several processes, by the wall clock, with the kernel in the cache.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 15
LIMIT = 0.1

_SCRIPT = """
import json, time
import numpy as np

start = time.perf_counter()
import tiledsl as tile
from tiledsl import In, Out, f32

imported = time.perf_counter()
M, N, K = tile.dims("M N K")

@tile.kernel
def matmul(a: In[f32, M, K], b: In[f32, K, N], c: Out[f32, M, N]):
    for m, n in tile.grid(tile.blocks(M), tile.blocks(N)):
        acc = tile.zeros((m, n), f32)
        for k in tile.blocks(K):
            acc = tile.dot(a[m, k], b[k, n], acc)
        c[m, n] = acc

c = matmul(np.ones((64, 64), np.float32), np.ones((64, 64), np.float32))
called = time.perf_counter()
assert (c == 64).all()
print(json.dumps({"import, after NumPy's": imported - start, "first call": called - imported}))
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "script.py")).write_text(_SCRIPT)
        environment = {**os.environ, "TILEDSL_CACHE_DIR": f"{folder}/cache"}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        _filling_the_caches, *rounds = (
            json.loads(subprocess.check_output([sys.executable, script], env=environment))
            for _ in range(1 + ROUNDS)
        )
    for name in rounds[0]:
        least = min(each[name] for each in rounds)
        verdict = "meets" if least < LIMIT else "misses"
        print(f"{name:24}{1000 * least:6.0f} ms  {verdict} {1000 * LIMIT:.0f} ms")


if __name__ == "__main__":
    main()
