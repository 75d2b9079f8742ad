# yaml-language-server: $schema=table.schema.json
format: 1
name: gfx1100
aliases: [rdna3, rx7900xtx, w7900]
description: AMD RDNA 3, as in the Radeon RX 7900 XTX
backend: amd
llvm:
  triple: amdgcn-amd-amdhsa
  cpu: gfx1100
  # A block then stays on one CU, which is the core that the figures describe.
  features: [+cumode]

warp_size: 32
cores: 96
vector_bits: 128
caches: [32 KiB, 6 MiB, 96 MiB]
shared_memory: 64 KiB
shared_memory_per_core: 64 KiB
registers_per_core: 98304
registers_per_thread: 256
threads_per_block: 1024
threads_per_core: 1024
clock: 2.5 GHz
bandwidth: 960 GB/s
cache_bandwidth: 2.5 TB/s
link_bandwidth: 8 GB/s
vector_rate: 256

provides:
  - capability: MatMul(16, 16, 16, t, t, f32, dense) where t in {f16, bf16}
    family: WMMA
    instruction: v_wmma_f32_16x16x16_{f16,bf16}
    rate: 512
    a: {threads: [[16, m, 1], [2]], elements: [[16, k, 1]]}
    b: {threads: [[16, n, 1], [2]], elements: [[16, k, 1]]}
    acc: {threads: [[16, n, 1], [2, m, 1]], elements: [[8, m, 2]]}
    source: &calculator ROCm/amd_matrix_instruction_calculator, with the rate from the cycles that
      it gives
  - capability: MatMul(16, 16, 16, a, b, i32, dense) where a in {i8, u8} and b in {i8, u8}
    family: WMMA
    instruction: v_wmma_i32_16x16x16_iu8
    rate: 512
    a: {threads: [[16, m, 1], [2]], elements: [[16, k, 1]]}
    b: {threads: [[16, n, 1], [2]], elements: [[16, k, 1]]}
    acc: {threads: [[16, n, 1], [2, m, 1]], elements: [[8, m, 2]]}
    source: *calculator

sources:
  - figures: [warp_size, cores, caches]
    source: ROCm/ROCm, docs/reference/gpu-arch-specs.rst
  - figures: [shared_memory, shared_memory_per_core, registers_per_core]
    source: ROCm/ROCm, docs/reference/gpu-arch-specs.rst, halved because its figures are for a pair
      of CUs
  - figures: [vector_bits, registers_per_thread, threads_per_block, threads_per_core, clock,
      bandwidth, vector_rate]
    source: "Estimate: recalled from the maker's data sheet"
  - figures: [cache_bandwidth]
    source: "Estimate: about the ratio to main memory that microbenchmarks show on this generation"
  - figures: [link_bandwidth]
    source: "Estimate: memory that is not pinned passes through a buffer, well below PCIe's rate"
