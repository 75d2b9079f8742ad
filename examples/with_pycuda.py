"""Calls a kernel on PyCUDA's arrays, in its context and on its stream. It needs an NVIDIA GPU."""

import numpy as np
import pycuda.autoinit
import pycuda.driver
from pycuda import gpuarray

import tiledsl as tile
from tiledsl import In, Out, f32

N = tile.dims("N")


@tile.kernel
def axpy(a: float, x: In[f32, N], y: In[f32, N], z: Out[f32, N]) -> None:
    for n in tile.grid(tile.blocks(N)):
        z[n] = a * x[n] + y[n]


x = gpuarray.to_gpu(np.arange(5, dtype=np.float32))
y = gpuarray.to_gpu(np.ones(5, np.float32))
z = axpy(2.0, x, y)  # a GPUArray, made on the default stream

stream = pycuda.driver.Stream()
with tile.pycuda_stream(stream):
    axpy(10.0, x, z, z)
stream.synchronize()
print(z.get())
