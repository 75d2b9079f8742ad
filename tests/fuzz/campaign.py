"""The commands of `python -m fuzz`."""

import faulthandler
import multiprocessing
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Annotated

import pytest
import typer
from every_gpu import GPUS, compile_what_is_simulated
from fuzz import running
from fuzz.kernels import generate
from fuzz.writing import Recipe

PATIENCE = 600
"""The seconds after which a program counts as hung."""

app = typer.Typer(pretty_exceptions_enable=False)
NAMES = ", ".join((*running.TARGETS, *running.INSTRUCTION_SETS))
Targets = Annotated[list[str] | None, typer.Option(help=f"Any of {NAMES}.")]
DEFAULT_TARGETS = ["cpu", "simulator"]


@app.command()
def run(start: int, stop: int, on: Targets = None, processes: int = 1):
    """Run the seeds from START up to STOP. Exits with 1 if any fails."""
    seeds, kinds = iter(range(start, stop)), defaultdict(list)
    with ThreadPoolExecutor(processes) as threads:
        shares = [threads.submit(_share, seeds, on or DEFAULT_TARGETS) for _ in range(processes)]
    for seed, failure in sorted(
        (pair for share in shares for pair in share.result()), key=lambda p: p[0]
    ):
        kinds[failure.target, failure.kind].append(seed)
    for (target, kind), found in sorted(kinds.items()):
        print(f"{len(found):5} on {target}: {kind}: seeds {' '.join(map(str, found[:8]))}")
    failed = {
        seed for (_, kind), found in kinds.items() if kind != running.TOO_LARGE for seed in found
    }
    print(f"{len(failed)} of {stop - start} programs failed")
    raise typer.Exit(bool(failed))


@app.command()
def reduce(seed: int, on: Targets = None):
    """Print a small program that fails as SEED does, or that program itself if it passes."""
    recipe, targets = Recipe(seed), on or DEFAULT_TARGETS
    if failures := running.run(generate(recipe), targets):
        recipe = running.reduce(recipe, failures[0])
    print(running.describe(generate(recipe), running.run(generate(recipe), targets)))


def _share(seeds, targets):
    """Takes seeds until there are none left. A crash, or a fault on a GPU, ends one process."""
    found, crashed = [], True
    while crashed:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            crashed = False
            for seed in seeds:
                try:
                    failures = process.submit(_run_one, seed, targets).result()
                except BrokenProcessPool:
                    failures = [running.Failure("some target", "crashed or hung", "")]
                if seed % 50 == 0:
                    print(f"reached seed {seed}", flush=True)
                for failure in failures:
                    print(f"seed {seed} on {failure.target}: {failure.kind}", flush=True)
                    found.append((seed, failure))
                if crashed := any(f.kind.startswith(("crashed", "DeviceError")) for f in failures):
                    break
    return found


def _run_one(seed, targets):
    patch = pytest.MonkeyPatch()
    if set(targets) & set(GPUS):
        compile_what_is_simulated(patch)
    faulthandler.enable()
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    try:
        return running.run(generate(Recipe(seed)), targets)
    finally:
        faulthandler.cancel_dump_traceback_later()
        patch.undo()
