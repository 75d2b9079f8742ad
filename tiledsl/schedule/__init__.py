"""Choices that the kernel leaves to the compiler: block sizes, size classes, stages and warps."""
