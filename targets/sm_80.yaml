format: 1
name: sm_80
aliases: [ampere, a100]
description: NVIDIA Ampere, as in the A100 SXM 80 GB
extends: sm_75
llvm:
  cpu: sm_80

cores: 108
caches: [192 KiB, 40 MiB]
shared_memory: 163 KiB
shared_memory_per_core: 164 KiB
threads_per_core: 2048
clock: 1.41 GHz
bandwidth: 2039 GB/s
cache_bandwidth: 4 TB/s

provides:
  - capability: AsyncCopy(global, shared, thread)
    instruction: cp.async
  - capability: MatMul(16, 8, 16, t, t, f32, dense) where t in {f16, bf16}
    family: MMA
    instruction: mma.sync.aligned.m16n8k16
    rate: 2048
    a: {threads: [[4, k, 2], [8, m, 1]], elements: [[2, k, 1], [2, m, 8], [2, k, 8]]}
    b: {threads: [[4, k, 2], [8, n, 1]], elements: [[2, k, 1], [2, k, 8]]}
    acc: {threads: [[4, n, 2], [8, m, 1]], elements: [[2, n, 1], [2, m, 8]]}
  - capability: MatMul(16, 8, 8, tf32, tf32, f32, dense)
    family: MMA
    instruction: mma.sync.aligned.m16n8k8
    rate: 1024
  - capability: MatMul(16, 8, 32, t, t, f32, sparse) where t in {f16, bf16}
    family: MMA
    rate: 4096
