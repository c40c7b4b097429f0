"""The smooth curves that `auto` averages. In log-odds, each is a trend plus a bend, with a normal prior."""

import math
from typing import NamedTuple, Self

import numpy as np
import scipy

from calibrd.data.sample import Floats, ScoreType
from calibrd.methods.binary.lines import limit_slopes
from calibrd.methods.binary.rows import bounded_log_odds, clip_rates, score_bounds
from calibrd.numerics.links import logit, sigmoid, softplus
from calibrd.numerics.pooling import Pooled

LARGEST_LOG_ODDS = 750.0
LOG_ODDS_GRID = np.concatenate(
    [np.arange(-744, -36, 4), np.arange(-36, -10, 1), np.arange(-10, 10, 0.5), np.arange(10, 37, 1)], dtype=np.float64
)
PROBABILITY_GRID = np.append(sigmoid(LOG_ODDS_GRID), [0, 1])

# Every number of the priors, here and in the tables of `_trends` and `_bends`, was tuned on the populations of
# benchmarks/binary_cases.py and on real scores.
LOG_ODDS_PER_SD = 1.5  # what a margin is taken to claim
WAVE_DECAY = 1.5  # the k-th cosine's size is 1/k to this power
WAVES = np.arange(1.0, 17)[:, None]
EDGE_SD = 1.0  # rows at exactly 0 or 1 have often been clipped, and differ from their neighbours

# Trend, bend, and prior weight.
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
LOG_PRIOR_WEIGHTS = np.log([weight for _, _, weight in CURVES])
TREND_FEATURES = 2  # beta's third takes the place of its bend's last cosine, which is too slight to matter


class Scales(NamedTuple):
    """Each has an entry per knot."""

    log_odds: Floats  # as the scores claim them
    ranks: Floats  # the normal quantile of the share of rows below
    distances: Floats  # from the median, in robust standard deviations
    at_edges: Floats  # (2, knots): is the score a probability of exactly 0, or of exactly 1?


class Axis:
    """The scales on which the curves look at scores, and the knots at which `auto` stores their average."""

    def __init__(self, cells: Pooled, score_type: ScoreType) -> None:
        self._score_type = score_type
        self._bounds = score_bounds(cells.scores, score_type)
        self._positions = bounded_log_odds(cells.scores, self._bounds, score_type)
        total = cells.weights.sum()
        self._ranks = _normal_quantile((cells.weights.cumsum() - cells.weights / 2) / total)
        # A margin's zero and unit are arbitrary. Even odds are put where as many rows lie above as are positive.
        even = _normal_quantile(1 - cells.positives.sum() / total)
        low, self._median, high, self._even = np.interp([-1, 0, 1, even], self._ranks, self._positions).tolist()
        self._spread = (high - low) / 2 or float(np.ptp(self._positions)) or 1.0

    def grid(self) -> Floats:
        """Knots that cover every possible score, near enough to each other that float64 sees the lines between rise."""
        if self._score_type == "probability":
            return PROBABILITY_GRID
        near = self._spread * np.sinh(np.arange(0.25, 3, 0.25))
        distances = np.append(near, np.ldexp(1.0, np.arange(np.frexp(near[-1])[1], 1024, 4)))
        largest = np.finfo(np.float64).max
        knots = np.concatenate([self._median - distances, self._median + distances, [-largest, largest]])
        return knots if self._score_type == "margin" else np.append(knots, LOG_ODDS_GRID[LOG_ODDS_GRID > -37])

    def scales(self, knots: Floats) -> Scales:
        """Where `knots` (k,), which are scores, lie on each scale."""
        positions = bounded_log_odds(knots, self._bounds, self._score_type)
        ranks = np.interp(positions, self._positions, limit_slopes(self._positions, self._ranks))
        reach = 1e6 * self._spread
        distances = (positions - self._median).clip(-reach, reach) / self._spread
        if self._score_type == "margin":
            positions = LOG_ODDS_PER_SD * (distances - np.clip(self._even - self._median, -reach, reach) / self._spread)
        at_edges = (knots == np.array([[0], [1]])) * float(self._score_type == "probability")
        return Scales(positions.clip(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS), ranks, distances, at_edges)


def _normal_quantile(shares: Floats) -> Floats:
    quantiles: Floats = scipy.special.ndtri(clip_rates(shares, 1e-12))
    return quantiles


class CurvePriors(NamedTuple):
    """Curve c's log-odds at the knots are means[c] + θ·features[c], where θ is standard normal."""

    means: Floats  # (curves, knots)
    features: Floats  # (curves, coefficients, knots)

    def first(self, knots: int) -> Self:
        return type(self)(self.means[..., :knots], self.features[..., :knots])


def curve_priors(scales: Scales, cells: Pooled) -> CurvePriors:
    """The first knots of `scales` are the cells' scores."""
    total, positives = float(cells.weights.sum()), float(cells.positives.sum())
    shares, base = cells.weights / total, math.log((positives + 0.5) / (max(total - positives, 0) + 0.5))
    trends, bends = _trends(scales, shares, base), _bends(scales, shares)
    edges = EDGE_SD * scales.at_edges[scales.at_edges[:, : len(shares)].any(axis=1)]
    features = np.zeros((len(CURVES), len(WAVES) + len(edges) + TREND_FEATURES, len(scales.ranks)))
    for rows, (trend, bend, _) in zip(features, CURVES, strict=True):
        if bend != "none":
            rows[: len(WAVES)] = bends[bend]
        if free := trends[trend][1:]:
            rows[-len(edges) - len(free) :] = (*edges, *free)
    return CurvePriors(np.array([trends[trend][0] for trend, _, _ in CURVES]), features)


def _trends(scales: Scales, shares: Floats, base: float) -> dict[str, tuple[Floats, ...]]:
    """Each trend's prior mean, then the ways in which it may differ, at one standard deviation."""
    claimed, ones = scales.log_odds, np.ones(len(scales.log_odds))

    def centred(values: Floats) -> Floats:
        return values - float(values[: len(shares)] @ shares)

    def size(values: Floats) -> float:
        return max(math.sqrt(values[: len(shares)] ** 2 @ shares), 1e-9)

    def through_even_odds(values: Floats, slope: float, slope_sd: float) -> tuple[Floats, ...]:
        """A model tends to have its threshold right, even when it is too sure or too unsure."""
        return slope * values, slope_sd * values, 0.25 * ones

    def free(values: Floats, slope: float = 1.5, slope_sd: float = 1.2) -> tuple[Floats, ...]:
        deviations = centred(values)
        standard = deviations / size(deviations)
        return base + slope * standard, slope_sd * standard, (1 + slope) * ones

    lopsided = 2 * softplus(claimed) - claimed  # −ln p − ln(1 − p)
    logistic = free(claimed)
    return {
        "as_claimed": (claimed,),
        "nearly_as_claimed": (claimed, 0.1 * claimed, 0.15 * ones),
        "tails_too_sure": through_even_odds(6 * np.arcsinh(claimed / 6), 0.9, 0.3),
        "too_unsure": through_even_odds(claimed, 1.8, 1),
        "any_temperature": through_even_odds(claimed / size(claimed), 3, 2.5),
        "votes": through_even_odds(sigmoid(claimed) - 0.5, 7, 4),
        "logistic": logistic,
        "beta": (*logistic, 0.7 / size(centred(claimed)) * centred(lopsided)),
        "capped": free(_capped(claimed, 0.02)),
        "rank": free(scales.ranks),
        "steep_rank": free(scales.ranks, 4, 3),
    }


def _bends(scales: Scales, shares: Floats) -> dict[str, Floats]:
    """Cosines over the fitted range of some scale, the faster ones smaller. They stay level beyond that range."""
    values = np.array(
        [scales.ranks, scipy.special.ndtr(scales.ranks), np.arcsinh(scales.distances), _capped(scales.log_odds, 0.002)]
    )
    low, high = values[:, :1], values[:, len(shares) - 1, None]
    angles = (values.clip(low, high) - low) * np.pi / np.where(high > low, high - low, 1)
    waves = np.ones((len(WAVES) + 1, *angles.shape))
    doubled = 2 * np.cos(angles, out=waves[1])
    for order in range(2, len(waves)):  # Chebyshev's recurrence takes a tenth of the time of as many cosines
        np.subtract(doubled * waves[order - 1], waves[order - 2], out=waves[order])
    waves -= (waves[..., : len(shares)] @ shares)[..., None]
    by_rank, by_share, by_distance, by_probability = waves[1:].swapaxes(0, 1) * WAVES**-WAVE_DECAY
    return {
        "slight": 0.4 * by_rank,
        "by_rank": by_rank,
        "by_share": by_share,
        "by_distance": by_distance,
        "by_probability": by_probability,
        "strong": 3 * by_distance,
        "rough": 2 * np.sqrt(WAVES) * by_share,
    }


def _capped(log_odds: Floats, wrong_labels: float) -> Floats:
    """What the log-odds become if this share of the labels is wrong."""
    return logit(wrong_labels + (1 - 2 * wrong_labels) * sigmoid(log_odds))
