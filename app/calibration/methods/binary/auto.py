"""The default method: an average of smooth curves, made strictly increasing and stored as a table."""

import numpy as np
from pydantic import Field
from scipy.optimize import isotonic_regression

from app.calibration.links import logit, sigmoid
from app.calibration.methods.binary.curves import Axis, average_curves
from app.calibration.methods.binary.lines import lines_params, load_lines
from app.calibration.methods.binary.rows import pool_sample, quantile_cells
from app.calibration.methods.method import Fitted, Method, Options
from app.calibration.sample import Floats, Sample

CELLS = 200
LEAST_RISE = 5e-5  # in log-odds, from one knot to the next


class AutoOptions(Options):
    monotone: bool = Field(True, description="Keep the scores' order. Turn off only if risk can fall as scores rise.")


def fit_auto(sample: Sample, options: AutoOptions) -> Fitted:
    cells = quantile_cells(pool_sample(sample), CELLS)
    axis = Axis(cells, sample.score_type)
    knots = np.union1d(cells.scores, axis.grid())
    probabilities = average_curves(axis, cells, knots)
    if options.monotone:
        weights = np.full(len(knots), 1e-6 * cells.weights.min())
        weights[np.searchsorted(knots, cells.scores)] = cells.weights
        probabilities = _strictly_increasing(probabilities, weights)
    return Fitted(lines_params(knots, probabilities, cells.scores))


def _strictly_increasing(probabilities: Floats, weights: Floats) -> Floats:
    """The nearest curve that rises by at least `LEAST_RISE` at each knot. Steeper stretches stay as they are."""
    log_odds = logit(isotonic_regression(probabilities, weights=weights).x)
    ramp = LEAST_RISE * np.arange(len(weights))
    return sigmoid(isotonic_regression(log_odds - ramp, weights=weights).x + ramp)


AUTO = Method(
    "auto",
    "binary",
    "An average of many smooth curves, each weighted by its evidence. Suits any number of rows.",
    fit_auto,
    load_lines,
    AutoOptions,
    guarantees=("monotone", "strictly_increasing"),
)
