"""Runs lane IR on NumPy, and reports what a GPU would get wrong only now and then."""
