"""A library of kernels, each with its NumPy reference."""
