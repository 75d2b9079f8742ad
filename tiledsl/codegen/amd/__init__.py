"""The backend for AMD's GPUs."""
