# yaml-language-server: $schema=table.schema.json
format: 1
name: x86-64-v4
aliases: [avx512]
description: Any x86 chip with AVX-512
extends: x86-64-v3
backend: cpu
llvm:
  cpu: x86-64-v4
  features: [+avx512bw, +avx512cd, +avx512dq, +avx512f, +avx512vl]

cores: 16
vector_bits: 512
vector_registers: 32
caches: [32 KiB, 1 MiB, 22 MiB]
clock: 2.5 GHz
bandwidth: 100 GB/s
cache_bandwidth: 300 GB/s
vector_rate: 64

sources:
  - figures: [vector_bits, vector_registers]
    source: The definition of AVX-512
  - figures: [cores, caches, clock, bandwidth, cache_bandwidth, vector_rate]
    source: "Estimate: a Skylake server, with two multiply-add units in each core"
