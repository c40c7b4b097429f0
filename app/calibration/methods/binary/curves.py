"""Bayesian logistic curves of the score, averaged by their evidence."""

import numpy as np
from scipy.special import ndtri, softmax

from app.calibration.links import sigmoid
from app.calibration.methods.binary.logistic import bounded_log_odds, score_bounds
from app.calibration.newton import fit_logistic
from app.calibration.pooling import Pooled
from app.calibration.sample import Floats, ScoreType

COSINES = np.arange(1, 17)
ROUGHNESS = np.array([0, 0.3, 1, 3])


class Axis:
    def __init__(self, cells: Pooled, score_type: ScoreType) -> None:
        self.score_type = score_type
        self.bounds = score_bounds(cells.scores, score_type)
        self.places = bounded_log_odds(cells.scores, self.bounds, score_type)
        self.ranks = ndtri(((np.cumsum(cells.weights) - cells.weights / 2) / cells.weights.sum()).clip(1e-9, 1 - 1e-9))
        low, self.centre, high = np.interp([-1, 0, 1], self.ranks, self.places)
        self.scale = float(high - low) / 2 or 1.0

    def grid(self) -> Floats:
        if self.score_type == "probability":
            return np.append(sigmoid(np.append(np.arange(-744, -36, 4), np.arange(-36, 36, 0.5))), [0, 1])
        far = np.ldexp(1.0, np.arange(np.frexp(self.scale)[1], 1024, 4))
        return np.concatenate([self.centre - far, self.centre + far])


def average_curves(axis: Axis, cells: Pooled, knots: Floats) -> Floats:
    places = bounded_log_odds(knots, axis.bounds, axis.score_type).clip(axis.places[0], axis.places[-1])
    ranks = np.interp(places, axis.places, axis.ranks)
    standard = (places - axis.centre).clip(-1e6 * axis.scale, 1e6 * axis.scale) / axis.scale
    unit = (ranks - axis.ranks[0]) / (np.ptp(axis.ranks) or 1)
    waves = np.cos(np.pi * np.outer(COSINES, unit)) / COSINES[:, None] ** 1.5
    trends = (standard, np.arcsinh(standard), ranks)
    features = np.array(
        [np.vstack([np.full(len(knots), 3), 2 * trend, size * waves]) for trend in trends for size in ROUGHNESS]
    )
    at_cells = features.take(np.searchsorted(knots, cells.scores), axis=-1)
    fit = fit_logistic(at_cells, cells.weights, cells.positives, penalty=np.eye(features.shape[1]), tolerance=1e-3)
    shares = softmax(-fit.loss - np.linalg.slogdet(fit.hessian)[1] / 2)
    variances = (np.linalg.solve(fit.hessian, features) * features).sum(axis=1)
    average: Floats = shares @ sigmoid(np.vecmat(fit.coefficients, features) / np.sqrt(1 + np.pi / 8 * variances))
    return average.clip(1e-9, 1 - 1e-9)
