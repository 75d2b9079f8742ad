"""Proofs of shapes, bounds, races, coverage and effects, for all sizes."""

from tiledsl.check.proofs import Proofs, Waiver
from tiledsl.check.prover import prove
from tiledsl.check.reports import Assessment, Checker, Report, report

__all__ = ["Assessment", "Checker", "Proofs", "Report", "Waiver", "prove", "report"]
