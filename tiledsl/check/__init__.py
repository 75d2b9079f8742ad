"""Proofs of shapes, bounds, races, coverage and effects, for all sizes."""

from tiledsl.check.prover import prove
from tiledsl.check.reports import Assessment, Checker, Report, report
from tiledsl.ir.proofs import Proofs, Waiver

__all__ = ["Assessment", "Checker", "Proofs", "Report", "Waiver", "prove", "report"]
