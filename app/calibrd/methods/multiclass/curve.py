"""One curve for all classes, from a score's gap to its row's top score to a logit: the first stage of `auto`.

It is a conditional logit (McFadden 1974). The curve never rises as the gap widens, so it keeps the classes' order.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy

from calibrd.data.sample import Floats, Sample
from calibrd.data.weights import row_weights
from calibrd.methods.multiclass.rows import gaps_of, row_blocks, working_type
from calibrd.methods.multiclass.temperature import TemperatureSearch
from calibrd.numerics.lbfgs import Preconditioner, minimise, remembering_last

_KNOTS = 48  # spread as they are, each is at least a tenth further out than the last
_GRID_BITS = 4  # so a grid of 16 steps to each doubling has at most one knot in a step
_RANKED_RIVALS, _RIVAL_GROUPS = 8, 16

# The rest were tuned on the tasks of docs/results/fits.md, and on simulated ones.
_HINGES = 6
_CLOSE_CALLS = (0.05, 0.1, 0.2)  # quantiles of the distance from a label to its best rival
_LINEAR_REACH = 30  # in typical gaps; beyond it a gap counts by its logarithm, so that no outlier flattens the curve
_UNSEEN_ERRORS = 0.2  # n rows cannot show that the classes ruled out come up less often than about this in n
_LEAST_FALL = 0.05
_LOGARITHM_SD, _STEP_SD, _HINGE_SD = 1.0, 0.3, 0.7  # of the departures from temperature scaling
_PRIOR_SCALES = (0.01, 0.3, 1.0, 3.0)  # what those are multiplied by, in the curves that are averaged
_IDENTITY_ODDS = 1.0  # prior odds that the scores need no change


class GapCurve(NamedTuple):
    """Piecewise linear, and flat beyond its first knot. The gaps increase to 0, and the logits to about 0."""

    gaps: Floats
    logits: Floats
    nearness: Floats  # (1 + |gap| in typical gaps)^−½, which tells gaps apart even where the logits are flat


class GapTables:
    """Interpolates several `tables` (T, m) at a curve's `knots` (m,), without the search that `numpy.interp` makes.

    Read as integers, positive floats keep their order, and their top bits name a step of a geometric grid. Adding that
    step's offset to a gap's distance from 0 leaves the number of its line in the top bits, with a carry from the lower
    ones if it lies beyond the step's knot.
    """

    def __init__(self, knots: Floats, tables: Floats, dtype: Any) -> None:
        self._nearest = np.array(-knots[-2], dtype)  # added to every distance, which spares the steps down to 0
        self._integer = np.dtype(f"i{self._nearest.itemsize}")
        self._shift = np.array(np.finfo(dtype).nmant - _GRID_BITS, self._integer)
        self._first_bits = self._nearest.view(self._integer)
        distances, tables = self._nearest - knots[::-1], tables[:, ::-1]
        *inner, last = distances[1:].astype(dtype).view(self._integer) - self._first_bits
        steps = np.arange((last >> self._shift) + 2)
        passed = np.searchsorted(inner, steps << self._shift, side="right")
        next_knots = np.minimum(np.append(inner, np.iinfo(self._integer).max)[passed], steps + 1 << self._shift)
        self._offsets = ((passed + 1 << self._shift) - next_knots).astype(self._integer)
        slopes = np.diff(tables) / -np.diff(knots[::-1])
        # One look-up fetches a line's slopes and intercepts in all the tables.
        self._lines = np.vstack([slopes, tables[:, :-1] - slopes * distances[:-1]]).T.astype(dtype, order="C")

    def __call__(self, gaps: Floats, out: Floats | None = None) -> Floats:
        """The values (T, ...) at `gaps` (...), which lie within the knots."""
        distances = self._nearest - np.asarray(gaps, self._nearest.dtype, "C")
        bits = distances.view(self._integer) - self._first_bits
        bits += self._offsets.take(bits >> self._shift)
        bits >>= self._shift
        lines = self._lines.take(bits, axis=0).transpose(-1, *range(gaps.ndim))
        values: Floats = np.multiply(lines[: len(lines) // 2], distances, out, order="C")
        values += lines[len(lines) // 2 :]
        return values


class _Choices:
    """The log-loss of choosing each row's label (choice 0) over its rivals, for logits that are linear in J features.

    Parameters
    ----------
    features : (J, choices, n), which is overwritten
    sizes : (choices,), how many classes each choice stands for
    counts : (n,)
    doubt : the share of each row that is imagined to go to its best rival (choice 1)
    """

    def __init__(self, features: Floats, sizes: Floats, counts: Floats, doubt: float) -> None:
        features -= features[:, :1].copy()  # the label's logit is then 0, and no large sums have to cancel
        self._features, self._counts = features, counts
        self._log_sizes = np.log(sizes).astype(features.dtype)[:, None]
        self._observed = doubt * (features[:, 1] @ counts)
        self._softmax, self.hessian = remembering_last(self._evaluate), remembering_last(self._hessian)

    def _evaluate(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """The choices' probabilities (choices, n), the log-normalisers (n,), and the features' means (J, n)."""
        logits = np.tensordot(coefficients.astype(self._features.dtype), self._features, 1)
        logits += self._log_sizes
        top = logits.max(axis=0)
        logits -= top
        probabilities = np.exp(logits, out=logits)
        total = probabilities.sum(axis=0)
        probabilities /= total
        return probabilities, top + np.log(total), np.einsum("jpn,pn->jn", self._features, probabilities)

    def loss(self, coefficients: Floats) -> tuple[float, Floats]:
        """The summed log-loss at `coefficients` (J,), and its gradient."""
        _, normalisers, means = self._softmax(coefficients)
        return float(self._counts @ normalisers - self._observed @ coefficients), means @ self._counts - self._observed

    def _hessian(self, coefficients: Floats) -> Floats:
        probabilities, _, means = self._softmax(coefficients)
        hessian, total = np.zeros((len(means), len(means))), self._counts.sum()
        roots = np.sqrt(probabilities * (self._counts / total).astype(means.dtype))
        for features, root in zip(self._features.swapaxes(0, 1), roots, strict=True):
            spread = (features - means) * root
            hessian += spread @ spread.T
        hessian *= total
        return hessian


def _label_and_rivals(sample: Sample, floor: float) -> tuple[Floats, Floats]:
    """Distances (choices, n) below the top, of the label and then of its rivals by rank; and the choices' sizes.

    With many classes the weaker rivals are grouped by rank, and a group's middle one stands for it.
    """
    rivals = sample.class_count - 1
    ranked = min(rivals, _RANKED_RIVALS)
    edges = np.union1d(np.arange(ranked), np.geomspace(ranked, rivals, _RIVAL_GROUPS).round())
    middles = ((edges[:-1] + edges[1:] - 1) // 2).astype(int)
    distances: Floats = np.empty((len(edges), len(sample)), working_type(sample.scores))
    for rows in row_blocks(sample.scores):
        block = -gaps_of(sample.scores[rows], sample.score_type, floor).astype(distances.dtype, order="C")
        at_label = np.arange(len(block)), sample.labels[rows]
        distances[0, rows] = block[at_label]
        block[at_label] = np.inf
        block.sort(axis=1)
        distances[1:, rows] = block[:, middles].T
    return distances, np.append(1, np.diff(edges))


def _basis_functions(distances: Floats, inverse_temperature: float) -> tuple[Floats, Floats, Floats]:
    """Knots (m,) as distances, the J functions that the curve is made of as their values (J, m), and their prior SDs.

    The first function is the identity. The others are a logarithm, a step down from the top class, and hinges.
    """
    contested = np.abs(distances[0] - distances[1])
    contested = contested[contested > 0]
    close_calls = np.quantile(contested, _CLOSE_CALLS) if len(contested) else np.ones(1)
    errors = distances[0][distances[0] > 0]
    typical = max(float(np.median(np.concatenate([errors, close_calls, [1 / inverse_temperature]]))), 1e-12)
    reach = _LINEAR_REACH * typical
    farthest = max(2 * float(distances.max()), reach)
    knots = typical / 4 * np.expm1(np.linspace(0, np.log1p(4 * farthest / typical), _KNOTS))
    knots = np.insert(knots, 1, knots[1] / 1_000)  # where the step ends
    linear = np.minimum(knots, reach) + reach * np.log(np.maximum(knots / reach, 1))
    logarithm = np.log1p(knots / typical)
    last_bend = np.log1p(np.quantile(distances[1:], 0.99) / typical)
    bends = last_bend * np.linspace(0, 1, _HINGES + 2)[1:-1, None]
    functions = -np.vstack([linear, logarithm, knots > 0, np.maximum(logarithm - bends, 0)])
    slope_sd = max(inverse_temperature, 0.1 / typical)
    return knots, functions, np.array([slope_sd, _LOGARITHM_SD, _STEP_SD, *[_HINGE_SD] * _HINGES])


def _posterior(choices: _Choices, mean: Floats, sds: Floats, start: Floats) -> tuple[Floats, float]:
    """The most probable coefficients (J,) under a normal prior, and Laplace's estimate of the log-evidence."""

    def objective(coefficients: Floats) -> tuple[float, Floats]:
        (loss, gradient), standard = choices.loss(coefficients), (coefficients - mean) / sds
        return loss + float(standard @ standard) / 2, gradient + standard / sds

    def curvature(coefficients: Floats) -> tuple[Floats, Floats]:
        """In units of the prior, where every eigenvalue is at least 1."""
        values, vectors = np.linalg.eigh(choices.hessian(coefficients) * np.outer(sds, sds))
        return np.maximum(values, 0) + 1, vectors * sds[:, None]

    def preconditioner_at(coefficients: Floats) -> Preconditioner:
        values, vectors = curvature(coefficients)
        return lambda gradient: vectors @ (gradient @ vectors / values)

    mode = minimise(objective, preconditioner_at, start, tolerance=0.01, most_steps=60)[0]
    return mode, -objective(mode)[0] - float(np.log(curvature(mode)[0]).sum()) / 2


def fit_curve(sample: Sample, floor: float) -> GapCurve:
    """Averages the identity and ever freer curves around temperature scaling, by their evidence."""
    counts = row_weights(sample)
    distances, sizes = _label_and_rivals(sample, floor)
    total, errors = counts.sum() + 2, counts @ (distances[0] > 0)
    inverse_temperature = TemperatureSearch(sample, floor).minimise_log_loss() if errors else 1.0
    knots, functions, sds = _basis_functions(distances, inverse_temperature)
    features = GapTables(-knots[::-1], functions[:, ::-1], distances.dtype)(-distances)
    # A sample with hardly an error would ask for certainty, so up to one error is imagined, spread over its rows.
    choices = _Choices(features, sizes, counts, doubt=1 / (total * (1 + errors)))

    identity = np.eye(len(functions))[0]
    fits = [(identity, np.log(_IDENTITY_ODDS * len(_PRIOR_SCALES)) - choices.loss(identity)[0])]
    start = mean = identity * inverse_temperature
    for scale in _PRIOR_SCALES:
        fits.append(_posterior(choices, mean, np.append(sds[0], scale * sds[1:]), start))
        start = fits[-1][0]
    coefficients, evidences = zip(*fits, strict=True)
    average = scipy.special.softmax(evidences) @ np.array(coefficients) @ functions
    # The curve is held to a slight fall everywhere, so that it ties no classes.
    least_fall = _LEAST_FALL * functions[1]
    logits = np.minimum.accumulate(average - least_fall) + least_fall
    least_logit = np.log(_UNSEEN_ERRORS / (total * sample.class_count))
    return GapCurve(-knots[::-1], np.logaddexp(logits[::-1], least_logit), np.exp(functions[1, ::-1] / 2))
