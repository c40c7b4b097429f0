"""One curve for all classes, from a score's gap to its row's top score to a logit: the first stage of `auto`.

It is a conditional logit (McFadden 1974). The curve never rises as the gap widens, so it keeps the classes' order.
"""

from typing import NamedTuple

import numpy as np
import scipy

from calibrd.data.sample import Floats, Sample
from calibrd.data.weights import row_weights
from calibrd.methods.multiclass.rows import gaps_of, row_blocks
from calibrd.methods.multiclass.temperature import TemperatureSearch
from calibrd.numerics.lbfgs import Preconditioner, minimise

_KNOTS = 48
_HINGES = 6
_RIVAL_GROUPS = 24
_LINEAR_REACH = 30  # in typical gaps; beyond it a gap counts by its logarithm, so that no outlier flattens the curve
_UNSEEN_ERRORS = 0.5  # n rows cannot show that the classes ruled out come up less often than about this in n
_LEAST_FALL = 0.05
_FREEDOMS = (0.01, 0.3, 1.0, 3.0)  # prior scales of the departures from temperature scaling
_IDENTITY_ODDS = 0.3  # prior odds that the scores need no change


class Curve(NamedTuple):
    """Piecewise linear, and flat beyond its first knot. The gaps increase to 0, and the logits to about 0."""

    gaps: Floats
    logits: Floats
    nearness: Floats  # (1 + |gap| in typical gaps)^−½, which tells gaps apart even where the logits are flat


class _Choices(NamedTuple):
    """Each row's label (place 0) and its rivals from the strongest down, described by J features."""

    features: Floats  # (J, places, n)
    log_sizes: Floats  # (places, 1): how many classes a place stands for
    counts: Floats  # (n,)
    observed: Floats  # (J,): the labels' features, summed

    def _softmax(self, coefficients: Floats) -> tuple[Floats, Floats]:
        logits = np.tensordot(coefficients, self.features, 1) + self.log_sizes
        top = logits.max(axis=0)
        masses = np.exp(logits - top)
        total = masses.sum(axis=0)
        return masses / total, top + np.log(total)

    def loss(self, coefficients: Floats) -> tuple[float, Floats]:
        probabilities, normalisers = self._softmax(coefficients)
        expected = np.tensordot(self.features, probabilities * self.counts, 2)
        return float(self.counts @ normalisers - self.observed @ coefficients), expected - self.observed

    def hessian(self, coefficients: Floats) -> Floats:
        probabilities = self._softmax(coefficients)[0]
        spread = self.features - np.einsum("jpn,pn->jn", self.features, probabilities)[:, None]
        spread *= np.sqrt(probabilities * self.counts)
        flat: Floats = spread.reshape(len(spread), -1)
        return flat @ flat.T


def _label_and_rivals(sample: Sample, floor: float) -> tuple[Floats, Floats]:
    """Distances below the top, of shape (places, n), and the places' sizes.

    With many classes the weaker rivals are grouped by rank, and a group's middle one stands for it.
    """
    rivals = sample.scores.shape[1] - 1
    edges = np.union1d(np.arange(min(rivals, 8)), np.geomspace(min(rivals, 8), rivals, _RIVAL_GROUPS - 8).round())
    middles = ((edges[:-1] + edges[1:] - 1) // 2).astype(int)
    distances = np.empty((len(edges), len(sample)))
    for rows in row_blocks(sample.scores):
        block = -gaps_of(sample.scores[rows], sample.score_type, floor)
        at_label = np.arange(len(block)), sample.labels[rows]
        distances[0, rows] = block[at_label]
        block[at_label] = np.inf
        block.sort(axis=1)
        distances[1:, rows] = block[:, middles].T
    return distances, np.append(1, np.diff(edges))


def _shapes(distances: Floats, sharpness: float) -> tuple[Floats, Floats, Floats]:
    """Knots (distances), the J shapes that the curve is made of as their values there, and each one's prior spread.

    The first shape is the identity. The others are a logarithm, a step down from the top class, and hinges.
    """
    contested = np.abs(distances[0] - distances[1])
    contested = contested[contested > 0]
    close_calls = np.quantile(contested, [0.05, 0.1, 0.2]) if len(contested) else np.ones(1)
    typical = max(float(np.median([*distances[0][distances[0] > 0], *close_calls, 1 / sharpness])), 1e-12)
    reach = _LINEAR_REACH * typical
    farthest = max(2 * float(distances.max()), reach)
    knots = typical / 4 * np.expm1(np.linspace(0, np.log1p(4 * farthest / typical), _KNOTS))
    knots = np.insert(knots, 1, knots[1] / 1_000)
    linear = np.minimum(knots, reach) + reach * np.log(np.maximum(knots / reach, 1))
    logarithm = np.log1p(knots / typical)
    last_bend = np.log1p(np.quantile(distances[1:], 0.99) / typical)
    bends = last_bend * np.linspace(0, 1, _HINGES + 2)[1:-1, None]
    shapes = -np.vstack([linear, logarithm, knots > 0, np.maximum(logarithm - bends, 0)])
    return knots, shapes, np.array([max(sharpness, 0.1 / typical), 1, 0.3, *[0.7] * _HINGES])


def _posterior(choices: _Choices, mean: Floats, spreads: Floats, start: Floats) -> tuple[Floats, float]:
    """The most probable coefficients under a normal prior, and Laplace's estimate of the log-evidence."""

    def objective(standard: Floats) -> tuple[float, Floats]:
        loss, gradient = choices.loss(mean + spreads * standard)
        return loss + float(standard @ standard) / 2, spreads * gradient + standard

    def curvature(standard: Floats) -> tuple[Floats, Floats]:
        values, vectors = np.linalg.eigh(choices.hessian(mean + spreads * standard) * np.outer(spreads, spreads))
        return np.maximum(values, 0) + 1, vectors

    def preconditioner_at(standard: Floats) -> Preconditioner:
        values, vectors = curvature(standard)
        return lambda gradient: vectors @ (gradient @ vectors / values)

    standard = minimise(objective, preconditioner_at, (start - mean) / spreads, tolerance=0.01, most_steps=60)[0]
    return mean + spreads * standard, -objective(standard)[0] - float(np.log(curvature(standard)[0]).sum()) / 2


def fit_curve(sample: Sample, floor: float) -> Curve:
    """Averages the identity and curves of growing freedom around temperature scaling, by their evidence."""
    counts = row_weights(sample)
    distances, sizes = _label_and_rivals(sample, floor)
    total, errors = counts.sum() + 2, counts @ (distances[0] > 0)
    sharpness = TemperatureSearch(sample).least_log_loss() if errors else 1.0
    knots, shapes, spreads = _shapes(distances, sharpness)
    features = np.array([np.interp(distances, knots, shape) for shape in shapes])
    # A sample with hardly an error would ask for certainty, so up to one error is imagined, spread over its rows.
    doubt = 1 / (total * (1 + errors))
    observed = ((1 - doubt) * features[:, 0] + doubt * features[:, 1]) @ counts
    choices = _Choices(features, np.log(sizes)[:, None], counts, observed)

    identity = np.eye(len(shapes))[0]
    fits = [(identity, np.log(_IDENTITY_ODDS * len(_FREEDOMS)) - choices.loss(identity)[0])]
    start = mean = identity * sharpness
    for freedom in _FREEDOMS:
        fits.append(_posterior(choices, mean, np.append(spreads[0], freedom * spreads[1:]), start))
        start = fits[-1][0]
    coefficients, evidences = zip(*fits, strict=True)
    # The curve is held to a slight fall everywhere, so that it ties no classes.
    least_fall = _LEAST_FALL * shapes[1]
    logits = (
        np.minimum.accumulate(scipy.special.softmax(evidences) @ np.array(coefficients) @ shapes - least_fall)
        + least_fall
    )
    least_logit = np.log(_UNSEEN_ERRORS / (total * sample.scores.shape[1]))
    return Curve(-knots[::-1], np.logaddexp(logits[::-1], least_logit), np.exp(shapes[1, ::-1] / 2))
