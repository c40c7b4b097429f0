"""Bayesian model averaging of logistic curves, by Laplace's approximation (MacKay 1992)."""

import numpy as np
import scipy

from calibrd.data.sample import Floats, Ints
from calibrd.methods.binary.curves import CurvePriors
from calibrd.numerics.links import sigmoid
from calibrd.numerics.newton import LogisticFit, damped, fit_logistic, solve_damped
from calibrd.numerics.pooling import Pooled

# A curve's weight rests on its evidence, which leans on its prior, and on its leave-one-out loss, which is noisier.
# These four were tuned on the populations of benchmarks/binary_cases.py and on real scores.
EVIDENCE_POWER = 0.5
LEAVE_ONE_OUT_POWER = 0.7
# In theory π/8 (MacKay 1992) and 1. Real scores, which follow none of the curves exactly, reward a little more.
SHRINKAGE = 0.45
SKEW = 1.6
# Beyond these the expansions that they guard no longer hold.
MOST_SKEWED_VARIANCE = 4
MOST_LEVERAGE = 0.95
TYPICAL_VARIANCE = 0.2  # p·(1 − p) of a row, for a starting point


def average_curves(priors: CurvePriors, cells: Pooled, cell_knots: Ints) -> Floats:
    """The probability at each knot: every curve's posterior mean, weighted by how well it predicts the cells.

    `cell_knots` (cells,) says which of the priors' k knots each cell lies at. The result has the shape (k,).
    """
    features = priors.features.take(cell_knots, axis=-1)
    fit = _posterior_modes(features, priors.means.take(cell_knots, axis=-1), cells)
    log_odds = priors.means + np.vecmat(fit.coefficients, priors.features)
    roots = np.linalg.cholesky(damped(fit.hessian))
    whitened = np.linalg.inv(roots) @ priors.features
    variances = np.einsum("cdk,cdk->ck", whitened, whitened)

    at_cells, cell_variances = log_odds.take(cell_knots, axis=-1), variances.take(cell_knots, axis=-1)
    evidence = -fit.loss - np.log(np.linalg.diagonal(roots)).sum(axis=1)
    loss = _leave_one_out_loss(at_cells, cell_variances, cells)
    shares = scipy.special.softmax(np.log(priors.weights) + EVIDENCE_POWER * evidence - LEAVE_ONE_OUT_POWER * loss)

    # Where one label is scarce the posterior is skewed, and its mean lies further out than its mode.
    rates = sigmoid(at_cells)
    pull = cells.weights * rates * (1 - rates) * (rates - 0.5) * np.minimum(cell_variances, MOST_SKEWED_VARIANCE)
    log_odds += SKEW * np.vecmat(np.matvec(whitened.take(cell_knots, axis=-1), pull), whitened)
    average: Floats = shares @ sigmoid(log_odds / np.sqrt(1 + SHRINKAGE * variances))
    return average


def _posterior_modes(features: Floats, means: Floats, cells: Pooled) -> LogisticFit:
    """Starts from a least-squares fit to the cells' own log-odds, as a prior mean can be very far from them."""
    prior = np.eye(features.shape[1])
    observed = np.log((cells.positives + 0.5) / (np.maximum(cells.weights - cells.positives, 0) + 0.5))
    weighted = features * (cells.weights * TYPICAL_VARIANCE)
    start = solve_damped(weighted @ features.mT + prior, np.matvec(weighted, observed - means))
    return fit_logistic(
        features, cells.weights, cells.positives, offset=means, penalty=prior, start=start, tolerance=1e-3
    )


def _leave_one_out_loss(log_odds: Floats, variances: Floats, cells: Pooled) -> Floats:
    """Each curve's log-loss, with each row's own pull on the curve undone by one Newton step."""
    rates = sigmoid(log_odds)
    pull = variances / np.maximum(1 - rates * (1 - rates) * variances, 1 - MOST_LEVERAGE)
    if_positive, if_negative = np.logaddexp(0, pull * (1 - rates) - log_odds), np.logaddexp(0, pull * rates + log_odds)
    loss: Floats = if_positive @ cells.positives + if_negative @ (cells.weights - cells.positives)
    return loss
