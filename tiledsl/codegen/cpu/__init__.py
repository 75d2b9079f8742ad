"""Lowers tile IR to vector loops in LLVM text, for x86, Arm and WebAssembly."""
