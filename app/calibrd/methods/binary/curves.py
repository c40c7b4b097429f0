"""The smooth curves that `auto` averages. In log-odds, each is a trend plus a bend, with a normal prior."""

from typing import NamedTuple

import numpy as np
import scipy

from calibrd.data.sample import Floats, Ints
from calibrd.methods.binary.axis import Scales
from calibrd.numerics.links import logit, sigmoid
from calibrd.numerics.pooling import Pooled

WAVES = np.arange(1, 17)[:, None]
EDGE_SD = 1.0  # rows at exactly 0 or 1 have often been clipped, and differ from their neighbours

# Trend, bend, and prior weight. Chosen on the populations of benchmarks/binary_cases.py and on real scores.
CURVES = (
    ("as_claimed", "none", 2),
    ("nearly_as_claimed", "none", 2),
    ("nearly_as_claimed", "by_probability", 2),
    ("tails_too_sure", "none", 1),
    ("tails_too_sure", "slight", 1),
    ("tails_too_sure", "by_rank", 3),
    ("tails_too_sure", "by_share", 1),
    ("too_unsure", "by_rank", 1),
    ("any_temperature", "none", 3),
    ("any_temperature", "by_rank", 1),
    ("votes", "by_share", 1),
    ("logistic", "none", 0.3),
    ("logistic", "rough", 0.5),
    ("beta", "slight", 1),
    ("capped", "slight", 1),
    ("capped", "by_distance", 0.5),
    ("rank", "none", 1),
    ("rank", "by_distance", 1),
    ("rank", "strong", 1),
    ("steep_rank", "none", 0.3),
)


class Priors(NamedTuple):
    """Curve c's log-odds at the knots are means[c] + θ·features[c], where θ is standard normal."""

    means: Floats  # (curves, knots)
    features: Floats  # (curves, coefficients, knots)
    weights: Floats  # (curves,)


def curve_priors(scales: Scales, cells: Pooled, cell_knots: Ints) -> Priors:
    """`cell_knots` says which knot each cell lies at."""
    shares = np.zeros(len(scales.ranks))
    shares[cell_knots] = cells.weights / cells.weights.sum()
    positives = cells.positives.sum()
    base = np.log((positives + 0.5) / (max(cells.weights.sum() - positives, 0) + 0.5))
    trends, bends = _trends(scales, shares, base), _bends(scales, shares)
    means = np.array([trends[trend][0] for trend, _, _ in CURVES])
    features = np.zeros((len(CURVES), 5 + len(WAVES), len(shares)))
    for rows, (trend, bend, _) in zip(features, CURVES, strict=True):
        free = trends[trend][1:]
        if free:
            rows[: len(free)], rows[3:5], rows[5:] = free, EDGE_SD * scales.at_edges, bends[bend]
    return Priors(means, features, np.array([weight for _, _, weight in CURVES]))


def _trends(scales: Scales, shares: Floats, base: float) -> dict[str, tuple[Floats, ...]]:
    """Each trend's prior mean, then the ways in which it may differ, at one standard deviation."""
    claimed, ones = scales.log_odds, np.ones(len(shares))

    def size(values: Floats) -> float:
        return max(float(np.sqrt(shares @ values**2)), 1e-9)

    def through_even_odds(values: Floats, slope: float, slope_sd: float) -> tuple[Floats, ...]:
        """A model tends to have its threshold right, even when it is too sure or too unsure."""
        return slope * values, slope_sd * values, 0.25 * ones

    def free(values: Floats, slope: float = 1.5, slope_sd: float = 1.2) -> tuple[Floats, ...]:
        centred = values - shares @ values
        standard = centred / size(centred)
        return base + slope * standard, slope_sd * standard, (1 + slope) * ones

    lopsided = np.logaddexp(0, claimed) + np.logaddexp(0, -claimed)  # −ln p − ln(1 − p)
    return {
        "as_claimed": (claimed,),
        "nearly_as_claimed": (claimed, 0.1 * claimed, 0.15 * ones),
        "tails_too_sure": through_even_odds(6 * np.arcsinh(claimed / 6), 0.9, 0.3),
        "too_unsure": through_even_odds(claimed, 1.8, 1),
        "any_temperature": through_even_odds(claimed / size(claimed), 3, 2.5),
        "votes": through_even_odds(sigmoid(claimed) - 0.5, 7, 4),
        "logistic": free(claimed),
        "beta": (*free(claimed), 0.7 * (lopsided - shares @ lopsided) / size(claimed - shares @ claimed)),
        "capped": free(_capped(claimed, 0.02)),
        "rank": free(scales.ranks),
        "steep_rank": free(scales.ranks, 4, 3),
    }


def _bends(scales: Scales, shares: Floats) -> dict[str, Floats]:
    """Cosines over the fitted range of some scale, the faster ones smaller. They stay level beyond that range."""

    def cosines(values: Floats) -> Floats:
        low, high = values[np.flatnonzero(shares)[[0, -1]]]
        waves: Floats = np.cos(np.pi * WAVES * ((values.clip(low, high) - low) / (high - low or 1)))
        return waves - (waves @ shares)[:, None]

    by_rank, by_share, by_distance, by_probability = (
        cosines(values) / WAVES**1.5
        for values in (
            scales.ranks,
            scipy.special.ndtr(scales.ranks),
            np.arcsinh(scales.distances),
            _capped(scales.log_odds, 0.002),
        )
    )
    return {
        "none": np.zeros_like(by_rank),
        "slight": 0.4 * by_rank,
        "by_rank": by_rank,
        "by_share": by_share,
        "by_distance": by_distance,
        "by_probability": by_probability,
        "strong": 3 * by_distance,
        "rough": 2 * by_share * np.sqrt(WAVES),
    }


def _capped(log_odds: Floats, wrong_labels: float) -> Floats:
    """What the log-odds become if this share of the labels is wrong."""
    return logit(wrong_labels + (1 - 2 * wrong_labels) * sigmoid(log_odds))
