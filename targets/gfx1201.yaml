# yaml-language-server: $schema=table.schema.json
format: 1
name: gfx1201
aliases: [rdna4, rx9070xt, r9700]
description: AMD RDNA 4, as in the Radeon RX 9070 XT
extends: gfx1100
llvm:
  cpu: gfx1201

cores: 64
caches: [32 KiB, 8 MiB, 64 MiB]
clock: 2.97 GHz
bandwidth: 640 GB/s
cache_bandwidth: 2 TB/s

provides:
  - capability: MatMul(16, 16, 16, t, t, f32, dense) where t in {f16, bf16}
    family: WMMA
    instruction: v_wmma_f32_16x16x16_{f16,bf16}
    rate: 1024
    a: {threads: [[16, m, 1], [2, k, 4]], elements: [[4, k, 1], [2, k, 8]]}
    b: {threads: [[16, n, 1], [2, k, 4]], elements: [[4, k, 1], [2, k, 8]]}
    acc: {threads: [[16, n, 1], [2, m, 8]], elements: [[8, m, 1]]}
    source: &calculator ROCm/amd_matrix_instruction_calculator, with the rate from the cycles that
      it gives
  - capability: MatMul(16, 16, 16, a, b, i32, dense) where a in {i8, u8} and b in {i8, u8}
    family: WMMA
    instruction: v_wmma_i32_16x16x16_iu8
    rate: 2048
    a: {threads: [[16, m, 1], [2, k, 8]], elements: [[8, k, 1]]}
    b: {threads: [[16, n, 1], [2, k, 8]], elements: [[8, k, 1]]}
    acc: {threads: [[16, n, 1], [2, m, 8]], elements: [[8, m, 1]]}
    source: *calculator
  - capability: MatMul(16, 16, 16, a, b, f32, dense) where a in {f8e4m3, f8e5m2} and b in {f8e4m3,
      f8e5m2}
    family: WMMA
    instruction: v_wmma_f32_16x16x16_{fp8,bf8}_{fp8,bf8}
    rate: 2048
    a: {threads: [[16, m, 1], [2, k, 8]], elements: [[8, k, 1]]}
    b: {threads: [[16, n, 1], [2, k, 8]], elements: [[8, k, 1]]}
    acc: {threads: [[16, n, 1], [2, m, 8]], elements: [[8, m, 1]]}
    source: *calculator
  - capability: MatMul(16, 16, 32, t, t, f32, sparse) where t in {f16, bf16}
    family: WMMA
    instruction: v_swmmac_f32_16x16x32_{f16,bf16}
    rate: 2048
    a: {threads: [[16, m, 1], [2, k, 4]], elements: [[4, k, 1], [2, k, 8]]}
    b: {threads: [[16, n, 1], [2, k, 8]], elements: [[8, k, 1], [2, k, 16]]}
    acc: {threads: [[16, n, 1], [2, m, 8]], elements: [[8, m, 1]]}
    source: *calculator

sources:
  - figures: [cores, caches, clock, bandwidth]
    source: "Estimate: recalled from the maker's data sheet"
  - figures: [cache_bandwidth]
    source: "Estimate: about the ratio to main memory that microbenchmarks show on this generation"
