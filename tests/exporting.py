"""Exports a kernel with the command, and calls the result on NumPy arrays as C would."""

import ctypes
import re
import subprocess

import llvmlite.binding as llvm
import numpy as np
from typer.testing import CliRunner

from tiledsl.cli import app
from tiledsl.runtime.cuda import driver

C_TYPES = {
    "bool": ctypes.c_bool,
    "int": ctypes.c_int,
    "int32_t": ctypes.c_int32,
    "int64_t": ctypes.c_int64,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}


def export(*arguments):
    return CliRunner().invoke(app, ["export", *map(str, arguments)], catch_exceptions=False)


class Exported:
    """Takes arguments by the names in its header, and gives None or the error."""

    suffix = ".o"

    def __init__(self, folder, source, name, *options):
        self.file = folder / f"{name}{self.suffix}"
        result = export(source, name, "--target", self.target, "-o", self.file, *options)
        assert result.exit_code == 0, result.output
        self.header = self.file.with_suffix(".h").read_text()
        self.symbol = f"tile_{name}"
        declared = re.findall(r"^    (.+?),? +/\* (\w+)", self.header, re.MULTILINE)
        self.types = {name: C_TYPES.get(type_, ctypes.c_void_p) for type_, name in declared}
        self.load()

    def load(self):
        library = self.file.with_suffix(".so")
        subprocess.run(["cc", "-shared", self.file, "-pthread", "-lm", "-o", library], check=True)
        self.bind(ctypes.cast(ctypes.CDLL(library)[self.symbol], ctypes.c_void_p).value)

    def bind(self, address):
        self.function = ctypes.CFUNCTYPE(ctypes.c_char_p, *self.types.values())(address)

    def __call__(self, **given):
        given = {"threads": 3, "stream": None, **given}
        arrays = {name: a for name, a in given.items() if isinstance(a, np.ndarray)}
        given |= {name: self.put(array) for name, array in arrays.items()}
        error = self.call([given[name] for name in self.types])
        for name, array in arrays.items():
            self.get(array, given[name])
        return error and error.decode()

    def call(self, arguments):
        return self.function(*arguments)

    def put(self, array):
        return array.ctypes.data

    def get(self, array, address):
        pass


class OnCpu(Exported):
    target = "cpu"


class InWasmtime(Exported):
    target, suffix = "wasm32", ".wasm"

    def load(self):
        import wasmtime

        self.store = wasmtime.Store()
        module = wasmtime.Module(self.store.engine, self.file.read_bytes())
        self.exports = wasmtime.Instance(self.store, module, []).exports(self.store)
        self.memory = self.exports["memory"]

    def call(self, arguments):
        address = self.exports[self.symbol](self.store, *(0 if a is None else a for a in arguments))
        if address:
            return bytes(self.memory.read(self.store, address, address + 999)).split(b"\0")[0]

    def put(self, array):
        address = self.exports["allocate"](self.store, array.nbytes + 16) + array.ctypes.data % 16
        if array.size:
            self.memory.write(self.store, array.tobytes(), address)
        return address

    def get(self, array, address):
        data = self.memory.read(self.store, address, address + array.nbytes)
        array[...] = np.frombuffer(data, array.dtype).reshape(array.shape)


class OnGpu(Exported):
    target = "sm_90"

    def load(self):
        driver.bindings()
        ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        super().load()

    def __call__(self, **given):
        with driver.device(0).entered():
            return super().__call__(**given)

    def put(self, array):
        address = driver.allocate(array.nbytes + 16, 0) + array.ctypes.data % 16
        driver.copy(address, array.ctypes.data, array.nbytes, 0)
        return address

    def get(self, array, address):
        driver.copy(array.ctypes.data, address, array.nbytes, 0)
        driver.free(address & -16, 0)
        driver.synchronize(0)


class WithMockDriver(Exported):
    """`calls` has the name and arguments of each call to the driver, which gives `results`."""

    target = "sm_90"

    def load(self):
        self.calls, self.failing, self._callbacks = [], set(), []
        self.results = {
            "cuDeviceGetAttribute": 132,
            "cuCtxGetDevice": 0,
            "cuPointerGetAttribute": 0,
        }
        binary = self.file.read_bytes()
        builder = llvm.JITLibraryBuilder().add_object_img(binary).add_current_process()
        names = subprocess.check_output(["nm", "-u", self.file], text=True)
        for name in re.findall(r"\bcu\w+", names):
            callback = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 11)(self._mock(name))
            self._callbacks.append(callback)
            builder.import_symbol(name, ctypes.cast(callback, ctypes.c_void_p).value)
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._jit = llvm.create_lljit_compiler(use_jit_link=True)
        self._linked = builder.export_symbol(self.symbol).link(self._jit, "exported")
        self.bind(self._linked[self.symbol])

    def _mock(self, name):
        def function(first, second, *others):
            self.calls.append((name, first, second, *others))
            if name in self.failing:
                return 2
            if name in self.results:
                ctypes.c_int.from_address(first).value = self.results[name]
            elif name in ("cuLibraryLoadData", "cuLibraryGetKernel", "cuKernelGetFunction"):
                # So each handle is the address of its PTX.
                ctypes.c_int64.from_address(first).value = second
            return 0

        return function

    def launches(self):
        """The PTX and the number of blocks of each launch since the last question."""
        calls, self.calls = self.calls, []
        launches = (call for call in calls if call[0] == "cuLaunchKernel")
        return [(ctypes.string_at(call[1]).decode(), call[2] & 0xFFFFFFFF) for call in launches]
