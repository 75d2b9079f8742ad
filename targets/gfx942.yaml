# yaml-language-server: $schema=table.schema.json
format: 1
name: gfx942
aliases: [cdna3, mi300x, mi300a, mi300, mi325x]
description: AMD CDNA 3, as in the MI300X
extends: gfx90a
llvm:
  cpu: gfx942

cores: 304
caches: [32 KiB, 32 MiB, 256 MiB]
clock: 2.1 GHz
bandwidth: 5300 GB/s
cache_bandwidth: 12 TB/s

removes:
  - MatMul(_, _, _, i8, i8, i32, dense)

provides:
  - capability: MatMul(32, 32, 8, f16, f16, f32, dense)
    family: MFMA
    instruction: v_mfma_f32_32x32x8_f16
    rate: 2048
    a: {threads: [[32, m, 1], [2, k, 4]], elements: [[4, k, 1]]}
    b: {threads: [[32, n, 1], [2, k, 4]], elements: [[4, k, 1]]}
    acc: {threads: [[32, n, 1], [2, m, 4]], elements: [[4, m, 1], [4, m, 8]]}
    source: &calculator ROCm/amd_matrix_instruction_calculator, with the rate from the cycles that
      it gives
  - capability: MatMul(32, 32, 8, bf16, bf16, f32, dense)
    family: MFMA
    instruction: v_mfma_f32_32x32x8_bf16
    rate: 2048
    a: {threads: [[32, m, 1], [2, k, 4]], elements: [[4, k, 1]]}
    b: {threads: [[32, n, 1], [2, k, 4]], elements: [[4, k, 1]]}
    acc: {threads: [[32, n, 1], [2, m, 4]], elements: [[4, m, 1], [4, m, 8]]}
    source: *calculator
  - capability: MatMul(32, 32, 16, i8, i8, i32, dense)
    family: MFMA
    instruction: v_mfma_i32_32x32x16_i8
    rate: 4096
    a: {threads: [[32, m, 1], [2, k, 8]], elements: [[8, k, 1]]}
    b: {threads: [[32, n, 1], [2, k, 8]], elements: [[8, k, 1]]}
    acc: {threads: [[32, n, 1], [2, m, 4]], elements: [[4, m, 1], [4, m, 8]]}
    source: *calculator
  - capability: MatMul(32, 32, 16, a, b, f32, dense) where a in {f8e4m3fnuz, f8e5m2fnuz} and b in
      {f8e4m3fnuz, f8e5m2fnuz}
    family: MFMA
    instruction: v_mfma_f32_32x32x16_{fp8,bf8}_{fp8,bf8}
    rate: 4096
    a: {threads: [[32, m, 1], [2, k, 8]], elements: [[8, k, 1]]}
    b: {threads: [[32, n, 1], [2, k, 8]], elements: [[8, k, 1]]}
    acc: {threads: [[32, n, 1], [2, m, 4]], elements: [[4, m, 1], [4, m, 8]]}
    source: *calculator
  - capability: MatMul(32, 32, 4, tf32, tf32, f32, dense)
    family: MFMA
    instruction: v_mfma_f32_32x32x4_xf32
    rate: 1024
    a: {threads: [[32, m, 1], [2, k, 2]], elements: [[2, k, 1]]}
    b: {threads: [[32, n, 1], [2, k, 2]], elements: [[2, k, 1]]}
    acc: {threads: [[32, n, 1], [2, m, 4]], elements: [[4, m, 1], [4, m, 8]]}
    source: *calculator
  - capability: MatMul(32, 32, 2, f32, f32, f32, dense)
    family: MFMA
    instruction: v_mfma_f32_32x32x2_f32
    rate: 256
    a: {threads: [[32, m, 1], [2, k, 1]]}
    b: {threads: [[32, n, 1], [2, k, 1]]}
    acc: {threads: [[32, n, 1], [2, m, 4]], elements: [[4, m, 1], [4, m, 8]]}
    source: *calculator
  - capability: MatMul(32, 32, 16, t, t, f32, sparse) where t in {f16, bf16}
    family: MFMA
    instruction: v_smfmac_f32_32x32x16_{f16,bf16}
    rate: 4096
    a: {threads: [[32, m, 1], [2, k, 4]], elements: [[4, k, 1]]}
    b: {threads: [[32, n, 1], [2, k, 8]], elements: [[8, k, 1]]}
    acc: {threads: [[32, n, 1], [2, m, 4]], elements: [[4, m, 1], [4, m, 8]]}
    source: *calculator
  - capability: MatMul(16, 16, 16, f16, f16, f32, dense)
    family: MFMA
    instruction: v_mfma_f32_16x16x16_f16
    rate: 2048
    a: {threads: [[16, m, 1], [4, k, 4]], elements: [[4, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 4]], elements: [[4, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 4]], elements: [[4, m, 1]]}
    source: *calculator
  - capability: MatMul(16, 16, 16, bf16, bf16, f32, dense)
    family: MFMA
    instruction: v_mfma_f32_16x16x16_bf16
    rate: 2048
    a: {threads: [[16, m, 1], [4, k, 4]], elements: [[4, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 4]], elements: [[4, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 4]], elements: [[4, m, 1]]}
    source: *calculator
  - capability: MatMul(16, 16, 32, i8, i8, i32, dense)
    family: MFMA
    instruction: v_mfma_i32_16x16x32_i8
    rate: 4096
    a: {threads: [[16, m, 1], [4, k, 8]], elements: [[8, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 8]], elements: [[8, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 4]], elements: [[4, m, 1]]}
    source: *calculator
  - capability: MatMul(16, 16, 32, a, b, f32, dense) where a in {f8e4m3fnuz, f8e5m2fnuz} and b in
      {f8e4m3fnuz, f8e5m2fnuz}
    family: MFMA
    instruction: v_mfma_f32_16x16x32_{fp8,bf8}_{fp8,bf8}
    rate: 4096
    a: {threads: [[16, m, 1], [4, k, 8]], elements: [[8, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 8]], elements: [[8, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 4]], elements: [[4, m, 1]]}
    source: *calculator
  - capability: MatMul(16, 16, 8, tf32, tf32, f32, dense)
    family: MFMA
    instruction: v_mfma_f32_16x16x8_xf32
    rate: 1024
    a: {threads: [[16, m, 1], [4, k, 2]], elements: [[2, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 2]], elements: [[2, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 4]], elements: [[4, m, 1]]}
    source: *calculator
  - capability: MatMul(16, 16, 4, f32, f32, f32, dense)
    family: MFMA
    instruction: v_mfma_f32_16x16x4_f32
    rate: 256
    a: {threads: [[16, m, 1], [4, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 4]], elements: [[4, m, 1]]}
    source: *calculator
  - capability: MatMul(16, 16, 32, t, t, f32, sparse) where t in {f16, bf16}
    family: MFMA
    instruction: v_smfmac_f32_16x16x32_{f16,bf16}
    rate: 4096
    a: {threads: [[16, m, 1], [4, k, 4]], elements: [[4, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 8]], elements: [[8, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 4]], elements: [[4, m, 1]]}
    source: *calculator
  - capability: MatMul(16, 16, 4, f64, f64, f64, dense)
    family: MFMA
    instruction: v_mfma_f64_16x16x4_f64
    rate: 256
    a: {threads: [[16, m, 1], [4, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 1]], elements: [[4, m, 4]]}
    source: *calculator

sources:
  - figures: [cores, caches]
    source: ROCm/ROCm, docs/reference/gpu-arch-specs.rst
  - figures: [clock]
    source: openxla/xla, xla/backends/gpu/target_config/specs/mi300.txtpb
  - figures: [bandwidth]
    source: pytorch/pytorch, torch/_inductor/analysis/device_info.py
  - figures: [cache_bandwidth]
    source: "Estimate: about the ratio to main memory that microbenchmarks show on this generation"
