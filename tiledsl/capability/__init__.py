"""What hardware provides, what kernels require, and whether the two meet."""

from tiledsl.capability.inference import weakest_requirement
from tiledsl.capability.loading import load_target, shipped_targets, target_for_compute_capability
from tiledsl.capability.matching import is_bound, match, matrix_unit
from tiledsl.capability.named import (
    AMX,
    ASYNC_COPY,
    DETERMINISTIC,
    FP4,
    FP8,
    FP8_FNUZ,
    MFMA,
    MMA,
    REPRODUCIBLE,
    SPARSE_2_4,
    TENSOR_CORES,
    TMA,
    WGMMA,
    WMMA,
    Capability,
)
from tiledsl.capability.requirement import demands, entails, validate
from tiledsl.capability.target import Home, MatrixUnit, Target
from tiledsl.capability.vocabulary import Family

__all__ = [
    "AMX",
    "ASYNC_COPY",
    "DETERMINISTIC",
    "FP4",
    "FP8",
    "FP8_FNUZ",
    "MFMA",
    "MMA",
    "REPRODUCIBLE",
    "SPARSE_2_4",
    "TENSOR_CORES",
    "TMA",
    "WGMMA",
    "WMMA",
    "Capability",
    "Family",
    "Home",
    "MatrixUnit",
    "Target",
    "demands",
    "entails",
    "is_bound",
    "load_target",
    "match",
    "matrix_unit",
    "shipped_targets",
    "target_for_compute_capability",
    "validate",
    "weakest_requirement",
]
