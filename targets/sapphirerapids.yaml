# yaml-language-server: $schema=table.schema.json
format: 1
name: sapphirerapids
aliases: [spr]
description: Intel Sapphire Rapids, as in the Xeon 8480+
extends: x86-64-v4
backend: cpu
llvm:
  cpu: sapphirerapids
  features: [+amx-bf16, +amx-int8, +amx-tile, +avx512bf16, +avx512fp16, +avx512vnni]

cores: 56
caches: [48 KiB, 2 MiB, 105 MiB]
clock: 2.5 GHz
bandwidth: 300 GB/s
cache_bandwidth: 700 GB/s
vector_rate: 64

provides:
  - capability: MatMul(16, 16, 32, bf16, bf16, f32, dense)
    family: AMX
    instruction: tdpbf16ps
    rate: 1024
    a: {homes: [tiles]}
    b: {homes: [tiles]}
    acc: {homes: [tiles]}
    source: &amx Wikipedia, Advanced Matrix Extensions
  - capability: MatMul(16, 16, 64, a, b, i32, dense) where a in {i8, u8} and b in {i8, u8}
    family: AMX
    instruction: tdpb{ss,su,us,uu}d
    rate: 2048
    a: {homes: [tiles]}
    b: {homes: [tiles]}
    acc: {homes: [tiles]}
    source: *amx

sources:
  - figures: [cores, caches, clock, bandwidth, cache_bandwidth, vector_rate]
    source: "Estimate: recalled from the maker's data sheet"
