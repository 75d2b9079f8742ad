"""Stands in for `cuda.bindings.driver`, with its own types and enums but no GPU.

Device memory is the host's. Launches are recorded, not run.
"""

import ctypes
import re
import threading
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Launched:
    name: str
    device: int
    blocks: int
    threads: int
    shared_bytes: int
    stream: int
    maps: tuple
    """The arguments from which each tensor map was encoded."""
    words: tuple


class Context(NamedTuple):
    device: int
    name: str

    def __int__(self):
        """The handle of a primary context."""
        return self.device + 1


def _callback(method, words):
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * words)
    return prototype(lambda *arguments: method(*arguments)[0])


class MockCuda:
    """Has a device for each of `capabilities`. A context is a pair of a device and a name."""

    def __init__(self, real, capabilities=((9, 0), (9, 0)), cores=132):
        self._real, self._capabilities, self._cores = real, capabilities, cores
        self._status, self._local = real.CUresult, threading.local()
        self._ok, self.memory = real.CUresult.CUDA_SUCCESS, 80 << 30
        self._libraries, self._kernels, self._limits, self._callbacks = [], [], {}, []
        self.allocations, self.encoded, self.launches, self.synchronized = {}, [], [], []

    def __getattr__(self, name):
        if re.match("cu[A-Z]", name):
            raise AttributeError(f"the mock driver has no {name}")
        return getattr(self._real, name)

    @property
    def contexts(self):
        """This thread's stack."""
        return vars(self._local).setdefault("stack", [])

    def cuGetErrorString(self, status):
        return self._ok, status.name.removeprefix("CUDA_ERROR_").replace("_", " ").lower().encode()

    def cuDeviceGetCount(self):
        return self._ok, len(self._capabilities)

    def cuDeviceGet(self, ordinal):
        return self._ok, self._real.CUdevice(ordinal)

    def cuDeviceGetAttribute(self, attribute, device):
        major, minor = self._capabilities[int(device)]
        values = {"MAJOR": major, "MINOR": minor, "COUNT": self._cores}
        values |= {"RATE": 3_201_000, "WIDTH": 6016}
        return self._ok, values[attribute.name.rpartition("_")[2]]

    def cuDeviceGetName(self, length, device):
        return self._ok, b"NVIDIA Mock".ljust(length, b"\0")

    def cuDeviceTotalMem(self, device):
        return self._ok, self.memory

    def cuDeviceCanAccessPeer(self, device, peer):
        return self._ok, 1

    def cuDevicePrimaryCtxRetain(self, device):
        return self._ok, Context(int(device), "primary")

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return (self._ok,)

    def cuCtxPopCurrent(self):
        return self._ok, self.contexts.pop()

    def cuCtxGetCurrent(self):
        return self._ok, len(self.contexts)

    def cuCtxGetDevice(self):
        if not self.contexts:
            return self._status.CUDA_ERROR_INVALID_CONTEXT, None
        return self.cuDeviceGet(self.contexts[-1][0])

    def cuPointerGetAttribute(self, attribute, address):
        for start, (device, memory) in self.allocations.items():
            if start <= address < ctypes.addressof(memory) + len(memory):
                return self._ok, device
        return self._status.CUDA_ERROR_INVALID_VALUE, None

    def cuMemAllocAsync(self, size, stream):
        if size > 2**32:
            return self._status.CUDA_ERROR_OUT_OF_MEMORY, None
        memory = ctypes.create_string_buffer(b"\xa5" * (size + 255))
        address = -(-ctypes.addressof(memory) // 256) * 256
        self.allocations[address] = self.contexts[-1][0], memory
        return self._ok, self._real.CUdeviceptr(address)

    def cuMemFreeAsync(self, address, stream):
        del self.allocations[address]
        return (self._ok,)

    def cuMemsetD8Async(self, address, byte, size, stream):
        ctypes.memset(address, byte, size)
        return (self._ok,)

    def cuMemcpyAsync(self, destination, source, size, stream):
        ctypes.memmove(destination, source, size)
        return (self._ok,)

    def cuStreamSynchronize(self, stream):
        self.synchronized.append(stream)
        return (self._ok,)

    def cuLibraryLoadData(self, code, *options):
        assert code.endswith(b"\0")
        self._libraries.append(dict(re.findall(r"\.entry (\w+)\(([^)]*)\)", code.decode())))
        return self._ok, len(self._libraries) - 1

    def cuLibraryGetKernel(self, library, name):
        parameters = self._libraries[library].get(name.decode())
        if parameters is None:
            return self._status.CUDA_ERROR_NOT_FOUND, None
        self._kernels.append((name.decode(), parameters.count("[128]"), parameters.count("64 t")))
        return self._ok, self._real.CUkernel(len(self._kernels))

    def cuKernelSetAttribute(self, attribute, value, kernel, device):
        assert attribute.name == "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
        self._limits[int(kernel), int(device)] = value
        return (self._ok,)

    def cuTensorMapEncodeTiled(
        self, element, rank, address, dims, strides, box, _, __, swizzle, *rest
    ):
        dims, strides, box = (tuple(map(int, each)) for each in (dims, strides[: rank - 1], box))
        if not address or address % 16 or not all(dims) or any(stride % 16 for stride in strides):
            return self._status.CUDA_ERROR_INVALID_VALUE, None
        kind, pattern = (each.name.rpartition("_")[2] for each in (element, swizzle))
        entry, encoded = (kind, address, dims, strides, box, pattern), self._real.CUtensorMap()
        self.encoded.append(entry)
        ctypes.c_int64.from_address(encoded.getPtr()).value = self.encoded.index(entry)
        return self._ok, encoded

    def cuGetProcAddress(self, name, version, flags):
        """Gives C functions that call the mock, for native code."""
        self._callbacks.append(getattr(self, f"_native_{name.decode()}")())
        return self._ok, ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value, None

    def _native_cuCtxGetDevice(self):
        def get(result):
            status, device = self.cuCtxGetDevice()
            if not status:
                result[0] = int(device)
            return status

        return ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int))(get)

    def _native_cuCtxPushCurrent(self):
        return _callback(lambda handle: self.cuCtxPushCurrent(Context(handle - 1, "primary")), 1)

    def _native_cuCtxPopCurrent(self):
        return _callback(lambda _: self.cuCtxPopCurrent(), 1)

    def _native_cuTensorMapReplaceAddress(self):
        def replace(tensor_map, address):
            assert tensor_map % 64 == 0
            number = ctypes.c_int64.from_address(tensor_map)
            kind, _, *rest = self.encoded[number.value]
            self.encoded.append((kind, address, *rest))
            number.value = len(self.encoded) - 1
            return (self._ok,)

        return _callback(replace, 2)

    def _native_cuLaunchKernel(self):
        wide, narrow = ctypes.c_int64, ctypes.c_uint32
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, wide, *[narrow] * 7, wide, wide, wide)
        return prototype(lambda *arguments: self.cuLaunchKernel(*arguments)[0])

    def cuLaunchKernel(
        self, function, blocks, y, z, threads, ty, tz, shared, stream, values, extra
    ):
        assert (y, z, ty, tz, extra) == (1, 1, 1, 1, 0)
        device = self.contexts[-1][0]
        if not blocks or shared > self._limits.get((int(function), device), 48 * 1024):
            return (self._status.CUDA_ERROR_INVALID_VALUE,)
        name, maps, words = self._kernels[int(function) - 1]
        # Like the real call, this lets other threads run before it reads its parameters.
        threading.Event().wait(1e-5)
        pointers = (ctypes.POINTER(ctypes.c_int64) * (maps + words)).from_address(values)
        read = [pointer[0] for pointer in pointers]
        passed = tuple(self.encoded[number] for number in read[:maps]), tuple(read[maps:])
        self.launches.append(Launched(name, device, blocks, threads, shared, stream, *passed))
        return (self._ok,)
