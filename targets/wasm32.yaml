# yaml-language-server: $schema=table.schema.json
format: 1
name: wasm32
aliases: [wasm, webassembly]
description: WebAssembly with 128-bit SIMD, on one thread
backend: cpu
llvm:
  triple: wasm32-unknown-unknown
  cpu: generic
  features: [+simd128]

cores: 1
vector_bits: 128
vector_registers: 16
caches: [32 KiB, 512 KiB, 8 MiB]
clock: 3 GHz
bandwidth: 10 GB/s
cache_bandwidth: 40 GB/s
vector_rate: 8

sources:
  - figures: [vector_bits]
    source: The definition of simd128
  - figures: [vector_registers, cores, caches, clock, bandwidth, cache_bandwidth, vector_rate]
    source: "Estimate: an engine that runs on an x86 desktop"
