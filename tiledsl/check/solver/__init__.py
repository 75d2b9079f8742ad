"""Decides conditions over the unbounded integers: by elimination if that is quick, else by Z3."""

from tiledsl.check.solver.decision import Answer, Solver, Values

__all__ = ["Answer", "Solver", "Values"]
