"""Calls kernels: arguments, the stages of compilation, and launches."""
