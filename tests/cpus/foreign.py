"""Runs AArch64 code under qemu-user, and WebAssembly under wasmtime.

Each launch copies its words and arrays into one image of the guest's memory, and back.
"""

import functools
import importlib.util
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from cpus.amx import Amx, bytes_at
from tiledsl.capability import AMX, load_target
from tiledsl.codegen.backend import Captures, outermost_grids
from tiledsl.codegen.cpu.grids import RUN_PARAMETERS
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.module import Module
from tiledsl.codegen.llvm.worker import compile_module
from tiledsl.ir.dtypes import f64 as DOUBLE
from tiledsl.ir.primitives import FMA
from tiledsl.runtime import processors

BASE, ROOM = 1 << 24, 1 << 29
"""Where the image lies in the guest, and the bytes for it and the workspace after it."""


class Guest:
    def __init__(self, code, plan):
        self._code = code
        self._captures = [Captures.of(g, plan.kernel) for g in outermost_grids(plan.kernel.body)]

    def prepare(self, grid, placements, lengths):
        return lambda words, stream: self._launch(grid, placements, list(words))

    def _launch(self, grid, placements, words):
        captures, size, copies = self._captures[grid], _rounded(8 * len(words)), {}
        for array in captures.arrays:
            placement, address = placements[array.name], words[captures.word(array)]
            reaches = [(n - 1) * s for n, s in zip(placement.shape, placement.strides, strict=True)]
            low = sum(min(reach, 0) for reach in reaches) * array.dtype.itemsize
            count = (sum(map(abs, reaches)) + 1) * array.dtype.itemsize * all(placement.shape)
            if (address + low, count) not in copies:
                copies[address + low, count], size = size, size + _rounded(count)
            words[captures.word(array)] = BASE + copies[address + low, count] - low
        if size > ROOM // 2:
            pytest.skip("the arrays do not fit in the guest's memory")
        image = np.zeros(size, np.uint8)
        image[: 8 * len(words)] = np.array(words, np.int64).view(np.uint8)
        spans = [(bytes_at(*key), slice(at, at + key[1])) for key, at in copies.items() if key[1]]
        for memory, span in spans:
            image[span] = memory
        after = np.frombuffer(self._run(self._code.launches[grid], image.tobytes()), np.uint8)
        for memory, span in spans:
            changed = after[span] != image[span]
            memory[changed] = after[span][changed]


def _rounded(size):
    return -(-size // 64) * 64


class Wasmtime(Guest):
    @staticmethod
    def is_installed():
        return importlib.util.find_spec("wasmtime") is not None

    def _run(self, names, image):
        import wasmtime as w

        store = w.Store()
        module = w.Module(store.engine, self._code.binary)
        memory = w.Memory(store, w.MemoryType(w.Limits(ROOM >> 16, None)))
        f64 = w.ValType.f64()
        offered = {
            "__linear_memory": memory,
            "__stack_pointer": w.Global(store, w.GlobalType(w.ValType.i32(), True), BASE - 64),
            "__indirect_function_table": w.Table(
                store, w.TableType(w.ValType.funcref(), w.Limits(1, None)), None
            ),
            "fma": w.Func(store, w.FuncType([f64] * 3, [f64]), _fma),
        }
        exports = w.Instance(store, module, [offered[i.name] for i in module.imports]).exports(
            store
        )
        memory.write(store, image, BASE)
        exports[names["measure"]](store, BASE, BASE - 32)
        programs = int.from_bytes(memory.read(store, BASE - 32, BASE - 24), "little")
        exports[names["run"]](store, BASE, BASE + len(image), 0, programs, 1, 0, 0)
        return memory.read(store, BASE, BASE + len(image))


def _fma(*operands):
    return float(FMA.evaluate(DOUBLE, *map(np.array, operands)))


class Qemu(Guest):
    @staticmethod
    def is_installed():
        return all(map(shutil.which, ("qemu-aarch64", "ld.lld")))

    def _run(self, names, image):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "kernel.o").write_bytes(self._code.binary)
            (folder / "driver.o").write_bytes(_driver())
            aliases = [f"--defsym={role}={names[role]}" for role in ("measure", "run")]
            link = ["ld.lld", "--omagic", *aliases, "kernel.o", "driver.o", "-o", "program"]
            subprocess.run(link, cwd=folder, check=True)
            (data := folder / "image").write_bytes(image)
            with data.open("rb") as stdin:
                command = ["qemu-aarch64", folder / "program"]
                return subprocess.run(
                    command, stdin=stdin, stdout=subprocess.PIPE, check=True
                ).stdout


@functools.cache
def _driver():
    """Reads the image from its standard input, runs every program, and writes the image out."""
    machine = load_target("aarch64").llvm
    module = Module(machine.triple)
    move_x6_to_x8, svc, ret = (ll.constant(ll.I32, w) for w in (0xAA0603E8, 0xD4000001, 0xD65F03C0))
    stub = module.variable("stub", ll.vector([move_x6_to_x8, svc, ret, ret]), align=16)
    f = Function(module, "_start", [])

    def system(number, *arguments):
        words = (*arguments, *[0] * (6 - len(arguments)), number)
        return f.call(
            stub, ll.I64, *(ll.constant(ll.I64, w) if isinstance(w, int) else w for w in words)
        )

    mmap, read, write, leave = 222, 63, 64, 93
    read_and_write, fixed_private_anonymous = 3, 0x32
    address = system(mmap, BASE, ROOM, read_and_write, fixed_private_anonymous, -1)
    size, image = system(read, 0, BASE, ROOM), f.cast("inttoptr", address, ll.PTR)
    needs, null = f.alloca(ll.Array(ll.I64, 3)), ll.zero(ll.PTR)
    f.call(module.declare("measure", ll.VOID, [ll.PTR] * 2), ll.VOID, image, needs)
    programs = ll.zero(ll.I64), f.load(ll.I64, needs)
    arguments = image, f.offset(image, size), *programs, ll.constant(ll.I32, 1), null, null
    f.call(module.declare("run", ll.VOID, RUN_PARAMETERS), ll.VOID, *arguments)
    system(write, 1, BASE, size)
    system(leave, 0)
    f.ret()

    f = Function(module, "memset", [ll.PTR, ll.I32, ll.I64], ll.PTR)
    start, byte, count = f.parameters
    with f.loop(0, count) as loop:
        f.atomic_store(f.resize(byte, ll.I8), f.offset(start, loop.index))
    f.ret(start)
    return compile_module(str(module), machine, asm=False, binary=True, quick=True).binary


GUESTS = {"aarch64": Qemu, "wasm32": Wasmtime}


class _Emulated(processors.Processor):
    def _load(self, special, plan):
        return GUESTS[self.target.llvm.architecture](special.compile(plan), plan)


def runnable(name, patch):
    """A target with the instruction set `name`, on which kernels run while `patch` lasts."""
    table, host = load_target(name), load_target("cpu")
    if table.llvm.architecture != host.llvm.architecture:
        if (guest := GUESTS.get(table.llvm.architecture)) and guest.is_installed():
            patch.setattr(processors, "_host", _processor)
            return table
    elif table.llvm.enabled <= host.llvm.enabled:
        return table
    elif table.has(AMX):
        return Amx().install(patch)
    pytest.skip(f"nothing here runs {name}")


def _processor(target, native=processors._host):
    own = target.llvm.architecture == load_target("cpu").llvm.architecture
    return native(target) if own else _Emulated(target)
