"""Exported code for NVIDIA's GPUs. It holds PTX, and calls only the driver.

It has two plans: the one that Python takes for the typical sizes, and one that assumes nothing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tiledsl.capability import Target, load_target
from tiledsl.capability.host import this_host
from tiledsl.codegen.backend import ALIGNMENT, Captures, Problem
from tiledsl.codegen.cpu.ranges import iteration_count, product
from tiledsl.codegen.gpu.backend import Choices
from tiledsl.codegen.gpu.facts import host_scalars
from tiledsl.codegen.gpu.launch import MOST_BLOCKS, Launch, TensorMap
from tiledsl.codegen.llvm import types as ll
from tiledsl.export.checks import size_in_bytes
from tiledsl.export.interface import Interface
from tiledsl.export.platform import Platform, Site, Variant
from tiledsl.export.routine import NULL, Routine
from tiledsl.ir import ops
from tiledsl.ir.conditions import less
from tiledsl.ir.expr import as_expr, minimum
from tiledsl.ir.types import row_major
from tiledsl.runtime.cuda import tensor_maps
from tiledsl.runtime.stages import Specialization

# The values of the driver's enumerations, from cuda.h.
_MULTIPROCESSOR_COUNT = 16
_POINTER_DEVICE_ORDINAL = 9
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_UNSIGNED_BY_SIZE = {1: 0, 2: 1, 4: 2, 8: 4}
_SWIZZLE_BY_BYTES = {0: 0, 32: 1, 64: 2, 128: 3}
_L2_PROMOTION_128B = 2


def _int(number: int) -> ll.Value:
    return ll.constant(ll.I32, number)


class Cuda(Platform):
    parameter = ll.PTR
    declaration = "struct CUstream_st *", "stream: a CUstream or cudaStream_t, or NULL"

    def __init__(self, special: Specialization, typical: Problem, pins: Mapping[str, int]) -> None:
        super().__init__(special, typical, pins)
        plan = special.plan(typical, pins)
        assert isinstance(plan.choices, Choices)
        kernel, facts = plan.kernel, plan.choices.facts
        given = (array.name for array in kernel.arrays if array not in special.sites.arrays)
        fast = Variant(
            plan,
            special.compile(plan),
            # Its loops may have been restructured on the ground that they run.
            (*facts.conditions(kernel), *(less(0, dim) for dim in kernel.dims)),
            tuple(name for name in given if facts.arrays[name].alignment > 1),
            tuple(host_scalars(kernel)[place] for place in facts.positive),
        )
        self.variants.insert(0, fast)

    @property
    def host(self) -> Target:
        return load_target(this_host().llvm.architecture)

    def enter(self, f: Routine, interface: Interface) -> None:
        self._stream, symbols = f.parameters[-1], f.new_symbols()
        device = _result(f, "cuCtxGetDevice", ll.I32)
        cores = _result(f, "cuDeviceGetAttribute", ll.I32, _int(_MULTIPROCESSOR_COUNT), device)
        self._cores, owner = f.resize(cores, ll.I64), f.alloca(ll.I32)
        for array in interface.arrays:
            with f.when(f.compare("ne", size_in_bytes(f, symbols, array), 0)):
                f.store(_int(-1), owner)
                query = owner, _int(_POINTER_DEVICE_ORDINAL), f.arguments[array]
                f.external("cuPointerGetAttribute", ll.I32, *query)
                message = f"`{array.name}` must be in the memory of the current context's GPU"
                f.require(f.compare("eq", f.load(ll.I32, owner), device), message)
        self._libraries = {
            variant: (
                f.module.variable(f"export.library{number}", NULL, align=8),
                f.module.string(variant.code.asm),
            )
            for number, variant in enumerate(self.variants)
        }

    def allocate(self, f: Routine, size: ll.Value, zeroed: bool) -> ll.Value:
        size = f.lanewise("umax", size, ll.constant(ll.I64, 1))
        address = _result(f, "cuMemAllocAsync", ll.PTR, size, self._stream)

        def free() -> None:
            f.external("cuMemFreeAsync", ll.I32, address, self._stream)

        f.defer(free)
        if zeroed:
            _call(f, "cuMemsetD8Async", address, ll.zero(ll.I32), size, self._stream)
        return address

    def fetched(self, f: Routine, address: ll.Value, words: int) -> ll.Value:
        copy, size = f.alloca(ll.Array(ll.I64, words)), ll.constant(ll.I64, 8 * words)
        _call(f, "cuMemcpyAsync", copy, address, size, self._stream)
        _call(f, "cuStreamSynchronize", self._stream)
        return copy

    def launch(self, f: Routine, site: Site) -> None:
        launch = Launch.from_json(site.variant.code.launches[site.number])
        blocks = self._blocks(site, launch)
        with f.when(f.compare("sgt", blocks, 0)):
            library = self._library(f, site.variant)
            kernel = _result(
                f, "cuLibraryGetKernel", ll.PTR, library, f.module.string(launch.symbol)
            )
            function, shared = (
                _result(f, "cuKernelGetFunction", ll.PTR, kernel),
                launch.shared_bytes,
            )
            _call(
                f,
                "cuFuncSetAttribute",
                function,
                _int(_MAX_DYNAMIC_SHARED_SIZE_BYTES),
                _int(shared),
            )
            values = [_tensor_map(f, site, each) for each in launch.tensor_maps]
            values += [f.offset(site.words, place, ll.I64) for place in range(launch.words)]
            shape = f.resize(blocks, ll.I32), *map(_int, (1, 1, launch.threads, 1, 1, shared))
            _call(f, "cuLaunchKernel", function, *shape, self._stream, _array(f, values), NULL)

    def linked(self) -> Sequence[str]:
        return ()

    def notes(self) -> list[str]:
        return [
            f"It needs a GPU that runs {self.target.llvm.cpu} code, and a current context, such as "
            "cudaSetDevice makes. Link with -lcuda -lm.",
            "The arrays are in that GPU's memory. It enqueues the kernel and does not wait, unless "
            "there is an `assert` inside a grid.",
            f"It is fastest where each array and each row starts at a multiple of {ALIGNMENT} "
            "bytes, and float scalars are positive.",
        ]

    def _blocks(self, site: Site, launch: Launch) -> ll.Value:
        """As `Launch.blocks`, but none for an empty grid."""
        symbols, ranges = site.symbols, site.grid.ranges
        counts = [
            iteration_count(
                symbols, replace(over, size=as_expr(step)) if isinstance(over, ops.Spans) else over
            )
            for over, step in zip(ranges, launch.steps or (1,) * len(ranges), strict=True)
        ]
        programs = product(symbols, counts)
        resident = symbols.name(self._cores) * launch.blocks_per_core
        if launch.steps is None:
            return symbols.emit(minimum(programs, 1) * resident)
        return symbols.emit(minimum(programs, resident if launch.persistent else MOST_BLOCKS))

    def _library(self, f: Routine, variant: Variant) -> ll.Value:
        """It is loaded once, for all contexts. Of threads that race to do so, one wins."""
        slot, ptx = self._libraries[variant]
        with f.when(f.compare("eq", f.atomic_load(ll.PTR, slot, "acquire"), NULL)):
            no_options = NULL, NULL, _int(0)
            loaded = _result(f, "cuLibraryLoadData", ll.PTR, ptx, *no_options, *no_options)
            _, won = f.compare_exchange(slot, NULL, loaded, "release")
            with f.when(f.binary("xor", won, 1)):
                _call(f, "cuLibraryUnload", loaded)
        return f.atomic_load(ll.PTR, slot, "acquire")


def _call(f: Routine, name: str, *arguments: ll.Value) -> None:
    status = f.external(name, ll.I32, *arguments)

    def drivers_words() -> ll.Value:
        text = f.alloca(ll.PTR)
        known = f.compare("eq", f.external("cuGetErrorString", ll.I32, status, text), 0)
        return f.select(known, f.load(ll.PTR, text), f.message(f"{name} failed"))

    f.fail_if(f.compare("ne", status, 0), drivers_words)


def _result(f: Routine, name: str, type_: ll.Type, *arguments: ll.Value) -> ll.Value:
    """Calls a function that writes its result through its first parameter."""
    _call(f, name, slot := f.alloca(type_), *arguments)
    return f.load(type_, slot)


def _array(f: Routine, values: Sequence[ll.Value]) -> ll.Value:
    if not values:
        return f.alloca(ll.I64)
    array = f.alloca(ll.Array(values[0].type, len(values)))
    for place, value in enumerate(values):
        f.store(value, f.offset(array, place, value.type))
    return array


def _tensor_map(f: Routine, site: Site, description: TensorMap) -> ll.Value:
    captures, emit = Captures.of(site.grid, site.variant.plan.kernel), site.symbols.emit
    array = next(each for each in captures.arrays if each.name == description.array)
    dims = [emit(array.shape[axis]) for axis in description.axes]
    strides = []
    for axis, dim in zip(description.axes[1:], dims[1:], strict=True):
        stride = emit(row_major(array.shape, as_expr(array.dtype.itemsize))[axis])
        # An axis of one element may have any stride, but the driver checks it all the same.
        strides.append(f.select(f.compare("ne", dim, 1), stride, ALIGNMENT))
    encoded = f.alloca(ll.Array(ll.I8, tensor_maps.SIZE), align=tensor_maps.SIZE)
    _call(
        f,
        "cuTensorMapEncodeTiled",
        encoded,
        _int(_UNSIGNED_BY_SIZE[array.dtype.itemsize]),
        _int(len(dims)),
        f.load(ll.PTR, f.offset(site.words, captures.word(array), ll.I64)),
        _array(f, dims),
        _array(f, strides),
        _array(f, [*map(_int, description.box)]),
        _array(f, [_int(1)] * len(dims)),
        *map(_int, (0, _SWIZZLE_BY_BYTES[description.swizzle], _L2_PROMOTION_128B, 0)),
    )
    return encoded
