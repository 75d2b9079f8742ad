"""Lowering of tile IR to machine code."""
