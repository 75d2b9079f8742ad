"""Times kernels beside their peers. Run `python -m benchmarks --help`."""
