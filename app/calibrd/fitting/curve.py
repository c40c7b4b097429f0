"""A fitted map as a line to plot."""

import numpy as np

from calibrd.data.sample import Attribute, Floats, Sample
from calibrd.methods.method import Map
from calibrd.metrics.forecasts import uncalibrated
from calibrd.numerics.pooling import quantile_starts, run_means

POINTS = 100
PLOTTED_ROWS = 2_000


def plot_curve(sample: Sample, calibrate: Map) -> list[dict[str, float]]:
    """Rows in score order. With groups, the line of a row in no group; if multiclass, of the top class."""
    points = _binary_points(sample, calibrate) if sample.kind == "binary" else _top_class_points(sample, calibrate)
    return [{"score": score, "probability": probability} for score, probability in np.transpose(points).tolist()]


def _binary_points(sample: Sample, calibrate: Map) -> tuple[Floats, Floats]:
    """Half of the points are evenly spaced, and half lie where the rows do."""
    shares = np.linspace(0, 1, POINTS // 2 + 1)
    low, high = sample.scores.min(), sample.scores.max()
    common = np.sort(sample.scores[:: len(sample) // PLOTTED_ROWS + 1])
    even = (low * (1 - shares) + high * shares).clip(low, high)
    scores = np.union1d(even, common[(shares[1:-1] * len(common)).astype(np.intp)])
    in_no_group = {name: Attribute(column.values, np.full(len(scores), -1)) for name, column in sample.groups.items()}
    return scores, calibrate(scores, in_no_group).probabilities


def _top_class_points(sample: Sample, calibrate: Map) -> tuple[Floats, Floats]:
    """Mean confidence against the mean of the largest raw probability, in bins of equal size."""
    rows = sample.take(slice(None, None, len(sample) // PLOTTED_ROWS + 1))
    raw, confidence = uncalibrated(rows.scores, rows.score_type), calibrate(rows.scores, rows.groups).confidence
    assert confidence is not None
    tops = (rows.scores if raw is None else raw.probabilities).max(axis=1).astype(np.float64)
    order, ones = np.argsort(tops), np.ones(len(rows))
    starts = quantile_starts(np.cumsum(ones), np.arange(1, POINTS) / POINTS)
    return np.sort(run_means(tops[order], ones, starts)), run_means(confidence[order], ones, starts)
