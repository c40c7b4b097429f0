"""Penalised logistic regression by Newton's method, for one model or a stack of them at once."""

from typing import NamedTuple

import numpy as np

from calibrd.data.sample import Floats

MAX_STEPS = 100
MAX_HALVINGS = 60
SUFFICIENT_DECREASE = 1e-4  # Armijo's condition, at its usual value
CHUNK_ROWS = 16_384  # keeps the temporaries in the processor's cache


class LogisticFit(NamedTuple):
    coefficients: Floats  # (..., d)
    loss: Floats  # (...), the summed log-loss plus the penalty
    hessian: Floats  # (..., d, d), of that loss
    converged: bool


def fit_logistic(
    features: Floats,
    weights: Floats,
    positives: Floats,
    *,
    offset: Floats | None = None,
    penalty: Floats | None = None,
    start: Floats | None = None,
    tolerance: float = 1e-9,
) -> LogisticFit:
    """Minimises Σ[w·ln(1 + e^f) − positives·f] + θᵀ·penalty·θ/2, where f = θᵀ·features + offset.

    Steps are halved until the loss falls, so the result is never worse than the start (Lin, Lin and Weng 2007).
    Leading axes hold separate models, and broadcast.

    Parameters
    ----------
    features : (..., d, n), a row per feature; an intercept is a row of ones
    weights, positives : (..., n), each row's weight and the part of it labelled 1
    offset : (..., n)
    penalty : (..., d, d)
    start : (..., d), zero by default
    tolerance : stop once a full step promises to lower the loss by less than this
    """
    size = features.shape[-2]
    ridge = np.zeros((size, size)) if penalty is None else penalty

    def evaluate(coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        gradient = np.matvec(ridge, coefficients)
        loss, hessian = np.vecdot(gradient, coefficients) / 2, ridge
        for first in range(0, features.shape[-1], CHUNK_ROWS):
            rows = np.s_[..., first : first + CHUNK_ROWS]
            part, weight, positive = features[rows], weights[rows], positives[rows]
            log_odds = (coefficients[..., None, :] @ part)[..., 0, :]
            if offset is not None:
                log_odds = log_odds + offset[rows]
            magnitude = np.abs(log_odds)
            odds = np.exp(-np.minimum(magnitude, 700))  # of the less likely label, which cannot overflow
            unlikely = odds / (1 + odds)
            against = np.where(log_odds > 0, weight - positive, positive)  # the weight of that label
            expected = weight * unlikely
            loss = loss + np.vecdot(np.log1p(odds), weight) + np.vecdot(magnitude, against)
            gradient = gradient + np.matvec(part, np.where(log_odds > 0, against - expected, expected - against))
            hessian = hessian + (part * (expected * (1 - unlikely))[..., None, :]) @ part.mT
        return loss, gradient, hessian

    coefficients = np.zeros(size) if start is None else start
    loss, gradient, hessian = evaluate(coefficients)
    coefficients = np.broadcast_to(coefficients, gradient.shape).copy()
    moving = np.ones(gradient.shape[:-1], dtype=np.bool_)
    for _ in range(MAX_STEPS):
        step = -solve_damped(hessian, gradient)
        promised = -np.vecdot(gradient, step)
        rounding = 1e-13 * np.abs(loss)
        moving &= promised > 2 * (tolerance + rounding)
        if not moving.any():
            return LogisticFit(coefficients, loss, hessian, True)
        length = moving.astype(np.float64)
        for _ in range(MAX_HALVINGS):
            trial = coefficients + length[..., None] * step
            outcome = evaluate(trial)
            too_long = ~(outcome[0] <= loss - SUFFICIENT_DECREASE * length * promised + rounding)
            if not too_long.any():
                break
            length = np.where(too_long, length / 2, length)
        else:
            break
        moving &= outcome[0] < loss - rounding  # otherwise the loss is as low as float64 can show
        coefficients, (loss, gradient, hessian) = trial, outcome
    return LogisticFit(coefficients, loss, hessian, False)


def damped(hessian: Floats) -> Floats:
    """Raises the diagonals of (..., d, d) slightly, so that a constant or repeated feature does no harm."""
    raised = np.array(hessian)
    diagonal = np.einsum("...ii->...i", raised)
    diagonal += 1e-12 * diagonal + 1e-30
    return raised


def solve_damped(hessian: Floats, gradient: Floats) -> Floats:
    """The inverse of the `damped` Hessian (..., d, d), times the gradient (..., d)."""
    step: Floats = np.linalg.solve(damped(hessian), gradient[..., None])[..., 0]
    return step
