"""`tiledsl devices`: lists this machine's CPU and GPUs, and measures them."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Annotated, Any

import typer

from tiledsl.cli.output import Format, Formatted
from tiledsl.machine import inventory
from tiledsl.machine.inventory import Device

_MEASURE = 'Time each, and write the tables that .on("auto") then uses. It takes some seconds.'


def devices(
    measure: Annotated[bool, typer.Option("--measure", help=_MEASURE)] = False,
    style: Formatted = Format.TEXT,
) -> None:
    """List this machine's CPU and GPUs, each with its table, memory and links."""
    if measure:
        from tiledsl.machine import measuring

        for device in inventory.unmeasured():
            if device.target:
                measuring.measure(device)
    found = [_as_json(device) for device in inventory.devices()]
    text = (
        json.dumps(found, indent=2) if style is Format.JSON else "\n\n".join(map(_as_text, found))
    )
    typer.echo(text)


def _as_json(device: Device) -> dict[str, Any]:
    target = device.target
    is_measured = target and target.path == inventory.table_path(device)
    sources = dict(target.sources).values() if target and is_measured else ()
    return {
        "name": device.name,
        "model": device.model,
        "target": target and target.name,
        "cores": target and target.cores,
        "memory": device.memory,
        "links": [asdict(link) for link in device.links],
        "measured_table": str(inventory.table_path(device)) if is_measured else None,
        "measured": [s.removeprefix("Measured: ") for s in sources if s.startswith("Measured: ")],
    }


def _as_text(device: dict[str, Any]) -> str:
    links = (
        link["peer"] + (f" at {link['bandwidth'] / 1e9:.3g} GB/s" if link["bandwidth"] else "")
        for link in device["links"]
    )
    rows = [
        ("table", device["measured_table"] or device["target"] or "none fits it"),
        ("cores", device["cores"]),
        ("memory", f"{device['memory'] / 2**30:.1f} GiB"),
        ("links", ", ".join(links)),
        *(("measured", text) for text in device["measured"]),
    ]
    lines = (f"  {name:10}{value}" for name, value in rows if value)
    return "\n".join([f"{device['name']}: {device['model']}", *lines])
