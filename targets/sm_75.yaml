# yaml-language-server: $schema=table.schema.json
format: 1
name: sm_75
aliases: [turing, t4]
description: NVIDIA Turing, as in the T4
backend: nvidia
llvm:
  triple: nvptx64-nvidia-cuda
  cpu: sm_75
  features: [+ptx83]

warp_size: 32
cores: 40
vector_bits: 128
caches: [96 KiB, 4 MiB]
shared_memory: 64 KiB
shared_memory_per_core: 64 KiB
registers_per_core: 65536
registers_per_thread: 255
threads_per_block: 1024
threads_per_core: 1024
clock: 1.59 GHz
bandwidth: 320 GB/s
cache_bandwidth: 1.3 TB/s
link_bandwidth: 8 GB/s
vector_rate: 128

provides:
  - capability: MatMul(16, 8, 8, f16, f16, f32, dense)
    family: MMA
    instruction: mma.sync.aligned.m16n8k8
    rate: 1024
    a: {threads: [[4, k, 2], [8, m, 1]], elements: [[2, k, 1], [2, m, 8]]}
    b: {threads: [[4, k, 2], [8, n, 1]], elements: [[2, k, 1]]}
    acc: {threads: [[4, n, 2], [8, m, 1]], elements: [[2, n, 1], [2, m, 8]]}
    source: &cute NVIDIA/cutlass, include/cute/atom/mma_traits_sm75.hpp. The rate is an estimate.
  - capability: MatMul(8, 8, 16, a, b, i32, dense) where a in {i8, u8} and b in {i8, u8}
    family: MMA
    instruction: mma.sync.aligned.m8n8k16
    rate: 2048
    a: {threads: [[4, k, 4], [8, m, 1]], elements: [[4, k, 1]]}
    b: {threads: [[4, k, 4], [8, n, 1]], elements: [[4, k, 1]]}
    acc: {threads: [[4, n, 2], [8, m, 1]], elements: [[2, n, 1]]}
    source: *cute

sources:
  - figures: [warp_size, registers_per_core, registers_per_thread, threads_per_block, shared_memory,
      shared_memory_per_core, threads_per_core]
    source: NVIDIA/cccl, libcudacxx/include/cuda/__device/arch_traits.h
  - figures: [cores, vector_bits, caches, clock, bandwidth, vector_rate]
    source: "Estimate: recalled from the maker's data sheet"
  - figures: [cache_bandwidth]
    source: "Estimate: about the ratio to main memory that microbenchmarks show on this generation"
  - figures: [link_bandwidth]
    source: "Estimate: memory that is not pinned passes through a buffer, well below PCIe's rate"
