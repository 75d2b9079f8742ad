"""Lowering of tile IR to lane IR, for any GPU."""
