"""Bayesian model averaging of logistic curves, by Laplace's approximation (MacKay 1992)."""

import numpy as np
import scipy

from calibrd.data.sample import Floats
from calibrd.methods.binary.curves import LOG_PRIOR_WEIGHTS, CurvePriors
from calibrd.methods.binary.rows import clip_rates
from calibrd.numerics.links import logit, sigmoid, softplus
from calibrd.numerics.newton import LogisticFit, fit_logistic
from calibrd.numerics.pooling import Pooled, isotonic_blocks, run_ends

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
TOLERANCE = 1e-3  # in nats
APPROACH_STEPS = 2  # measured: these usually leave a fold one Newton step, which costs as much as six of them


def posterior_modes(priors: CurvePriors, weights: Floats, positives: Floats, start: Floats) -> LogisticFit:
    """Fits each of c curves to m cells, which lie at the priors' first knots. Leading axes hold separate samples.

    `weights` and `positives` have the shape (..., m), and `start` (..., c, d).
    """
    means, features = priors.first(weights.shape[-1])
    rows, prior = (weights[..., None, :], positives[..., None, :]), np.eye(features.shape[1])
    return fit_logistic(features, *rows, offset=means, penalty=prior, start=start, tolerance=TOLERANCE)


def start_from_steps(priors: CurvePriors, cells: Pooled) -> Floats:
    """Coefficients (c, d) by one step of reweighted least squares from the isotonic fit.

    A prior mean can be very far from the cells, whereas that fit is near any curve that suits them.
    """
    means, features = priors.first(len(cells.scores))
    starts, rates = isotonic_blocks(cells)
    sizes = np.add.reduceat(cells.weights, starts)
    rates = clip_rates((rates * sizes + 0.5) / (sizes + 1), 1e-9).repeat(run_ends(starts, len(cells.scores)) - starts)
    variances = cells.weights * rates * (1 - rates)
    pull = variances * (logit(rates) - means) + (cells.positives - cells.weights * rates)
    hessian = (features * variances) @ features.mT
    hessian += np.eye(features.shape[1]) * (1 + 1e-12 * hessian)
    start: Floats = np.linalg.solve(hessian, np.matvec(features, pull)[..., None])[..., 0]
    return start


def start_from_whole(
    priors: CurvePriors, whole: LogisticFit, share: float, weights: Floats, positives: Floats
) -> Floats:
    """Coefficients (F, c, d) near the modes of F folds, each about this `share` of the cells behind `whole`.

    The steps borrow the whole's curvature, and so are cheap. Only the time that a fold takes depends on its start.
    """
    means, features = priors.first(weights.shape[-1])
    inverse = np.linalg.inv(share * whole.hessian + (1 - share) * np.eye(features.shape[1]))
    coefficients = whole.coefficients[:, None]  # (c, F, d), so that a curve's folds are one matrix
    for _ in range(APPROACH_STEPS):
        residuals = positives - weights * sigmoid(means[:, None] + coefficients @ features)
        coefficients = coefficients + (residuals @ features.mT - coefficients) @ inverse
    return coefficients.swapaxes(0, 1).copy()


def average_curves(priors: CurvePriors, modes: LogisticFit, weights: Floats, positives: Floats) -> Floats:
    """The probability at each knot, (..., k): every curve's posterior mean, weighted by how well it predicts the cells.

    The arguments are those of `posterior_modes`, and its result.
    """
    cells, weights, positives = np.s_[..., : weights.shape[-1]], weights[..., None, :], positives[..., None, :]
    log_odds = priors.means + np.vecmat(modes.coefficients, priors.features)
    roots = np.ascontiguousarray(np.linalg.cholesky(modes.hessian))
    evidence = -modes.loss - np.log(np.linalg.diagonal(roots)).sum(axis=-1)
    for root in roots.reshape(-1, *roots.shape[-2:]):  # in place, and three times as fast as `numpy.linalg.inv`
        scipy.linalg.lapack.dtrtri(root.T, overwrite_c=True)
    whitened = roots @ priors.features
    variances = np.einsum("...dk,...dk->...k", whitened, whitened)

    rates = sigmoid(log_odds[cells])
    loss = _leave_one_out_loss(log_odds[cells], rates, variances[cells], positives, weights - positives)
    merits = LOG_PRIOR_WEIGHTS + EVIDENCE_POWER * evidence - LEAVE_ONE_OUT_POWER * loss
    shares = np.exp(merits - merits.max(axis=-1, keepdims=True))
    shares /= shares.sum(axis=-1, keepdims=True)

    # Where one label is scarce the posterior is skewed, and its mean lies further out than its mode.
    pull = weights * rates * (1 - rates) * (rates - 0.5) * np.minimum(variances[cells], MOST_SKEWED_VARIANCE)
    log_odds += np.vecmat(SKEW * np.matvec(whitened[cells], pull), whitened)
    average: Floats = np.vecmat(shares, sigmoid(log_odds / np.sqrt(1 + SHRINKAGE * variances)))
    return average


def _leave_one_out_loss(
    log_odds: Floats, rates: Floats, variances: Floats, positives: Floats, negatives: Floats
) -> Floats:
    """Each curve's log-loss, with each row's own pull on the curve undone by one Newton step."""
    pull = variances / np.maximum(1 - rates * (1 - rates) * variances, 1 - MOST_LEVERAGE)
    if_negative = pull * rates + log_odds
    loss: Floats = np.vecdot(softplus(pull - if_negative), positives) + np.vecdot(softplus(if_negative), negatives)
    return loss
