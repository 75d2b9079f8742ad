"""Runs kernels on AMD's GPUs."""
