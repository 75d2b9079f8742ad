"""A capability-typed tile language embedded in Python."""
