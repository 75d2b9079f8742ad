# yaml-language-server: $schema=table.schema.json
format: 1
name: sm_120
aliases: [rtx5090, rtx6000pro, sm_120a]
description: NVIDIA Blackwell for workstations, as in the RTX PRO 6000
extends: sm_89
llvm:
  cpu: sm_120a
  features: [+ptx87]

cores: 188
caches: [128 KiB, 128 MiB]
shared_memory: 99 KiB
shared_memory_per_core: 100 KiB
threads_per_core: 1536
atomic_bits: 128
clock: 2.6 GHz
bandwidth: 1792 GB/s
cache_bandwidth: 6 TB/s

provides:
  - capability: AsyncCopy(global, shared, bulk)
    instruction: cp.async.bulk.tensor
    source: &cccl NVIDIA/cccl, libcudacxx/include/cuda/__device/arch_traits.h
  - capability: AsyncCopy(shared, global, bulk)
    instruction: cp.async.bulk.tensor
    source: *cccl
  - capability: Cluster(n) where n <= 8
    instruction: barrier.cluster
    source: NVIDIA/cccl, libcudacxx/include/cuda/__device/arch_traits.h. The limit is an estimate.
  - capability: MatMul(16, 8, 64, f4e2m1, f4e2m1, f32, dense)
    family: MMA
    instruction: mma.sync.aligned.kind::mxf4nvf4.block_scale.m16n8k64
    rate: 4096
    a: {threads: [[4, k, 8], [8, m, 1]], elements: [[8, k, 1], [2, m, 8], [2, k, 32]]}
    b: {threads: [[4, k, 8], [8, n, 1]], elements: [[8, k, 1], [2, k, 32]]}
    acc: {threads: [[4, n, 2], [8, m, 1]], elements: [[2, n, 1], [2, m, 8]]}
    source: NVIDIA/cutlass, include/cute/atom/mma_traits_sm120.hpp. The rate is an estimate.

sources:
  - figures: [atomic_bits]
    source: NVIDIA's PTX ISA, on `red` with a vector type
  - figures: [shared_memory, shared_memory_per_core, threads_per_core]
    source: NVIDIA/cccl, libcudacxx/include/cuda/__device/arch_traits.h
  - figures: [cores, clock, bandwidth]
    source: openxla/xla, xla/backends/gpu/target_config/specs/rtx6000pro.txtpb
  - figures: [caches]
    source: openxla/xla, xla/backends/gpu/target_config/specs/rtx6000pro.txtpb. The first level is
      an estimate, and includes shared memory.
  - figures: [cache_bandwidth]
    source: "Estimate: about the ratio to main memory that microbenchmarks show on this generation"
