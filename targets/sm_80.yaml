# yaml-language-server: $schema=table.schema.json
format: 1
name: sm_80
aliases: [ampere, a100]
description: NVIDIA Ampere, as in the A100 SXM 80 GB
extends: sm_75
llvm:
  cpu: sm_80

cores: 108
caches: [192 KiB, 40 MiB]
shared_memory: 163 KiB
shared_memory_per_core: 164 KiB
threads_per_core: 2048
clock: 1.41 GHz
bandwidth: 2039 GB/s
cache_bandwidth: 4 TB/s
vector_rate: 128

rate_factor: 2

provides:
  - capability: AsyncCopy(global, shared, thread)
    instruction: cp.async
    source: NVIDIA/cccl, libcudacxx/include/cuda/__device/arch_traits.h
  - capability: MatMul(16, 8, 16, t, t, f32, dense) where t in {f16, bf16}
    family: MMA
    instruction: mma.sync.aligned.m16n8k16
    rate: 2048
    a: {threads: [[4, k, 2], [8, m, 1]], elements: [[2, k, 1], [2, m, 8], [2, k, 8]]}
    b: {threads: [[4, k, 2], [8, n, 1]], elements: [[2, k, 1], [2, k, 8]]}
    acc: {threads: [[4, n, 2], [8, m, 1]], elements: [[2, n, 1], [2, m, 8]]}
    source: &cute NVIDIA/cutlass, include/cute/atom/mma_traits_sm80.hpp. The rate is from
      openxla/xla, xla/backends/gpu/target_config/specs/a100_sxm_80.txtpb.
  - capability: MatMul(16, 8, 8, tf32, tf32, f32, dense)
    family: MMA
    instruction: mma.sync.aligned.m16n8k8
    rate: 1024
    a: {threads: [[4, k, 1], [8, m, 1]], elements: [[2, m, 8], [2, k, 4]]}
    b: {threads: [[4, k, 1], [8, n, 1]], elements: [[2, k, 4]]}
    acc: {threads: [[4, n, 2], [8, m, 1]], elements: [[2, n, 1], [2, m, 8]]}
    source: *cute
  - capability: MatMul(16, 8, 32, a, b, i32, dense) where a in {i8, u8} and b in {i8, u8}
    family: MMA
    instruction: mma.sync.aligned.m16n8k32
    rate: 4096
    a: {threads: [[4, k, 4], [8, m, 1]], elements: [[4, k, 1], [2, m, 8], [2, k, 16]]}
    b: {threads: [[4, k, 4], [8, n, 1]], elements: [[4, k, 1], [2, k, 16]]}
    acc: {threads: [[4, n, 2], [8, m, 1]], elements: [[2, n, 1], [2, m, 8]]}
    source: *cute
  - capability: MatMul(8, 8, 4, f64, f64, f64, dense)
    family: MMA
    instruction: mma.sync.aligned.m8n8k4
    rate: 128
    a: {threads: [[4, k, 1], [8, m, 1]]}
    b: {threads: [[4, k, 1], [8, n, 1]]}
    acc: {threads: [[4, n, 2], [8, m, 1]], elements: [[2, n, 1]]}
    source: *cute
  - capability: MatMul(16, 8, 32, t, t, f32, sparse) where t in {f16, bf16}
    family: MMA
    instruction: mma.sp.sync.aligned.m16n8k32
    rate: 4096
    a: {threads: [[4, k, 2], [8, m, 1]], elements: [[2, k, 1], [2, m, 8], [2, k, 8]]}
    b: {threads: [[4, k, 2], [8, n, 1]], elements: [[2, k, 1], [4, k, 8]]}
    acc: {threads: [[4, n, 2], [8, m, 1]], elements: [[2, n, 1], [2, m, 8]]}
    source: NVIDIA/cutlass, include/cutlass/arch/mma_sparse_sm80.h. The layouts and the rate are
      estimates from the dense instruction.
  - capability: MatMul(16, 8, 64, a, b, i32, sparse) where a in {i8, u8} and b in {i8, u8}
    family: MMA
    instruction: mma.sp.sync.aligned.m16n8k64
    rate: 8192
    a: {threads: [[4, k, 4], [8, m, 1]], elements: [[4, k, 1], [2, m, 8], [2, k, 16]]}
    b: {threads: [[4, k, 4], [8, n, 1]], elements: [[4, k, 1], [4, k, 16]]}
    acc: {threads: [[4, n, 2], [8, m, 1]], elements: [[2, n, 1], [2, m, 8]]}
    source: "Estimate: recalled from the PTX manual, with twice the k and the rate of the dense
      instruction"

sources:
  - figures: [shared_memory, shared_memory_per_core, threads_per_core]
    source: NVIDIA/cccl, libcudacxx/include/cuda/__device/arch_traits.h
  - figures: [cores, clock, bandwidth, vector_rate, rate_factor]
    source: openxla/xla, xla/backends/gpu/target_config/specs/a100_sxm_80.txtpb
  - figures: [caches]
    source: openxla/xla, xla/backends/gpu/target_config/specs/a100_sxm_80.txtpb. The first level is
      an estimate, and includes shared memory.
  - figures: [cache_bandwidth]
    source: "Estimate: about the ratio to main memory that microbenchmarks show on this generation"
