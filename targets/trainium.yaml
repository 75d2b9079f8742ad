# yaml-language-server: $schema=table.schema.json
format: 1
name: trainium
aliases: [trn1, trainium1, inferentia2]
description: AWS Trainium. Kernels are checked against it, but not compiled.
backend: none

cores: 2
shared_memory: 24 MiB
shared_memory_per_core: 24 MiB
clock: 2.8 GHz
bandwidth: 820 GB/s
dtypes: [bool_, i8, i16, i32, u8, u16, u32, f16, bf16, f32, f8e5m2]

provides:
  - capability: MatMul(128, n, 128, t, t, f32, dense) where n in {128, 256, 512} and t in {f16,
      bf16, tf32}
    family: TENSOR_ENGINE
    instruction: nc_matmul
    rate: 32768
    a: {homes: [shared]}
    b: {homes: [shared]}
    acc: {homes: [tensor_memory]}
    source: &nki AWS Neuron documentation, nki.isa.nc_matmul. The rate is an estimate.
  - capability: MatMul(128, n, 128, f32, f32, f32, dense) where n in {128, 256, 512}
    family: TENSOR_ENGINE
    instruction: nc_matmul
    rate: 8192
    a: {homes: [shared]}
    b: {homes: [shared]}
    acc: {homes: [tensor_memory]}
    source: *nki

sources:
  - figures: [cores, bandwidth]
    source: AWS Neuron documentation, Trainium/Inferentia2 Architecture Guide for NKI
  - figures: [shared_memory, shared_memory_per_core, clock]
    source: "Estimate: recalled from the maker's data sheet. The memory is SBUF."
  - figures: [dtypes]
    source: "Estimate: from AWS Neuron documentation, NeuronCore-v2 Architecture. Its float8_e4m3
      has infinities, so it is not f8e4m3, and the table claims no FP8."
