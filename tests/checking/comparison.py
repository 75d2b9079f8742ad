"""Judges the checker's verdicts on a random kernel by running it for all small sizes."""

import importlib.util
from dataclasses import dataclass

from translating import translate_defaults

from checking.enumeration import Enumerator
from checking.generator import generate
from tiledsl import capability, check
from tiledsl.ir.proofs import MemoryOp
from tiledsl.ir.traversal import walk

LARGEST_REPLAY = 300


@dataclass
class Outcome:
    source: str
    affine: bool
    refuted: bool
    unproved: bool
    false_proofs: list
    false_errors: list


def load(source, path):
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def compare(seed, folder):
    program = generate(seed)
    module = load(program.source, folder / f"random_{seed}.py")
    kernel = translate_defaults(module.kernel, capability.load_target("sm_80"))
    proofs = check.prove(kernel)
    enumerator = Enumerator(program)
    accesses = [op for op in walk(kernel.body) if isinstance(op, MemoryOp)]
    guarded = {
        ("bounds", op.at.line, op.access.array.name, axis)
        for op, axes in zip(accesses, proofs.guards, strict=True)
        for axis in axes
    }
    doubts = {_subject(d, kernel) for d in proofs.diagnostics}
    raced = any((d.code, d.severity) == ("race", "error") for d in proofs.diagnostics)
    missed = {
        fault: call
        for call in enumerator.calls()
        for fault in enumerator.faults(call)
        if not (fault in guarded if fault[0] == "bounds" else _kind(fault) in doubts)
        and not (raced and fault[0] == "early read")
    }
    errors = [d for d in proofs.diagnostics if d.severity == "error"]
    return Outcome(
        program.source,
        program.affine,
        refuted=bool(errors),
        unproved=len(errors) < len(proofs.diagnostics),
        false_proofs=list(missed.items()),
        false_errors=[str(d) for d in errors if not _replays(d, kernel, enumerator)],
    )


def _kind(fault):
    return fault[:1] if fault[0] == "unwritten" else fault[:2]


def _subject(diagnostic, kernel):
    match diagnostic.code:
        case "race":
            return ("race",)
        case "coverage" if diagnostic.position == kernel.at:
            return ("unwritten",)
        case "coverage":
            return "early read", diagnostic.position.line
    return diagnostic.code, diagnostic.position.line


def _replays(error, kernel, enumerator):
    """Whether the witness shows the fault, for each of several contents."""
    call = {"s": 0, **error.witness}
    small = all(abs(size) <= LARGEST_REPLAY for size in call.values() if isinstance(size, int))
    return (
        small
        and enumerator.allows(call)
        and all(_subject(error, kernel) in map(_kind, enumerator.faults(call)) for _ in range(5))
    )
