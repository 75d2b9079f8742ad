"""Turns a kernel into a test that its findings are exactly those that its comments name."""

import inspect
import re

from translating import translate_defaults

import tiledsl as tile
from tiledsl import capability, check

MARK = re.compile(r"(error|warning|note)\[(\w+)\]")


def proofs_of(kernel, **choices):
    return check.prove(translate_defaults(kernel, capability.load_target("sm_80"), **choices))


def findings(**options):
    """Takes the options of `tile.kernel`."""

    def decorate(fn):
        kernel = tile.kernel(**options)(fn)

        def test():
            lines, first = inspect.getsourcelines(fn)
            expected = {
                (first + offset, *mark)
                for offset, line in enumerate(lines)
                for mark in MARK.findall(line.partition("#")[2])
            }
            found = proofs_of(kernel).diagnostics
            actual = {(d.position.line, d.severity, d.code) for d in found}
            assert actual == expected, "\n".join(map(str, found))

        test.__module__, test.kernel = fn.__module__, kernel
        return test

    return decorate
