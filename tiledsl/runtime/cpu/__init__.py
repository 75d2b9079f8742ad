"""Runs compiled kernels on this machine's cores."""
