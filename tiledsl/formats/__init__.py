"""Sparse and quantized arrays, as their users hold them between calls."""
