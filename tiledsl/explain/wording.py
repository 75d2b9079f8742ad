"""Quantities in words."""

from __future__ import annotations

from collections.abc import Mapping

from tiledsl.explain.model import Forecast


def _scaled(value: float, units: Mapping[str, float]) -> str:
    """`units` are in ascending order."""
    name = next((n for n in reversed(list(units)) if value >= units[n]), next(iter(units)))
    number = value / units[name]
    return f"{number:.0f} {name}" if number >= 100 else f"{number:.3g} {name}"


def duration(seconds: float) -> str:
    return _scaled(seconds, {"µs": 1e-6, "ms": 1e-3, "s": 1})


def size(count: float) -> str:
    return _scaled(count, {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30})


def rate(each_second: float, unit: str) -> str:
    return _scaled(each_second, {f"M{unit}/s": 1e6, f"G{unit}/s": 1e9, f"T{unit}/s": 1e12})


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def assigned(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items()) or "none"


def forecast_facts(forecast: Forecast) -> dict[str, str]:
    busy = sorted(forecast.busy.items(), key=lambda item: -item[1])
    speeds = rate(forecast.operations / forecast.seconds, "FLOP")
    speeds += f", {rate(forecast.moved_bytes / forecast.seconds, 'B')} to and from memory"
    return {
        "predicted": f"{duration(forecast.seconds)}, bound by {forecast.bound}: {speeds}",
        "busy": ", ".join(f"{name} {duration(seconds)}" for name, seconds in busy),
    }
