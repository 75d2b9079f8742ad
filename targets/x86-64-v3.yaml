format: 1
name: x86-64-v3
extends: x86-64
backend: cpu
llvm:
  cpu: x86-64-v3
  features: [+avx, +avx2, +fma, +f16c, +bmi, +bmi2]
vector_bits: 256
vector_rate: 32
