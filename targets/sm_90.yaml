# yaml-language-server: $schema=table.schema.json
format: 1
name: sm_90
aliases: [hopper, h100, h200, sm_90a]
description: NVIDIA Hopper, as in the H100 SXM
extends: sm_89
llvm:
  cpu: sm_90a
  features: [+ptx84]

cores: 132
caches: [256 KiB, 50 MiB]
shared_memory: 227 KiB
shared_memory_per_core: 228 KiB
threads_per_core: 2048
atomic_bits: 128
clock: 1.755 GHz
bandwidth: 3352 GB/s
cache_bandwidth: 5.5 TB/s
vector_rate: 256

rate_factor: 2.5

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
  - capability: MatMul(64, n, 16, t, t, f32, dense) where n % 8 == 0 and 8 <= n <= 256 and t in
      {f16, bf16}
    family: WGMMA
    instruction: wgmma.mma_async.sync.aligned.m64nNk16
    rate: 4096
    a:
      homes: [shared, registers]
      threads: [[4, k, 2], [8, m, 1], [4, m, 16]]
      elements: [[2, k, 1], [2, m, 8], [2, k, 8]]
    b: {homes: [shared]}
    acc: {threads: [[4, n, 2], [8, m, 1], [4, m, 16]], elements: [[2, n, 1], [2, m, 8]]}
    source: &cute NVIDIA/cutlass, include/cute/atom/mma_traits_sm90_gmma.hpp. The rate is from
      openxla/xla, xla/backends/gpu/target_config/specs/h100_sxm.txtpb.
  - capability: MatMul(64, n, 8, tf32, tf32, f32, dense) where n % 8 == 0 and 8 <= n <= 256
    family: WGMMA
    instruction: wgmma.mma_async.sync.aligned.m64nNk8
    rate: 2048
    a:
      homes: [shared, registers]
      threads: [[4, k, 1], [8, m, 1], [4, m, 16]]
      elements: [[2, m, 8], [2, k, 4]]
    b: {homes: [shared]}
    acc: {threads: [[4, n, 2], [8, m, 1], [4, m, 16]], elements: [[2, n, 1], [2, m, 8]]}
    source: *cute
  - capability: MatMul(64, n, 32, a, b, f32, dense) where n % 8 == 0 and 8 <= n <= 256 and a in
      {f8e4m3, f8e5m2} and b in {f8e4m3, f8e5m2}
    family: WGMMA
    instruction: wgmma.mma_async.sync.aligned.m64nNk32
    rate: 8192
    precision: fast
    a:
      homes: [shared, registers]
      threads: [[4, k, 4], [8, m, 1], [4, m, 16]]
      elements: [[4, k, 1], [2, m, 8], [2, k, 16]]
    b: {homes: [shared]}
    acc: {threads: [[4, n, 2], [8, m, 1], [4, m, 16]], elements: [[2, n, 1], [2, m, 8]]}
    source: NVIDIA/cutlass, include/cute/atom/mma_traits_sm90_gmma.hpp. The rate is from
      openxla/xla, xla/backends/gpu/target_config/specs/h100_sxm.txtpb. The precision is an
      estimate.
  - capability: MatMul(64, n, 32, a, b, i32, dense) where (n % 16 == 0 or n in {8, 24}) and 8 <= n
      <= 256 and a in {i8, u8} and b in {i8, u8}
    family: WGMMA
    instruction: wgmma.mma_async.sync.aligned.m64nNk32
    rate: 8192
    a:
      homes: [shared, registers]
      threads: [[4, k, 4], [8, m, 1], [4, m, 16]]
      elements: [[4, k, 1], [2, m, 8], [2, k, 16]]
    b: {homes: [shared]}
    acc: {threads: [[4, n, 2], [8, m, 1], [4, m, 16]], elements: [[2, n, 1], [2, m, 8]]}
    source: *cute
  - capability: MatMul(64, n, 32, t, t, f32, sparse) where n % 8 == 0 and 8 <= n <= 256 and t in
      {f16, bf16}
    family: WGMMA
    instruction: wgmma.mma_async.sp.sync.aligned.m64nNk32
    rate: 8192
    a:
      homes: [shared, registers]
      threads: [[4, k, 2], [8, m, 1], [4, m, 16]]
      elements: [[2, k, 1], [2, m, 8], [2, k, 8]]
    b: {homes: [shared]}
    acc: {threads: [[4, n, 2], [8, m, 1], [4, m, 16]], elements: [[2, n, 1], [2, m, 8]]}
    source: &sparse NVIDIA/cutlass, include/cute/atom/mma_traits_sm90_gmma_sparse.hpp. The rate is
      an estimate, twice the dense one.
  - capability: MatMul(64, n, 64, a, b, f32, sparse) where n % 8 == 0 and 8 <= n <= 256 and a in
      {f8e4m3, f8e5m2} and b in {f8e4m3, f8e5m2}
    family: WGMMA
    instruction: wgmma.mma_async.sp.sync.aligned.m64nNk64
    rate: 16384
    precision: fast
    a:
      homes: [shared, registers]
      threads: [[4, k, 4], [8, m, 1], [4, m, 16]]
      elements: [[4, k, 1], [2, m, 8], [2, k, 16]]
    b: {homes: [shared]}
    acc: {threads: [[4, n, 2], [8, m, 1], [4, m, 16]], elements: [[2, n, 1], [2, m, 8]]}
    source: NVIDIA/cutlass, include/cute/atom/mma_traits_sm90_gmma_sparse.hpp. The rate is an
      estimate, twice the dense one. The precision is an estimate.
  - capability: MatMul(64, n, 64, a, b, i32, sparse) where (n % 16 == 0 or n in {8, 24}) and 8 <= n
      <= 256 and a in {i8, u8} and b in {i8, u8}
    family: WGMMA
    instruction: wgmma.mma_async.sp.sync.aligned.m64nNk64
    rate: 16384
    a:
      homes: [shared, registers]
      threads: [[4, k, 4], [8, m, 1], [4, m, 16]]
      elements: [[4, k, 1], [2, m, 8], [2, k, 16]]
    b: {homes: [shared]}
    acc: {threads: [[4, n, 2], [8, m, 1], [4, m, 16]], elements: [[2, n, 1], [2, m, 8]]}
    source: *sparse
  - capability: MatMul(16, 8, 8, f64, f64, f64, dense)
    family: MMA
    instruction: mma.sync.aligned.m16n8k8
    rate: 256
    a: {threads: [[4, k, 1], [8, m, 1]], elements: [[2, m, 8], [2, k, 4]]}
    b: {threads: [[4, k, 1], [8, n, 1]], elements: [[2, k, 4]]}
    acc: {threads: [[4, n, 2], [8, m, 1]], elements: [[2, n, 1], [2, m, 8]]}
    source: NVIDIA/cutlass, include/cute/atom/mma_traits_sm90.hpp. The rate is from openxla/xla,
      xla/backends/gpu/target_config/specs/h100_sxm.txtpb.

sources:
  - figures: [shared_memory, shared_memory_per_core, threads_per_core]
    source: NVIDIA/cccl, libcudacxx/include/cuda/__device/arch_traits.h
  - figures: [cores, bandwidth, vector_rate]
    source: openxla/xla, xla/backends/gpu/target_config/specs/h100_sxm.txtpb
  - figures: [caches]
    source: openxla/xla, xla/backends/gpu/target_config/specs/h100_sxm.txtpb. The first level is an
      estimate, and includes shared memory.
  - figures: [atomic_bits]
    source: NVIDIA's PTX ISA, on `red` with a vector type
  - figures: [clock]
    source: "Estimate: below the 1.98 GHz of the data sheet, which the chip does not hold under
      load"
  - figures: [rate_factor]
    source: "Estimate: mma.sync reaches about five eighths of the rate of wgmma"
  - figures: [cache_bandwidth]
    source: "Estimate: about the ratio to main memory that microbenchmarks show on this generation"
