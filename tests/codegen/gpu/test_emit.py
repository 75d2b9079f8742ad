"""Runs what the vendor-neutral printer makes, on this CPU, one thread after another."""

import ctypes

import pytest
from lane_programs.samples import SAMPLES

from tiledsl.capability import load_target
from tiledsl.codegen.gpu import lanes
from tiledsl.codegen.gpu.emit import Emitter
from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.module import Module
from tiledsl.codegen.llvm.types import I16, I32, I64, PTR, zero
from tiledsl.codegen.llvm.worker import compile_module
from tiledsl.runtime.cpu.loader import Library

FAMILIES = ("divergent_loops", "packing", "atomic_results", "contended_atomic", "elementwise-m")
# Rounding to a 16-bit float may call a library function that this host lacks.
NAMES = [name for name in SAMPLES if name.startswith(FAMILIES) and not name.endswith("f16")]


class HostEmitter(Emitter):
    """Has no atomics but a compare-and-swap."""

    narrowest_swap = I16

    def _pointer(self, address):
        return self.f.cast("inttoptr", address, PTR)

    def _places(self, op, unit, count):
        start = self._pointer(self.f.add(self.value(op.address.base), op.address.offset))
        return [self.f.offset(start, i, unit) for i in range(count)]

    def _guarded(self, op, then, otherwise):
        return then() if op.when is None else self.f.choose(self.value(op.when), then, otherwise)

    def special(self, which):
        assert which is lanes.Special.THREAD
        return self.f.parameters[0]

    def load(self, op, unit, count):
        places = self._places(op, unit, count)
        return self._guarded(
            op, lambda: [self.f.load(unit, x, 1) for x in places], lambda: [zero(unit)] * count
        )

    def store(self, op, unit, values):
        def then():
            for value, place in zip(values, self._places(op, unit, len(values)), strict=True):
                self.f.store(value, place, 1)

        self._guarded(op, then, lambda: None)

    def atomic(self, op):
        return None

    def peek(self, address, unit):
        return self.f.load(unit, self._pointer(address))

    def swap(self, address, expected, new, when):
        return self.f.compare_exchange(self._pointer(address), expected, new)[0]

    def shuffle(self, op, word):
        raise NotImplementedError

    def own(self, instruction):
        raise NotImplementedError


@pytest.fixture(scope="module")
def library():
    machine = load_target("cpu").llvm
    module = Module(machine.triple)
    for number, name in enumerate(NAMES):
        function = SAMPLES[name]().function()
        f = Function(module, f"sample{number}", [I32, *[I64] * function.launch.words])
        HostEmitter(f, function, f.parameters[1:], contract=True).run()
    binary = compile_module(str(module), machine, asm=False, binary=True, quick=True).binary
    return Library(binary, *(f"sample{number}" for number in range(len(NAMES))))


@pytest.mark.parametrize("name", NAMES)
def test_printed_variables_packing_and_swap_loops_give_the_right_result(library, name):
    code = SAMPLES[name]()
    addresses = [array.ctypes.data for array in code.arrays.values()]
    prototype = ctypes.CFUNCTYPE(None, ctypes.c_int32, *[ctypes.c_int64] * len(addresses))
    run = prototype(library[f"sample{NAMES.index(name)}"])
    for thread in [*range(code.threads)] * code.blocks:
        run(thread, *addresses)
    code.assert_expected()
