"""Runs PTX through NVIDIA's driver."""
