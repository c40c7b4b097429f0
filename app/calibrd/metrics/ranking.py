"""Figures that depend only on the order of the probabilities, and Brier's decomposition, which is built on it."""

import numpy as np

from calibrd.metrics.cells import Cells
from calibrd.numerics.pooling import isotonic_blocks

RECALL = 0.9  # as the name `error_precision_at_90` says


def error_detection(cells: Cells) -> dict[str, float | None]:
    """How well low confidence finds wrong predictions (Hendrycks and Gimpel 2017), for one subset's cells."""
    wrong = cells.negatives
    found = np.cumsum(wrong)
    if found[-1] == 0 or not cells.positives.any():
        return {"error_aupr": None, "error_precision_at_90": None}
    precision = found / np.cumsum(cells.weights)
    return {
        "error_aupr": float(wrong @ precision / found[-1]),
        "error_precision_at_90": float(precision[np.searchsorted(found, RECALL * found[-1] * (1 - 1e-12))]),
    }


def decomposition(cells: Cells, brier: float) -> dict[str, float]:
    """brier = miscalibration − discrimination + uncertainty (Dimitriadis, Gneiting and Jordan 2021)."""
    starts, rates = isotonic_blocks(cells.pooled)
    weights = np.add.reduceat(cells.weights, starts)
    shares = weights / weights.sum()
    rate = min(float(shares @ rates), 1.0)
    uncertainty = rate * (1 - rate)
    recalibrated = min(max(float(shares @ (rates * (1 - rates))), 0.0), brier, uncertainty)
    return {
        "miscalibration": brier - recalibrated,
        "discrimination": uncertainty - recalibrated,
        "uncertainty": uncertainty,
    }
