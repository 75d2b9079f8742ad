format: 1
name: x86-64-v4
extends: x86-64-v3
backend: cpu
llvm:
  cpu: x86-64-v4
  features: [+avx512f, +avx512bw, +avx512cd, +avx512dq, +avx512vl]
vector_bits: 512
vector_registers: 32
vector_rate: 64
