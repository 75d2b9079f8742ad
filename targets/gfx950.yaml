# yaml-language-server: $schema=table.schema.json
format: 1
name: gfx950
aliases: [cdna4, mi350x, mi355x, mi350]
description: AMD CDNA 4, as in the MI350X
extends: gfx942
llvm:
  cpu: gfx950

cores: 256
caches: [32 KiB, 32 MiB, 256 MiB]
shared_memory: 160 KiB
shared_memory_per_core: 160 KiB
clock: 2.2 GHz
bandwidth: 8000 GB/s
cache_bandwidth: 15 TB/s

removes:
  - FP8_FNUZ
  - MatMul(_, _, _, tf32, tf32, f32, dense)

provides:
  - capability: MatMul(32, 32, 16, t, t, f32, dense) where t in {f16, bf16}
    family: MFMA
    instruction: v_mfma_f32_32x32x16_{f16,bf16}
    rate: 4096
    a: {threads: [[32, m, 1], [2, k, 8]], elements: [[8, k, 1]]}
    b: {threads: [[32, n, 1], [2, k, 8]], elements: [[8, k, 1]]}
    acc: {threads: [[32, n, 1], [2, m, 4]], elements: [[4, m, 1], [4, m, 8]]}
    source: &ck ROCm/composable_kernel, include/ck/tensor_operation/gpu/warp/xdlops_gemm.hpp. The
      rate is an estimate, twice that of gfx942.
  - capability: MatMul(32, 32, 32, i8, i8, i32, dense)
    family: MFMA
    instruction: v_mfma_i32_32x32x32_i8
    rate: 8192
    a: {threads: [[32, m, 1], [2, k, 16]], elements: [[16, k, 1]]}
    b: {threads: [[32, n, 1], [2, k, 16]], elements: [[16, k, 1]]}
    acc: {threads: [[32, n, 1], [2, m, 4]], elements: [[4, m, 1], [4, m, 8]]}
    source: *ck
  - capability: MatMul(32, 32, 16, a, b, f32, dense) where a in {f8e4m3, f8e5m2} and b in {f8e4m3,
      f8e5m2}
    family: MFMA
    instruction: v_mfma_f32_32x32x16_{fp8,bf8}_{fp8,bf8}
    rate: 4096
    a: {threads: [[32, m, 1], [2, k, 8]], elements: [[8, k, 1]]}
    b: {threads: [[32, n, 1], [2, k, 8]], elements: [[8, k, 1]]}
    acc: {threads: [[32, n, 1], [2, m, 4]], elements: [[4, m, 1], [4, m, 8]]}
    source: &ocp "Estimate: the layouts and the rate of gfx942, on the OCP formats"
  - capability: MatMul(32, 32, 64, f4e2m1, f4e2m1, f32, dense)
    family: MFMA
    instruction: v_mfma_scale_f32_32x32x64_f8f6f4
    rate: 16384
    a: {threads: [[32, m, 1], [2, k, 32]], elements: [[32, k, 1]]}
    b: {threads: [[32, n, 1], [2, k, 32]], elements: [[32, k, 1]]}
    acc: {threads: [[32, n, 1], [2, m, 4]], elements: [[4, m, 1], [4, m, 8]]}
    source: &fp4 "Estimate: the layouts of the narrower instructions, at four times the rate of f16"
  - capability: MatMul(16, 16, 32, t, t, f32, dense) where t in {f16, bf16}
    family: MFMA
    instruction: v_mfma_f32_16x16x32_{f16,bf16}
    rate: 4096
    a: {threads: [[16, m, 1], [4, k, 8]], elements: [[8, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 8]], elements: [[8, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 4]], elements: [[4, m, 1]]}
    source: *ck
  - capability: MatMul(16, 16, 64, i8, i8, i32, dense)
    family: MFMA
    instruction: v_mfma_i32_16x16x64_i8
    rate: 8192
    a: {threads: [[16, m, 1], [4, k, 16]], elements: [[16, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 16]], elements: [[16, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 4]], elements: [[4, m, 1]]}
    source: *ck
  - capability: MatMul(16, 16, 32, a, b, f32, dense) where a in {f8e4m3, f8e5m2} and b in {f8e4m3,
      f8e5m2}
    family: MFMA
    instruction: v_mfma_f32_16x16x32_{fp8,bf8}_{fp8,bf8}
    rate: 4096
    a: {threads: [[16, m, 1], [4, k, 8]], elements: [[8, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 8]], elements: [[8, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 4]], elements: [[4, m, 1]]}
    source: *ocp
  - capability: MatMul(16, 16, 128, f4e2m1, f4e2m1, f32, dense)
    family: MFMA
    instruction: v_mfma_scale_f32_16x16x128_f8f6f4
    rate: 16384
    a: {threads: [[16, m, 1], [4, k, 32]], elements: [[32, k, 1]]}
    b: {threads: [[16, n, 1], [4, k, 32]], elements: [[32, k, 1]]}
    acc: {threads: [[16, n, 1], [4, m, 4]], elements: [[4, m, 1]]}
    source: *fp4

sources:
  - figures: [cores, caches, shared_memory, shared_memory_per_core, clock]
    source: openxla/xla, xla/backends/gpu/target_config/specs/mi350.txtpb
  - figures: [bandwidth]
    source: pytorch/pytorch, torch/_inductor/analysis/device_info.py
  - figures: [cache_bandwidth]
    source: "Estimate: about the ratio to main memory that microbenchmarks show on this generation"
