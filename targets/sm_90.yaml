format: 1
name: sm_90
aliases: [hopper, h100, h200, sm_90a]
description: NVIDIA Hopper, as in the H100 SXM
extends: sm_80
llvm:
  cpu: sm_90a

cores: 132
caches: [256 KiB, 50 MiB]
shared_memory: 227 KiB
shared_memory_per_core: 228 KiB
threads_per_core: 2048
clock: 1.755 GHz
bandwidth: 3.35 TB/s
cache_bandwidth: 5.5 TB/s
vector_rate: 256

provides:
  - capability: AsyncCopy(global, shared, bulk)
  - capability: AsyncCopy(shared, global, bulk)
  - capability: Cluster(n) where n <= 8
  - capability: MatMul(64, n, 16, t, t, f32, dense) where n % 8 == 0 and 8 <= n <= 256 and t in {f16, bf16}
    family: WGMMA
    instruction: wgmma.mma_async.sync.aligned
    rate: 4096
    a: {homes: [shared, registers], threads: [[4, k, 2], [8, m, 1], [4, m, 16]], elements: [[2, k, 1], [2, m, 8], [2, k, 8]]}
    b: {homes: [shared]}
    acc: {threads: [[4, n, 2], [8, m, 1], [4, m, 16]], elements: [[2, n, 1], [2, m, 8]]}
  - capability: MatMul(64, n, 8, tf32, tf32, f32, dense) where n % 8 == 0 and 8 <= n <= 256
    family: WGMMA
    instruction: wgmma.mma_async.sync.aligned
    rate: 2048
    a: {homes: [shared, registers], threads: [[4, k, 1], [8, m, 1], [4, m, 16]], elements: [[2, m, 8], [2, k, 4]]}
    b: {homes: [shared]}
    acc: {threads: [[4, n, 2], [8, m, 1], [4, m, 16]], elements: [[2, n, 1], [2, m, 8]]}
  - capability: MatMul(64, n, 32, a, b, f32, dense) where n % 8 == 0 and 8 <= n <= 256 and a in {f8e4m3, f8e5m2} and b in {f8e4m3, f8e5m2}
    family: WGMMA
    instruction: wgmma.mma_async.sync.aligned
    rate: 8192
    precision: fast
    a: {homes: [shared, registers], threads: [[4, k, 4], [8, m, 1], [4, m, 16]], elements: [[4, k, 1], [2, m, 8], [2, k, 16]]}
    b: {homes: [shared]}
    acc: {threads: [[4, n, 2], [8, m, 1], [4, m, 16]], elements: [[2, n, 1], [2, m, 8]]}
  - capability: MatMul(64, n, 32, a, b, i32, dense) where (n % 16 == 0 or n in {8, 24}) and n <= 256 and a in {i8, u8} and b in {i8, u8}
    family: WGMMA
    instruction: wgmma.mma_async.sync.aligned
    rate: 8192
    a: {homes: [shared, registers], threads: [[4, k, 4], [8, m, 1], [4, m, 16]], elements: [[4, k, 1], [2, m, 8], [2, k, 16]]}
    b: {homes: [shared]}
    acc: {threads: [[4, n, 2], [8, m, 1], [4, m, 16]], elements: [[2, n, 1], [2, m, 8]]}
  - capability: MatMul(64, n, 32, t, t, f32, sparse) where n % 8 == 0 and 8 <= n <= 256 and t in {f16, bf16}
    family: WGMMA
    instruction: wgmma.mma_async.sync.aligned
    rate: 8192
    a: {homes: [shared, registers], threads: [[4, k, 2], [8, m, 1], [4, m, 16]], elements: [[2, k, 1], [2, m, 8], [2, k, 8]]}
    b: {homes: [shared]}
    acc: {threads: [[4, n, 2], [8, m, 1], [4, m, 16]], elements: [[2, n, 1], [2, m, 8]]}
