# yaml-language-server: $schema=table.schema.json
format: 1
name: x86-64-v3
aliases: [avx2]
description: Any x86 chip with AVX2 and FMA
extends: x86-64
backend: cpu
llvm:
  cpu: x86-64-v3
  features: [+avx, +avx2, +bmi, +bmi2, +f16c, +fma]

cores: 8
vector_bits: 256
vector_registers: 16
caches: [32 KiB, 512 KiB, 32 MiB]
clock: 3 GHz
bandwidth: 40 GB/s
cache_bandwidth: 300 GB/s
vector_rate: 32

sources:
  - figures: [vector_bits, vector_registers]
    source: The definition of AVX2
  - figures: [cores, caches, clock, bandwidth, cache_bandwidth, vector_rate]
    source: "Estimate: eight cores of Zen 3, each with two multiply-add units"
