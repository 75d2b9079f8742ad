"""This machine's devices: what they are, how fast they are, and which suits a call."""
