"""Chooses block sizes, warps and stages for a GPU from its table, without running anything."""
