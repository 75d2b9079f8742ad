# yaml-language-server: $schema=table.schema.json
format: 1
name: sm_89
aliases: [ada, l40s, l4, rtx4090]
description: NVIDIA Ada, as in the L40S
extends: sm_86
llvm:
  cpu: sm_89
  # The fp8 forms of mma.sync came with PTX 8.4.
  features: [+ptx84]

cores: 142
caches: [128 KiB, 96 MiB]
shared_memory: 99 KiB
shared_memory_per_core: 100 KiB
threads_per_core: 1536
clock: 2.52 GHz
bandwidth: 864 GB/s
cache_bandwidth: 4 TB/s

provides:
  - capability: MatMul(16, 8, 32, a, b, f32, dense) where a in {f8e4m3, f8e5m2} and b in {f8e4m3,
      f8e5m2}
    family: MMA
    instruction: mma.sync.aligned.m16n8k32
    rate: 2048
    precision: fast
    a: {threads: [[4, k, 4], [8, m, 1]], elements: [[4, k, 1], [2, m, 8], [2, k, 16]]}
    b: {threads: [[4, k, 4], [8, n, 1]], elements: [[4, k, 1], [2, k, 16]]}
    acc: {threads: [[4, n, 2], [8, m, 1]], elements: [[2, n, 1], [2, m, 8]]}
    source: NVIDIA/cutlass, include/cute/atom/mma_traits_sm89.hpp. The rate and the precision are
      estimates.
  - capability: MatMul(16, 8, 64, a, b, f32, sparse) where a in {f8e4m3, f8e5m2} and b in {f8e4m3,
      f8e5m2}
    family: MMA
    instruction: mma.sp.sync.aligned.m16n8k64
    rate: 4096
    precision: fast
    a: {threads: [[4, k, 4], [8, m, 1]], elements: [[4, k, 1], [2, m, 8], [2, k, 16]]}
    b: {threads: [[4, k, 4], [8, n, 1]], elements: [[4, k, 1], [4, k, 16]]}
    acc: {threads: [[4, n, 2], [8, m, 1]], elements: [[2, n, 1], [2, m, 8]]}
    source: NVIDIA/cutlass, include/cutlass/arch/mma_sparse_sm89.h. The layouts, the rate and the
      precision are estimates.

sources:
  - figures: [shared_memory, shared_memory_per_core, threads_per_core]
    source: NVIDIA/cccl, libcudacxx/include/cuda/__device/arch_traits.h
  - figures: [cores, caches, clock, bandwidth]
    source: "Estimate: recalled from the maker's data sheet"
  - figures: [cache_bandwidth]
    source: "Estimate: about the ratio to main memory that microbenchmarks show on this generation"
