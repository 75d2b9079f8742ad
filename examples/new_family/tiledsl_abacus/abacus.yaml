name: abacus
description: An imaginary chip that does elementwise arithmetic, a vector at a time
backend: abacus

vector_bits: 512
dtypes: [i32, f32]
