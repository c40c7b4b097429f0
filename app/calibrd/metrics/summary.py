"""The few figures by which a fit is validated."""

import numpy as np

from calibrd.data.sample import Calibrated, Sample
from calibrd.metrics.forecasts import forecasts_of, mean_losses, uncalibrated, weighed
from calibrd.metrics.smooth import max_group_smece
from calibrd.numerics.bins import Strategy, bin_edges, filled_bins
from calibrd.numerics.pooling import Pooled, pool

__all__ = ["binned_ece", "summarise", "uncalibrated"]


def summarise(sample: Sample, calibrated: Calibrated) -> dict[str, float | None]:
    """`log_loss`, `brier` and `ece` as the full report gives them by default, and `max_group_smece` with groups."""
    sample, calibrated = weighed(sample, calibrated)
    forecasts = forecasts_of(calibrated, sample.labels)
    losses = mean_losses(forecasts, sample.weights)
    rows = forecasts.probabilities, forecasts.outcomes, sample.weights
    summary = {"log_loss": losses.log_loss, "brier": losses.brier, "ece": binned_ece(pool(*rows))}
    if sample.groups:
        summary["max_group_smece"] = max_group_smece(*rows, sample.groups)
    return summary


def binned_ece(pooled: Pooled, strategy: Strategy = "quantile", bins: int = 10) -> float:
    _, starts = filled_bins(pooled.scores, bin_edges(pooled.scores, pooled.weights, strategy, bins))
    gaps = np.add.reduceat(pooled.positives, starts) - np.add.reduceat(pooled.scores * pooled.weights, starts)
    return float(np.abs(gaps).sum() / pooled.weights.sum())
