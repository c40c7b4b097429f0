"""Calibration slope and intercept (Cox 1958): logistic regressions of the outcome on the forecast's log-odds."""

import math

import numpy as np

from calibrd.data.sample import Floats
from calibrd.metrics.cells import Cells
from calibrd.metrics.forecasts import clipped_logit
from calibrd.numerics.newton import LogisticFit, discriminant, fit_logistic

TOLERANCE = 1e-11  # on the loss per row of the rarer class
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

    def fit(rows: Cells, log_odds: Floats, start: Floats | None) -> LogisticFit:
        """Both fits as one stack: the line, and then the shift, whose slope has a feature of 0."""
        features, offset = np.zeros((2, 2, len(rows))), np.zeros((2, len(rows)))
        features[0, 0], features[:, 1], offset[1] = (log_odds - centre) * per_spread, 1, log_odds
        weights, positives = rows.weights / rarer, rows.positives / rarer
        if start is None:
            line, base_rate = discriminant(features[0], weights, positives), math.log(events / others)
            shift = base_rate - clipped_logit(shares[None] @ cells.probabilities).item()
            start = np.array([[0, base_rate] if line is None else line, [0, shift]])
        return fit_logistic(features, weights, positives, offset=offset, start=start, tolerance=TOLERANCE)

    start = None
    if strata is not None and len(cells) > WARM_START_CELLS:
        start = fit(strata, clipped_logit(strata.probabilities), None).coefficients
    both = fit(cells, log_odds, start)
    if not both.converged:
        return {"slope": None, "intercept": None}
    (slope, _), (_, intercept) = both.coefficients.tolist()
    return {"slope": slope * per_spread if has_slope else None, "intercept": intercept}
