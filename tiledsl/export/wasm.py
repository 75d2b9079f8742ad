"""Exported code as a WebAssembly module, on one thread, with a stack for its allocator."""

from __future__ import annotations

from tiledsl.codegen.cpu.chip import CACHE_LINE
from tiledsl.codegen.llvm import types as ll
from tiledsl.codegen.llvm.builder import Function
from tiledsl.codegen.llvm.module import Module
from tiledsl.codegen.llvm.worker import compile_module
from tiledsl.errors import ArgumentError
from tiledsl.export.checks import size_in_bytes
from tiledsl.export.cpu import Cpu, run_programs
from tiledsl.export.interface import Interface
from tiledsl.export.routine import EXPORTED, NULL, Routine
from tiledsl.export.wasm_fma import define_fma
from tiledsl.export.wasm_linking import MEMORY, PAGE, standalone

_ALLOCATE, _RELEASE = "allocate", "release"


class Wasm(Cpu):
    suffix = ".wasm"
    parameter = declaration = None

    def enter(self, f: Routine, interface: Interface) -> None:
        if interface.symbol in (_ALLOCATE, _RELEASE, MEMORY):
            raise ArgumentError(f"the module itself has `{interface.symbol}`: choose another")
        self._allocate, self._release = _allocator(f.module)
        define_fma(f.module)
        symbols = f.new_symbols()
        for array in interface.arrays:
            start = f.cast("ptrtoint", f.arguments[array], ll.I64)
            stop = f.add(start, size_in_bytes(f, symbols, array))
            f.fail_if(f.compare("ugt", stop, _memory_bytes(f)), f"`{array.name}` leaves the memory")

    def notes(self) -> list[str]:
        return [
            "It is a WebAssembly module that needs SIMD and has no imports. A pointer is an offset "
            "into the `memory` that it exports, and an int64_t is a BigInt in JavaScript.",
            f"It also exports `void *{_ALLOCATE}(int64_t bytes)`, which gives NULL if the memory "
            f"cannot grow, and `void {_RELEASE}(void *)`, which frees that and all later blocks. "
            "Take every array from there. A call may grow the memory too.",
        ]

    def binary(self, f: Routine) -> bytes:
        text, machine, linked = str(f.module), self.host.llvm, self.linked()
        made = compile_module(
            text, machine, asm=False, binary=True, quick=True, reloc="static", linked=linked
        )
        return standalone(made.binary, (f.symbol, _ALLOCATE, _RELEASE))

    def _take(self, f: Function, size: ll.Value) -> ll.Value:
        return f.call(self._allocate, ll.PTR, size)

    def _give_back(self, f: Function, address: ll.Value) -> None:
        f.call(self._release, ll.VOID, address)

    def _run(
        self, f: Routine, run: str, job: ll.Value, words: ll.Value, workspace: ll.Value
    ) -> None:
        everything = ll.zero(ll.I64), f.load(ll.I64, job)
        run_programs(f, run, words, workspace, *everything, ll.constant(ll.I32, 1))


def _memory_bytes(f: Function) -> ll.Value:
    pages = f.intrinsic("wasm.memory.size", ll.I32, ll.zero(ll.I32), overloads=[ll.I32])
    return f.mul(f.resize(pages, ll.I64), PAGE)


def _allocator(module: Module) -> tuple[ll.Value, ll.Value]:
    """The first block starts where the memory ends at that time."""

    def exported(name: str, parameter: ll.Type, result: ll.Type) -> Function:
        attributes = {**EXPORTED, "wasm-export-name": name}
        return Function(module, name, [parameter], result, attributes=attributes)

    top = module.variable("export.top", ll.zero(ll.I64), align=8)
    f = exported(_ALLOCATE, ll.I64, ll.PTR)
    (size,), present, used = f.parameters, _memory_bytes(f), f.load(ll.I64, top)
    f.return_if(f.compare("uge", size, 1 << 32), NULL)
    start = f.select(f.compare("eq", used, 0), present, used)
    stop = f.add(start, f.add(f.binary("or", size, CACHE_LINE - 1), 1))
    with f.when(f.compare("ugt", stop, present)):
        pages = f.resize(f.binary("udiv", f.add(f.sub(stop, present), PAGE - 1), PAGE), ll.I32)
        old = f.intrinsic("wasm.memory.grow", ll.I32, ll.zero(ll.I32), pages, overloads=[ll.I32])
        f.return_if(f.compare("eq", old, -1), NULL)
    f.store(stop, top)
    f.ret(f.cast("inttoptr", start, ll.PTR))

    g = exported(_RELEASE, ll.PTR, ll.VOID)
    with g.when(g.compare("ne", g.parameters[0], NULL)):
        g.store(g.cast("ptrtoint", g.parameters[0], ll.I64), top)
    g.ret()
    return f.address, g.address
