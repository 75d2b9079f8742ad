import subprocess
import sys

import pytest

SCATTERED = """
import ctypes, mmap
import numpy as np
from tiledsl import kernels
from tiledsl.runtime.cpu import loader

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
link = loader.Library.__init__


def reserve(size):
    return libc.mmap(None, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)


def link_among_holes(*arguments):
    start = reserve(16 << 32)
    while reserve(mmap.PAGESIZE) > start:
        pass
    for hole in range(1, 16):
        libc.munmap(start + (hole << 32), mmap.PAGESIZE)
    link(*arguments)


loader.Library.__init__ = link_among_holes
assert (kernels.softmax(np.ones((2, 4), np.float32)) == 0.25).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts on how Linux places mappings")
def test_code_is_linked_where_the_free_pages_lie_gigabytes_apart():
    subprocess.run([sys.executable, "-c", SCATTERED], check=True, timeout=300)
