# yaml-language-server: $schema=table.schema.json
format: 1
name: znver4
aliases: [zen4, genoa]
description: AMD Zen 4, as in one die of an EPYC 9004
extends: x86-64-v4
backend: cpu
llvm:
  cpu: znver4
  features: [+avx512bf16, +avx512vnni, +sse4a]

cores: 8
caches: [32 KiB, 1 MiB, 32 MiB]
clock: 3.7 GHz
bandwidth: 60 GB/s
cache_bandwidth: 600 GB/s
vector_rate: 32

sources:
  - figures: [cores, caches, clock, bandwidth, cache_bandwidth, vector_rate]
    source: "Estimate: recalled from the maker's data sheet. A vector of 512 bits takes two passes."
