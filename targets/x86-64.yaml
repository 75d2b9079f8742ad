# yaml-language-server: $schema=table.schema.json
format: 1
name: x86-64
description: Any 64-bit x86 chip
backend: cpu
llvm:
  triple: x86_64-unknown-linux-gnu
  cpu: x86-64
  features: [+sse2]

cores: 4
vector_bits: 128
vector_registers: 16
caches: [32 KiB, 256 KiB, 8 MiB]
clock: 3 GHz
bandwidth: 20 GB/s
cache_bandwidth: 100 GB/s
vector_rate: 8

sources:
  - figures: [vector_bits, vector_registers]
    source: The definition of SSE2
  - figures: [cores, caches, clock, bandwidth, cache_bandwidth, vector_rate]
    source: "Estimate: a desktop chip without AVX2"
