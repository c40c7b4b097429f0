"""Moving between probabilities and log-odds without merging scores that float64 keeps apart."""

import numpy as np

from calibrd.data.sample import Floats

ABOVE_ZERO = 5e-324
BELOW_ONE = 1 - 2.0**-53


def clamp(values: Floats, low: Floats | float, high: Floats | float) -> Floats:
    """`numpy.clip`, whose own checks take longer than a thousand values do."""
    clamped: Floats = np.minimum(np.maximum(values, low), high)
    return clamped


def clip_to_open_interval(probabilities: Floats) -> Floats:
    """Moves exact 0 and 1, and nothing else, to the nearest floats between them. Returns float64."""
    moved: Floats = np.maximum(probabilities, ABOVE_ZERO, dtype=np.float64)
    return np.minimum(moved, BELOW_ONE, out=moved)


def logit(probabilities: Floats) -> Floats:
    """Always finite: from −744.4 at 0 to 36.7 at 1."""
    return logit_in_place(clip_to_open_interval(probabilities))


def logit_in_place(probabilities: Floats) -> Floats:
    """For float64 probabilities that are known to lie inside (0, 1)."""
    probabilities /= 1 - probabilities
    return np.log(probabilities, out=probabilities)


def softplus(log_odds: Floats) -> Floats:
    """ln(1 + e^x), in half the time of `numpy.logaddexp`."""
    result: Floats = np.log1p(np.exp(np.minimum(log_odds, 36.0)))  # beyond this, it is x itself
    return np.maximum(result, log_odds, out=result)


def sigmoid(log_odds: Floats) -> Floats:
    """Strictly inside (0, 1), and free of overflow."""
    odds: Floats = np.minimum(log_odds, 36.0, dtype=np.float64)  # beyond this, 1 + odds can round to odds
    np.exp(np.maximum(odds, -744.0, out=odds), out=odds)
    odds /= 1 + odds
    return odds
