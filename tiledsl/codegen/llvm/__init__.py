"""LLVM text, and the process that compiles it."""
