"""NVIDIA GPUs: their instructions, and PTX."""
