"""From the bytes of one file to a validated `Table`."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from pathlib import Path
from typing import Any

from tiledsl.capability import document, schema
from tiledsl.capability.document import Node
from tiledsl.capability.named import DEFINITIONS
from tiledsl.capability.stored import parsed
from tiledsl.capability.syntax import MAX_INSTANCES, Clause, Expression, Like, leaves
from tiledsl.capability.table import Heading, Table
from tiledsl.capability.target import Home, MatrixUnit
from tiledsl.capability.vocabulary import TF32, Fact, Family, Kind, suggestion
from tiledsl.errors import TargetError
from tiledsl.ir import layout
from tiledsl.ir.dtypes import DTYPES, f32
from tiledsl.ir.layout import Digit, Fragment, Layout
from tiledsl.ir.ops import Precision

Values = dict[str, Any]


def read_table(data: bytes, path: Path) -> Table:
    root = document.read(data, str(path))
    nodes = root.content if isinstance(root.content, dict) else {}
    # A later format may have other keys, so its version is the fault to report.
    if (
        "format" in nodes
        and (version := schema.COUNT.read(nodes["format"], "format")) != schema.FORMAT
    ):
        raise nodes["format"].error(
            f"the table has format {version}, and this tiledsl reads format {schema.FORMAT}"
        )
    values = schema.TABLE.read(root, "a table")
    units, features = _provided(values.get("provides", ()))
    lines = {key: node.line for key, node in nodes.items()}
    sources = {key: each["source"] for each in values.get("sources", ()) for key in each["figures"]}
    llvm = values.get("llvm", {})
    lines |= {key: node.line for key, (_, node) in llvm.items()}
    return Table(
        path=path,
        name=values["name"],
        aliases=values.get("aliases", ()),
        extends=values.get("extends"),
        settings=_settings(values),
        llvm={
            key: ",".join(given) if key == "features" else given for key, (given, _) in llvm.items()
        },
        removes=tuple(_removal(*each) for each in values.get("removes", ())),
        rate_factor=values.get("rate_factor", 1.0),
        matrix_units=tuple(units),
        features=tuple(features),
        sources=sources | {str(fact): source for fact, source in features.items() if source},
        lines=lines,
    )


def read_heading(data: bytes, path: Path) -> Heading:
    """A shipped table has its heading before its first blank line, so only that is parsed."""
    root = document.read(data.partition(b"\n\n")[0], str(path))
    nodes = root.content if isinstance(root.content, dict) else {}
    values = {
        key: schema.TABLE.keys[key][0].read(nodes[key], key)
        for key in nodes.keys() & {"aliases", "backend", "llvm"}
    }
    features, _ = values.get("llvm", {}).get("features", ((), None))
    return Heading(path, values.get("aliases", ()), values.get("backend"), frozenset(features))


def _settings(values: Values) -> Values:
    settings = {key: values[key] for key in schema.FIGURES if key in values}
    settings["description"] = values.get("description", "")
    if "backend" in values:
        settings["backend"] = None if values["backend"] == "none" else values["backend"]
    if "dtypes" in values:
        settings["dtypes"] = tuple(DTYPES[name] for name in values["dtypes"])
    return settings


def _parse(text: str, node: Node) -> Expression:
    try:
        return parsed(text)
    except TargetError as error:
        raise node.error(str(error)) from None


def _removal(text: str, node: Node) -> Expression:
    expression = _parse(text, node)
    for leaf in leaves(expression):
        if isinstance(leaf, Like):
            known = suggestion(leaf.table, DEFINITIONS)
            raise node.error(f"{leaf.table} is not a capability; {known}")
    return expression


def _provided(entries: tuple[tuple[Values, Node], ...]) -> tuple[list[MatrixUnit], dict[Fact, str]]:
    """The matrix units, and the other facts with their sources."""
    units: list[MatrixUnit] = []
    features: dict[Fact, str] = {}
    count = 0
    for entry, node in entries:
        facts = _instances(*entry["capability"])
        count += len(facts)
        if count > MAX_INSTANCES:
            raise node.error(f"the table provides more than {MAX_INSTANCES} instances of clauses")
        if facts[0].kind is Kind.MATMUL:
            units += _units(facts, entry, node)
        elif extra := [key for key in entry if key not in ("capability", "instruction", "source")]:
            raise node.error(f"only a MatMul has the key {extra[0]}")
        else:
            features |= dict.fromkeys(facts, str(entry.get("source", "")))
    return units, features


def _instances(text: str, node: Node) -> list[Fact]:
    clause = _parse(text, node)
    if not isinstance(clause, Clause) or clause.kind is Kind.FAMILY:
        raise node.error(
            "an entry provides one clause, such as MatMul(16, 8, 16, f16, f16, f32, dense); "
            "a matrix instruction names its family with the key family"
        )
    try:
        facts = clause.instances()
    except TargetError as error:
        raise node.error(f"{text}: {error}") from None
    if not facts:
        raise node.error(f"{text} provides nothing: no values meet its constraint")
    return facts


def _units(facts: list[Fact], entry: Values, node: Node) -> list[MatrixUnit]:
    """One unit for each combination of arguments but `n`."""
    widths: defaultdict[tuple[Any, ...], list[Any]] = defaultdict(list)
    for _, (m, n, *rest) in facts:
        widths[m, *rest].append(n)
    operands = {name: _operand(name, *entry.get(name, ({}, node))) for name in schema.AXES}
    units = []
    for (m, k, a, b, acc, sparsity), ns in widths.items():
        if acc == TF32 or (a == TF32) != (b == TF32):
            raise node.error("tf32 stands for both operands or neither, and never for acc")
        unit = MatrixUnit(
            m, tuple(sorted(ns)), k, DTYPES.get(a, f32), DTYPES.get(b, f32), DTYPES[acc],
            sparse=sparsity == "sparse",
            precision=Precision(TF32 if a == TF32 else entry.get("precision", "exact")),
            family=Family(entry["family"]) if "family" in entry else None,
            instruction=entry.get("instruction", ""),
            rate=entry.get("rate", 0.0),
            source=entry.get("source", ""),
        )  # fmt: skip
        for name, (homes, fragment) in operands.items():
            if fragment:
                _check_coverage(unit, name, fragment, entry[name][1])
            placed: Values = {f"{name}_homes": homes, f"{name}_fragment": fragment}
            unit = dataclasses.replace(unit, **placed)
        units.append(unit)
    return units


def _operand(name: str, values: Values, node: Node) -> tuple[tuple[Home, ...], Fragment | None]:
    def digits(key: str) -> tuple[Digit, ...]:
        return tuple(
            Digit(size, schema.AXES[name].index(rest[0]), rest[1]) if rest else Digit(size)
            for size, *rest in values.get(key, ())
        )

    homes = tuple(map(Home, values.get("homes", (Home.REGISTERS,))))
    if not values.keys() & {"threads", "elements"}:
        return homes, None
    if Home.REGISTERS not in homes:
        raise node.error(f"{name} has a layout, but registers are not among its homes")
    if any(digit.axis is None for digit in digits("elements")):
        raise node.error(f"the layout of {name} gives one thread an element twice")
    try:
        return homes, Fragment(Layout(digits("threads")), digits("elements"))
    except ValueError:
        raise node.error(f"the layout of {name} has threads whose digits overlap") from None


def _check_coverage(unit: MatrixUnit, name: str, fragment: Fragment, node: Node) -> None:
    """Along each axis, the digits must count through every position once."""
    sizes = {"m": unit.m, "n": unit.ns[0], "k": unit.k // (2 if unit.sparse and name == "a" else 1)}
    for axis, label in enumerate(schema.AXES[name]):
        digits = (*fragment.threads.digits, *fragment.elements)
        along = [digit for digit in digits if digit.axis == axis and digit.size > 1]
        reached = 1
        for digit in sorted(along, key=lambda digit: digit.stride):
            if digit.stride < reached:
                raise node.error(f"the layout of {name} has digits that overlap along {label}")
            if digit.stride > reached:
                break
            reached *= digit.size
        if reached < sizes[label]:
            raise node.error(f"the layout of {name} misses the elements at {label} = {reached}")
        if layout.count(along) > sizes[label]:
            raise node.error(f"the layout of {name} reaches past {label} = {sizes[label] - 1}")
    if "n" in schema.AXES[name] and any(n % unit.ns[0] for n in unit.ns):
        raise node.error(f"the layout of {name} misses elements: {unit.ns[0]} must divide every n")
