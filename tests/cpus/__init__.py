"""Runs code for CPUs that this machine may not have."""
