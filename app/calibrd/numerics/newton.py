"""Penalised logistic regression by Newton's method, for one model or a stack of them at once."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from calibrd.data.sample import Bools, Floats

MAX_STEPS = 100
MAX_HALVINGS = 200  # where the loss is all but straight, a step can be 10³⁰ times too long
SUFFICIENT_DECREASE = 1e-4  # Armijo's condition, at its usual value
SAFE_MOVE = 1  # a Newton step that moves no row's log-odds further is sure to lower the loss
SLIGHT_MOVE = 0.01  # a longer step that promises nothing only wanders where the loss is flat
FARTHEST_START = 15  # in log-odds; set by judgement
CHUNK_ROWS = 16_384  # keeps the temporaries in the processor's cache


class LogisticFit(NamedTuple):
    coefficients: Floats  # (..., d)
    loss: Floats  # (...), the summed log-loss plus the penalty
    hessian: Floats  # (..., d, d), of that loss before the last, small step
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
    tolerance : the loss ends within about this of its minimum
    """
    size = features.shape[-2]
    identity = np.eye(size)
    # Raising the diagonal slightly keeps a constant or repeated feature from doing harm.
    damping, ridge = 1 + 1e-12 * identity, 1e-30 * identity + (0 if penalty is None else penalty)
    negatives = weights - positives
    chunks = [np.s_[..., first : first + CHUNK_ROWS] for first in range(0, features.shape[-1], CHUNK_ROWS)]

    def evaluate(coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        gradient = np.matvec(ridge, coefficients)
        loss, hessian = np.vecdot(gradient, coefficients) / 2, ridge
        for rows in chunks:
            part, weight = features[rows], weights[rows]
            log_odds = np.vecmat(coefficients, part)
            if offset is not None:
                log_odds = log_odds + offset[rows]
            signs, magnitude = np.copysign(1.0, log_odds), np.abs(log_odds)
            odds = np.exp(-magnitude.clip(0.0, 700.0))  # of the less likely label, which cannot overflow
            against = np.where(signs > 0, negatives[rows], positives[rows])  # the weight of that label
            total = 1.0 + odds
            expected = weight * odds / total
            loss = loss + np.vecdot(np.log1p(odds), weight) + np.vecdot(magnitude, against)
            gradient = gradient + np.matvec(part, signs * (against - expected))
            hessian = hessian + (part * (expected / total)[..., None, :]) @ part.mT
        return loss, gradient, hessian * damping

    coefficients = np.zeros(size) if start is None else start
    loss, gradient, hessian = evaluate(coefficients)
    moving: Bools | np.bool_ = np.True_
    for _ in range(MAX_STEPS):
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        promised, move = np.vecdot(gradient, step), np.abs(np.vecmat(step, features)).max(axis=-1)
        rounding, is_safe = 1e-13 * abs(loss), move <= SAFE_MOVE
        enough = 2 * (tolerance + rounding)
        moving = moving & (promised > enough)
        # A safe step leaves about (move/2)² of its promise to the next, so the last one needs no evaluation.
        if not np.count_nonzero(moving & ~(is_safe & (promised * (is_safe * move / 2) ** 2 <= enough))):
            length = 1.0 * ((moving & is_safe) | (move <= SLIGHT_MOVE))
            return LogisticFit(coefficients - length[..., None] * step, loss - length * promised / 2, hessian, True)
        length = 1.0 * moving
        for _ in range(MAX_HALVINGS):
            trial = coefficients - length[..., None] * step
            outcome = evaluate(trial)
            too_long = ~(outcome[0] <= loss - SUFFICIENT_DECREASE * length * promised + rounding)
            if not np.count_nonzero(too_long):
                break
            length = np.where(too_long, length / 2, length)
        else:
            break
        moving = moving & (outcome[0] < loss - rounding)  # otherwise the loss is as low as float64 can show
        coefficients, (loss, gradient, hessian) = trial, outcome
    return LogisticFit(np.broadcast_to(coefficients, gradient.shape).copy(), loss, hessian, False)


def discriminant(features: Floats, weights: Floats, positives: Floats) -> Floats | None:
    """Fisher's linear discriminant (d,), by least squares. Starting there spares Newton's method two or three steps.

    The last of the `features` (d, n) must be a row of ones. The result is None if it would be very sure of any row:
    the loss is flat there, and the way back can be long.
    """
    moments, gram = features @ positives, (features * weights) @ features.T
    *_, line, failed = scipy.linalg.lapack.dposv(gram, moments)
    total, events, explained = float(gram[-1, -1]), float(moments[-1]), float(line @ moments)
    others, unexplained = total - events, events - explained
    if failed or not min(events, others, unexplained) > 0:
        return None
    midpoint = (explained / events + unexplained / others) / 2  # of the two labels' mean heights on the line
    line[-1] += unexplained / total * math.log(events / others) - midpoint
    coefficients: Floats = line * (total / unexplained)
    return coefficients if np.abs(coefficients @ features).max() <= FARTHEST_START else None
