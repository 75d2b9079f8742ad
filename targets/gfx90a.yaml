# yaml-language-server: $schema=table.schema.json
format: 1
name: gfx90a
aliases: [cdna2, mi250x, mi250, mi210]
description: AMD CDNA 2, as in one die of the MI250X
backend: amd
llvm:
  triple: amdgcn-amd-amdhsa
  cpu: gfx90a

warp_size: 64
cores: 110
vector_bits: 128
caches: [16 KiB, 8 MiB]
shared_memory: 64 KiB
shared_memory_per_core: 64 KiB
registers_per_core: 131072
registers_per_thread: 512
threads_per_block: 1024
threads_per_core: 2048
clock: 1.7 GHz
bandwidth: 1638 GB/s
cache_bandwidth: 3.5 TB/s
link_bandwidth: 8 GB/s
vector_rate: 256

provides:
  - capability: MatMul(32, 32, 8, f16, f16, f32, dense)
    family: MFMA
    instruction: v_mfma_f32_32x32x8f16
    rate: 1024
    a: {threads: [[32, m, 1], [2, k, 4]], elements: [[4, k, 1]]}
    b: {threads: [[32, n, 1], [2, k, 4]], elements: [[4, k, 1]]}
    acc: {threads: [[32, n, 1], [2, m, 4]], elements: [[4, m, 1], [4, m, 8]]}
    source: &calculator ROCm/amd_matrix_instruction_calculator, with the rate from the cycles that
      it gives
  - capability: MatMul(32, 32, 8, bf16, bf16, f32, dense)
    family: MFMA
    instruction: v_mfma_f32_32x32x8bf16_1k
    rate: 1024
    a: {threads: [[32, m, 1], [2, k, 4]], elements: [[4, k, 1]]}
    b: {threads: [[32, n, 1], [2, k, 4]], elements: [[4, k, 1]]}
    acc: {threads: [[32, n, 1], [2, m, 4]], elements: [[4, m, 1], [4, m, 8]]}
    source: *calculator
  - capability: MatMul(32, 32, 8, i8, i8, i32, dense)
    family: MFMA
    instruction: v_mfma_i32_32x32x8i8
    rate: 1024
    a: {threads: [[32, m, 1], [2, k, 4]], elements: [[4, k, 1]]}
    b: {threads: [[32, n, 1], [2, k, 4]], elements: [[4, k, 1]]}
    acc: {threads: [[32, n, 1], [2, m, 4]], elements: [[4, m, 1], [4, m, 8]]}
    source: *calculator
  - capability: MatMul(32, 32, 2, f32, f32, f32, dense)
    family: MFMA
    instruction: v_mfma_f32_32x32x2f32
    rate: 256
    a: {threads: [[32, m, 1], [2, k, 1]]}
    b: {threads: [[32, n, 1], [2, k, 1]]}
    acc: {threads: [[32, n, 1], [2, m, 4]], elements: [[4, m, 1], [4, m, 8]]}
    source: *calculator
  - capability: MatMul(16, 16, 16, f16, f16, f32, dense)
    family: MFMA
    instruction: v_mfma_f32_16x16x16f16
    rate: 1024
    a: {threads: [[16, m, 1], [4, k, 4]], elements: [[4, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 4]], elements: [[4, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 4]], elements: [[4, m, 1]]}
    source: *calculator
  - capability: MatMul(16, 16, 16, bf16, bf16, f32, dense)
    family: MFMA
    instruction: v_mfma_f32_16x16x16bf16_1k
    rate: 1024
    a: {threads: [[16, m, 1], [4, k, 4]], elements: [[4, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 4]], elements: [[4, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 4]], elements: [[4, m, 1]]}
    source: *calculator
  - capability: MatMul(16, 16, 16, i8, i8, i32, dense)
    family: MFMA
    instruction: v_mfma_i32_16x16x16i8
    rate: 1024
    a: {threads: [[16, m, 1], [4, k, 4]], elements: [[4, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 4]], elements: [[4, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 4]], elements: [[4, m, 1]]}
    source: *calculator
  - capability: MatMul(16, 16, 4, f32, f32, f32, dense)
    family: MFMA
    instruction: v_mfma_f32_16x16x4f32
    rate: 256
    a: {threads: [[16, m, 1], [4, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 4]], elements: [[4, m, 1]]}
    source: *calculator
  - capability: MatMul(16, 16, 4, f64, f64, f64, dense)
    family: MFMA
    instruction: v_mfma_f64_16x16x4f64
    rate: 256
    a: {threads: [[16, m, 1], [4, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 1]], elements: [[4, m, 4]]}
    source: *calculator

sources:
  - figures: [warp_size, cores, caches, shared_memory, shared_memory_per_core, registers_per_core]
    source: ROCm/ROCm, docs/reference/gpu-arch-specs.rst
  - figures: [threads_per_block, threads_per_core, clock, bandwidth, vector_rate]
    source: openxla/xla, xla/backends/gpu/target_config/specs/mi200.txtpb
  - figures: [vector_bits, registers_per_thread]
    source: "Estimate: recalled from the maker's data sheet"
  - figures: [cache_bandwidth]
    source: "Estimate: about the ratio to main memory that microbenchmarks show on this generation"
  - figures: [link_bandwidth]
    source: "Estimate: memory that is not pinned passes through a buffer, well below PCIe's rate"
