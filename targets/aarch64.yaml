# yaml-language-server: $schema=table.schema.json
format: 1
name: aarch64
aliases: [neon, arm_neon, arm64, arm]
description: Any 64-bit Arm chip, with NEON
backend: cpu
llvm:
  triple: aarch64-unknown-linux-gnu
  cpu: generic
  features: [+neon]

cores: 8
vector_bits: 128
vector_registers: 32
caches: [64 KiB, 1 MiB, 32 MiB]
clock: 2.5 GHz
bandwidth: 60 GB/s
cache_bandwidth: 200 GB/s
vector_rate: 16

sources:
  - figures: [vector_bits, vector_registers]
    source: The definition of NEON
  - figures: [cores, caches, clock, bandwidth, cache_bandwidth, vector_rate]
    source: "Estimate: eight cores of Neoverse N1, each with two multiply-add units"
