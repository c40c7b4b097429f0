"""Calibration slope and intercept (Cox 1958): logistic regressions of the outcome on the forecast's log-odds."""

import math

import numpy as np

from calibrd.data.sample import Floats
from calibrd.metrics.cells import Cells
from calibrd.metrics.forecasts import clipped_logit
from calibrd.numerics.newton import LogisticFit, fit_logistic

TOLERANCE = 1e-13  # on the loss per row of the rarer class
WARM_START_CELLS = 1_500  # measured


def slope_and_intercept(cells: Cells, strata: Cells | None = None) -> dict[str, float | None]:
    """The intercept is from a second fit with the slope held at 1. Each is None if its fit has no finite optimum.

    If the cells are many, their far fewer `strata` are fitted first, so that they are gone through only once or twice.
    """
    log_odds, negatives = clipped_logit(cells.probabilities), cells.negatives
    with_event, without = log_odds[cells.positives > 0], log_odds[negatives > 0]
    if not (len(with_event) and len(without)):
        return {"slope": None, "intercept": None}
    events, others = float(cells.positives.sum()), float(negatives.sum())
    rarer, shares = min(events, others), cells.weights / (events + others)
    has_slope = with_event[0] < without[-1] and without[0] < with_event[-1]
    centre = shares @ log_odds
    per_spread = 1 / math.sqrt(shares @ (log_odds - centre) ** 2) if has_slope else 0.0

    def fit(rows: Cells, log_odds: Floats, start: Floats) -> LogisticFit:
        """Both fits as one stack: the line, and then the shift, whose second feature is 0."""
        features, offset = np.zeros((2, 2, len(rows))), np.zeros((2, len(rows)))
        features[:, 0], features[0, 1], offset[1] = 1, (log_odds - centre) * per_spread, log_odds
        weights, positives = rows.weights / rarer, rows.positives / rarer
        return fit_logistic(features, weights, positives, offset=offset, start=start, tolerance=TOLERANCE)

    start = np.array([[math.log(events / others), 0], [0, 0]])
    if strata is not None and len(cells) > WARM_START_CELLS:
        start = fit(strata, clipped_logit(strata.probabilities), start).coefficients
    both = fit(cells, log_odds, start)
    if not both.converged:
        return {"slope": None, "intercept": None}
    (_, slope), (intercept, _) = both.coefficients.tolist()
    return {"slope": slope * per_spread if has_slope else None, "intercept": intercept}
