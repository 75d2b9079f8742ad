# yaml-language-server: $schema=table.schema.json
format: 1
name: sm_100
aliases: [blackwell, b200, sm_100a]
description: NVIDIA Blackwell, as in the B200
extends: sm_90
llvm:
  cpu: sm_100a
  features: [+ptx86]

cores: 148
caches: [256 KiB, 126.5 MiB]
shared_memory: 227 KiB
shared_memory_per_core: 228 KiB
threads_per_core: 2048
clock: 1.835 GHz
bandwidth: 7672 GB/s
cache_bandwidth: 12 TB/s

removes:
  - WGMMA

provides:
  - capability: MatMul(128, n, 16, t, t, f32, dense) where n % 16 == 0 and 16 <= n <= 256 and t in
      {f16, bf16}
    family: TCGEN05
    instruction: tcgen05.mma.cta_group::1.kind::f16
    rate: 8192
    a: {homes: [shared, tensor_memory]}
    b: {homes: [shared]}
    acc: {homes: [tensor_memory]}
    source: &cute NVIDIA/cutlass, include/cute/arch/mma_sm100_umma.hpp. The rate is from
      openxla/xla, xla/backends/gpu/target_config/specs/b200.txtpb.
  - capability: MatMul(128, n, 8, tf32, tf32, f32, dense) where n % 16 == 0 and 16 <= n <= 256
    family: TCGEN05
    instruction: tcgen05.mma.cta_group::1.kind::tf32
    rate: 4096
    a: {homes: [shared, tensor_memory]}
    b: {homes: [shared]}
    acc: {homes: [tensor_memory]}
    source: *cute
  - capability: MatMul(128, n, 32, a, b, f32, dense) where n % 16 == 0 and 16 <= n <= 256 and a in
      {f8e4m3, f8e5m2} and b in {f8e4m3, f8e5m2}
    family: TCGEN05
    instruction: tcgen05.mma.cta_group::1.kind::f8f6f4
    rate: 16384
    a: {homes: [shared, tensor_memory]}
    b: {homes: [shared]}
    acc: {homes: [tensor_memory]}
    source: *cute
  - capability: MatMul(128, n, 32, t, t, i32, dense) where n % 16 == 0 and 16 <= n <= 256 and t in
      {i8, u8}
    family: TCGEN05
    instruction: tcgen05.mma.cta_group::1.kind::i8
    rate: 16384
    a: {homes: [shared, tensor_memory]}
    b: {homes: [shared]}
    acc: {homes: [tensor_memory]}
    source: *cute
  - capability: MatMul(128, n, 64, f4e2m1, f4e2m1, f32, dense) where n % 16 == 0 and 16 <= n <= 256
    family: TCGEN05
    instruction: tcgen05.mma.cta_group::1.kind::mxf4.block_scale
    rate: 32768
    a: {homes: [shared]}
    b: {homes: [shared]}
    acc: {homes: [tensor_memory]}
    source: *cute
  - capability: MatMul(128, n, 32, t, t, f32, sparse) where n % 16 == 0 and 16 <= n <= 256 and t in
      {f16, bf16}
    family: TCGEN05
    instruction: tcgen05.mma.sp.cta_group::1.kind::f16
    rate: 16384
    a: {homes: [shared, tensor_memory]}
    b: {homes: [shared]}
    acc: {homes: [tensor_memory]}
    source: &sparse NVIDIA/cutlass, media/docs/cpp/blackwell_functionality.md. The shape and the
      rate are estimates from the dense instruction.
  - capability: MatMul(128, n, 64, a, b, f32, sparse) where n % 16 == 0 and 16 <= n <= 256 and a in
      {f8e4m3, f8e5m2} and b in {f8e4m3, f8e5m2}
    family: TCGEN05
    instruction: tcgen05.mma.sp.cta_group::1.kind::f8f6f4
    rate: 32768
    a: {homes: [shared, tensor_memory]}
    b: {homes: [shared]}
    acc: {homes: [tensor_memory]}
    source: *sparse
  - capability: MatMul(16, 8, 8, f64, f64, f64, dense)
    family: MMA
    instruction: mma.sync.aligned.m16n8k8
    rate: 128
    a: {threads: [[4, k, 1], [8, m, 1]], elements: [[2, m, 8], [2, k, 4]]}
    b: {threads: [[4, k, 1], [8, n, 1]], elements: [[2, k, 4]]}
    acc: {threads: [[4, n, 2], [8, m, 1]], elements: [[2, n, 1], [2, m, 8]]}
    source: NVIDIA/cutlass, include/cute/atom/mma_traits_sm90.hpp. The rate is from openxla/xla,
      xla/backends/gpu/target_config/specs/b200.txtpb.

sources:
  - figures: [shared_memory, shared_memory_per_core, threads_per_core]
    source: NVIDIA/cccl, libcudacxx/include/cuda/__device/arch_traits.h
  - figures: [cores, clock, bandwidth]
    source: openxla/xla, xla/backends/gpu/target_config/specs/b200.txtpb
  - figures: [caches]
    source: openxla/xla, xla/backends/gpu/target_config/specs/b200.txtpb. The first level is an
      estimate, and includes shared memory.
  - figures: [cache_bandwidth]
    source: "Estimate: about the ratio to main memory that microbenchmarks show on this generation"
