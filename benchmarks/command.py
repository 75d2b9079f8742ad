"""Times kernels beside their peers, and prints each peer's time over ours."""

from __future__ import annotations

import argparse
import importlib
import json
import multiprocessing
import os
import pkgutil
import platform
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import threadpoolctl

from benchmarks import rows
from benchmarks.harness import OURS, Row, Timing, measure, summary
from tiledsl.capability import load_target
from tiledsl.capability.threads import usable_threads

FORMAT = 1
_THREAD_VARIABLES = tuple(f"{name}_NUM_THREADS" for name in ("TILEDSL", "OMP", "MKL", "OPENBLAS"))


def row_names() -> list[str]:
    names = (module.name.upper() for module in pkgutil.iter_modules(rows.__path__))
    return sorted(names, key=lambda name: (name[0], int(name[1:])))


def load(name: str) -> Row:
    row: Row = importlib.import_module(f"{rows.__name__}.{name.lower()}").ROW
    return row


def describe(timing: Timing) -> str:
    ours, theirs = timing.seconds[OURS], timing.seconds[timing.peer]
    rate = f"  {timing.flops / ours / 1e9:,.0f} GFLOP/s" if timing.flops else ""
    times = f"{ours * 1e6:12,.2f} µs, {timing.peer} {theirs * 1e6:,.2f} µs"
    rate += f"  (predicted {timing.predicted * 1e6:,.0f} µs)" if timing.predicted else ""
    rate += "".join(f"; {name} {figure:,.1f}" for name, figure in timing.notes.items())
    return f"  {timing.case:36} {timing.ratio:5.2f} {times}{rate}"


def run(names: list[str], options: argparse.Namespace) -> list[dict[str, Any]]:
    results = []
    for name in names:
        row, timings = load(name), []
        threads = {"threads": usable_threads()} if row.threaded else {}
        print(f"{name} {row.title}", *(f"({n} threads)" for n in threads.values()), flush=True)
        for case in row.cases():
            if options.match in case.name:
                timings.append(measure(case, row.timer, options.rounds))
                print(describe(timings[-1]), flush=True)
        if timings:
            found = summary(row, timings)
            verdict = "meets" if found["met"] else "misses"
            print(f"  {'mean':36} {found['figure']:5.2f}  {verdict} {row.must:.2f}", flush=True)
            libraries = threadpoolctl.threadpool_info()
            results.append({"row": name, **threads, **found, "libraries": libraries})
    return results


def run_with(threads: int, names: list[str], options: argparse.Namespace) -> list[dict[str, Any]]:
    """In a new process, since each library reads its number of threads as it starts."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)))
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, spawn) as process:
        # Inductor would reuse code that it made for another number of threads.
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        return process.submit(run, names, options).result()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", type=str.upper, help=f"of {', '.join(row_names())}")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--match", default="", metavar="TEXT", help="only cases with this name")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, nargs="+", help="by default, 1 and then all cores")
    options = parser.parse_args()
    if unknown := sorted({*options.rows} - {*row_names()}):
        parser.error(f"there is no row {unknown[0]}; there are {', '.join(row_names())}")
    if min([options.rounds, *(options.threads or ())]) < 1:
        parser.error("--rounds and --threads must be at least 1")
    if options.json and (options.json.is_dir() or not os.access(options.json.parent, os.W_OK)):
        parser.error(f"cannot write {options.json}")

    chosen = {}
    for name in options.rows or row_names():
        if reason := load(name).unavailable():
            print(f"{name} is skipped: {reason}")
        else:
            chosen[name] = load(name)
    machine = {"platform": platform.platform(), "cpu": load_target("cpu").description}
    results = run([name for name, row in chosen.items() if not row.threaded], options)
    if threaded := [name for name, row in chosen.items() if row.threaded]:
        for threads in dict.fromkeys(options.threads or (1, usable_threads())):
            results += run_with(threads, threaded, options)
    if options.json:
        options.json.write_text(
            json.dumps({"format": FORMAT, **machine, "rows": results}, indent=1)
        )
