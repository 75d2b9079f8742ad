# yaml-language-server: $schema=table.schema.json
format: 1
name: sm_86
aliases: [a6000, a10, rtx3090]
description: NVIDIA Ampere for workstations, as in the RTX A6000
extends: sm_80
llvm:
  cpu: sm_86

cores: 84
caches: [128 KiB, 6 MiB]
shared_memory: 99 KiB
shared_memory_per_core: 100 KiB
threads_per_core: 1536
clock: 1.8 GHz
bandwidth: 768 GB/s
cache_bandwidth: 2 TB/s
vector_rate: 256

rate_factor: 0.5

provides:
  - capability: MatMul(8, 8, 4, f64, f64, f64, dense)
    family: MMA
    instruction: mma.sync.aligned.m8n8k4
    rate: 4
    a: {threads: [[4, k, 1], [8, m, 1]]}
    b: {threads: [[4, k, 1], [8, n, 1]]}
    acc: {threads: [[4, n, 2], [8, m, 1]], elements: [[2, n, 1]]}
    source: NVIDIA/cutlass, include/cute/atom/mma_traits_sm80.hpp. The rate is an estimate.

sources:
  - figures: [shared_memory, shared_memory_per_core, threads_per_core]
    source: NVIDIA/cccl, libcudacxx/include/cuda/__device/arch_traits.h
  - figures: [cores, clock, bandwidth, vector_rate]
    source: openxla/xla, xla/backends/gpu/target_config/specs/a6000.txtpb
  - figures: [caches]
    source: openxla/xla, xla/backends/gpu/target_config/specs/a6000.txtpb. The first level is an
      estimate, and includes shared memory.
  - figures: [rate_factor]
    source: "Estimate: recalled from the maker's data sheet"
  - figures: [cache_bandwidth]
    source: "Estimate: about the ratio to main memory that microbenchmarks show on this generation"
