"""Proofs of shapes, bounds, races, coverage and effects, for all sizes."""

from tiledsl.check.proofs import Proofs, Waiver
from tiledsl.check.prover import prove
from tiledsl.check.reports import Report, report

__all__ = ["Proofs", "Report", "Waiver", "prove", "report"]
