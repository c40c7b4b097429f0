"""Calibration slope and intercept (Cox 1958): logistic regressions of the outcome on the forecast's log-odds."""

import math

import numpy as np

from calibrd.metrics.cells import Cells
from calibrd.metrics.forecasts import clipped_logit
from calibrd.numerics.newton import fit_logistic

TOLERANCE = 1e-13  # on the loss per row of the rarer class


def slope_and_intercept(cells: Cells) -> dict[str, float | None]:
    """The intercept is from a second fit with the slope held at 1. Each is None if its fit has no finite optimum."""
    log_odds = clipped_logit(cells.probabilities)
    with_event, without = log_odds[cells.positives > 0], log_odds[cells.negatives > 0]
    if not (len(with_event) and len(without)):
        return {"slope": None, "intercept": None}
    events, others = cells.positives.sum(), cells.negatives.sum()
    rarer = min(events, others)
    weights, positives = cells.weights / rarer, cells.positives / rarer
    ones = np.ones((1, len(weights)))
    shift = fit_logistic(ones, weights, positives, offset=log_odds, tolerance=TOLERANCE)
    figures = {"slope": None, "intercept": float(shift.coefficients[0]) if shift.converged else None}
    if with_event.min() < without.max() and without.min() < with_event.max():
        centre = np.average(log_odds, weights=weights)
        spread = math.sqrt(np.average((log_odds - centre) ** 2, weights=weights))
        # Start from the shifted forecasts, unless they are so overconfident that the base rate is a better guess.
        base_rate_loss = (events * math.log1p(others / events) + others * math.log1p(events / others)) / rarer
        shifted, base_rate = [centre + shift.coefficients[0], spread], [math.log(events / others), 0]
        start = shifted if shift.loss < base_rate_loss else base_rate
        features = np.vstack([ones, (log_odds - centre) / spread])
        line = fit_logistic(features, weights, positives, start=np.array(start), tolerance=TOLERANCE)
        figures["slope"] = float(line.coefficients[1] / spread) if line.converged else None
    return figures
