"""The file of schedules that tuning has found fastest. Users may commit it."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tiledsl import cache
from tiledsl.codegen.backend import Plan, Problem
from tiledsl.errors import ArgumentError, KernelError, TileError
from tiledsl.files import write_atomically
from tiledsl.runtime.scalars import read_pin
from tiledsl.runtime.stages import Specialization

FORMAT = 1

Pins = Mapping[str, int]


def winning_plan(special: Specialization, problem: Problem, pins: Pins) -> Plan | None:
    """`pins` are those that the user had set when tuning."""
    if not (winners := read_winners()) or (key := _key(special, problem, pins)) not in winners:
        return None
    try:
        return special.plan(problem, winners[key])
    except KernelError as error:
        advice = f'tune again, or delete the winner "{key}" from {_path()}'
        raise KernelError(replace(d, help=advice) for d in error.diagnostics) from None


def save_winner(special: Specialization, problem: Problem, pins: Pins, winner: Pins) -> None:
    path = _path().resolve()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The file is replaced, so its folder is what other processes can agree to lock.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            winners = {**read_winners(), _key(special, problem, pins): dict(winner)}
            text = json.dumps({"format": FORMAT, "winners": winners}, indent=1, sort_keys=True)
            write_atomically(path, f"{text}\n".encode(), mode=0o644)
        finally:
            os.close(folder)
    except OSError as error:
        raise TileError(f"cannot save the winner {dict(winner)} in {path}: {error}") from error


def read_winners() -> dict[str, Pins]:
    path = _path()
    if not os.path.exists(path):
        return {}
    try:
        if not (text := path.read_bytes()).strip():
            return {}
        data = json.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        raise TileError(f"cannot read the tuning file {path}: {error}") from error
    match data:
        case {"format": int(found)} if found != FORMAT:
            raise TileError(
                f"the tuning file {path} has format {found}; this tiledsl reads {FORMAT}"
            )
        case {"format": int(), "winners": dict(winners)}:
            return {key: _pins(path, key, pins) for key, pins in winners.items()}
    raise TileError(f'the tuning file {path} must have an integer "format", and "winners"')


def _pins(path: Path, key: str, pins: object) -> Pins:
    fault = f'the tuning file {path} must have winners with integer pins, but in "{key}"'
    if not isinstance(pins, dict):
        raise TileError(f"{fault} there is {json.dumps(pins)}")
    try:
        return {name: read_pin(name, size) for name, size in pins.items()}
    except ArgumentError as error:
        raise TileError(f"{fault} {error}") from None


def _path() -> Path:
    chosen = os.environ.get("TILEDSL_TUNING_FILE")
    return Path(os.path.expanduser(chosen)) if chosen else cache.folder() / "tuning.json"


def _key(special: Specialization, problem: Problem, pins: Pins) -> str:
    """Readable, with a hash for the rest: the kernel's IR, the arrays' placements and the pins."""
    target = special.target
    sizes = " ".join(f"{symbol}={size}" for symbol, size in problem.sizes.items())
    rest = cache.digest((special.text, repr(problem.arrays), repr(sorted(pins.items()))))
    return f"{special.kernel.name} on {target.cores} x {target.llvm.cpu}: {sizes} #{rest[:12]}"
