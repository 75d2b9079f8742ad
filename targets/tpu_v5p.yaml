# yaml-language-server: $schema=table.schema.json
format: 1
name: tpu_v5p
aliases: [tpu, v5p, tpuv5p]
description: Google TPU v5p. Kernels are checked against it, but not compiled.
backend: none

cores: 2
vector_bits: 32768
shared_memory: 64 MiB
shared_memory_per_core: 64 MiB
clock: 1.75 GHz
bandwidth: 2460 GB/s
dtypes: [bool_, i8, i16, i32, u8, u16, u32, f16, bf16, f32, f8e4m3, f8e5m2]

provides:
  - capability: MatMul(8, 128, 128, bf16, bf16, f32, dense)
    family: MXU
    instruction: matmul
    rate: 131072
    source: &jax jax-ml/jax, jax/_src/pallas/mosaic/tpu_info.py. The height of eight rows is an
      estimate.
  - capability: MatMul(8, 128, 128, a, b, i32, dense) where a in {i8, u8} and b in {i8, u8}
    family: MXU
    instruction: matmul
    rate: 262144
    source: *jax

sources:
  - figures: [cores, bandwidth]
    source: jax-ml/jax, jax/_src/pallas/mosaic/tpu_info.py
  - figures: [vector_bits]
    source: jax-ml/jax, jax/_src/pallas/mosaic/tpu_info.py, as 8 by 128 lanes
  - figures: [shared_memory, shared_memory_per_core]
    source: jax-ml/jax, jax/_src/pallas/mosaic/tpu_info.py, where it is VMEM
  - figures: [clock]
    source: "Estimate: 459 TFLOP/s over eight arrays of 128 by 128"
  - figures: [dtypes]
    source: "Estimate: its lanes have 32 bits"
