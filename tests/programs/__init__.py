"""Example kernels that tests share."""
