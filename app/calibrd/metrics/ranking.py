"""Figures that depend only on the order of the probabilities, and Brier's decomposition, which is built on it."""

import numpy as np

from calibrd.metrics.cells import Cells
from calibrd.numerics.pooling import isotonic_blocks

RECALL = 0.9


def auroc(cells: Cells) -> float | None:
    """Ties count as half. None unless both outcomes occur."""
    negatives = cells.negatives
    below = np.cumsum(negatives)
    pairs = below[-1] * cells.positives.sum()
    if pairs == 0:
        return None
    return min(float((cells.positives @ below - cells.positives @ negatives / 2) / pairs), 1.0)


def error_detection(cells: Cells) -> dict[str, float | None]:
    """How well low confidence finds wrong predictions: average precision, and precision at 90% recall."""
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
