"""Ridge multinomial regression on top of fixed logits: the one solver behind every scaling method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from calibrd.data.sample import Floats, Ints
from calibrd.methods.multiclass.rows import row_blocks
from calibrd.numerics.lbfgs import Preconditioner, minimise, remembering_last

# A preconditioner needs only a rough curvature, so a large sample lends it a draw of its rows.
_ROWS_FOR_CURVATURE = 20_000
_ROWS_PER_COMPONENT, _LEAST_ROWS_FOR_COMPONENTS = 10, 2_000
# A label that the map all but rules out has a steep slope and no curvature, which would invite a huge step.
_LEAST_LABEL_CURVATURE = 0.003
_COARSEST_TOLERANCE = 2e-5  # per row


@dataclass(frozen=True, slots=True)
class Regression:
    """Class k's logit is offset_k + Σ_f θ_kf·own_fk + Σ_d θ_k,F+d·shared_d + θ_k,−1, for θ of shape (K, F + D + 1).

    Attributes
    ----------
    offset : (K, n)
    own : F arrays of shape (K, n)
        Features of which each class sees only its own row.
    shared : (D, n)
        Features that every class sees. D may be 0. Fits are quickest on `principal_components`.
    labels, counts : (n,)
    sharing : the classes that see `shared`, by default all. A fit leaves the others' coefficients for it at 0.
    """

    offset: Floats
    own: Sequence[Floats]
    shared: Floats
    labels: Ints
    counts: Floats
    sharing: Ints | slice = field(default_factory=lambda: slice(None))

    @property
    def shape(self) -> tuple[int, int]:
        """Of the coefficients θ."""
        return len(self.offset), len(self.own) + len(self.shared) + 1

    def split(self, held: Floats) -> tuple[Self, Self]:
        """What is left when the counts `held` (n,) are taken out, and what is taken."""
        return self._counted(self.counts - held), self._counted(held)

    def _counted(self, counts: Floats) -> Self:
        rows = np.flatnonzero(counts > 0)
        offset, shared = self.offset.take(rows, axis=1), self.shared.take(rows, axis=1)
        own = [offset if feature is self.offset else feature.take(rows, axis=1) for feature in self.own]
        return replace(self, offset=offset, own=own, shared=shared, labels=self.labels[rows], counts=counts[rows])

    def _masses(self, coefficients: Floats) -> Iterator[tuple[slice, Floats, Floats, Floats]]:
        """Per block of rows: exp(logits) up to a factor, its sum over classes, and the label's log-probability."""
        coefficients = coefficients.astype(self.offset.dtype)
        matrix = np.ascontiguousarray(coefficients[self.sharing, len(self.own) : -1])
        mixes = matrix.any()
        for rows in row_blocks(self.offset.T, least_rows=512):
            logits = self.offset[:, rows] + coefficients[:, -1:]
            for index, feature in enumerate(self.own):
                logits += coefficients[:, index, None] * feature[:, rows]
            if mixes:
                logits[self.sharing] += matrix @ self.shared[:, rows]
            logits -= logits.max(axis=0)
            at_label = logits.ravel()[self._label_positions(rows)]
            total = np.exp(logits, out=logits).sum(axis=0)
            yield rows, logits, total, at_label - np.log(total)

    def _label_positions(self, rows: slice) -> Ints:
        labels = self.labels[rows].astype(np.intp, copy=False)
        return labels * len(labels) + np.arange(len(labels))

    def log_likelihoods(self, coefficients: Floats) -> Floats:
        """The logarithm (n,) of the probability of each row's label."""
        return np.concatenate([block[-1] for block in self._masses(coefficients)], dtype=np.float64)

    def _sums(self, amounts: Floats, rows: slice, power: int = 1) -> Floats:
        """Σ over rows of `amounts` (K, rows) times each feature to a power, shaped as θ."""
        sums = np.zeros(self.shape, amounts.dtype)
        *own, shared = (array[:, rows] if power == 1 else array[:, rows] ** power for array in (*self.own, self.shared))
        for index, feature in enumerate(own):
            sums[:, index] = np.vecdot(amounts, feature)
        sums[self.sharing, len(own) : -1] = amounts[self.sharing] @ shared.T
        sums[:, -1] = amounts @ np.ones(amounts.shape[1], amounts.dtype)
        return sums

    def mean_loss(self, coefficients: Floats) -> tuple[float, Floats]:
        """The mean log-loss, and its gradient in θ."""
        shares, loss, gradient = self.counts / self.counts.sum(), 0.0, np.zeros(self.shape, self.offset.dtype)
        for rows, masses, total, log_likelihoods in self._masses(coefficients):
            loss -= shares[rows] @ log_likelihoods
            masses *= (shares[rows] / total).astype(masses.dtype)
            masses.ravel()[self._label_positions(rows)] = shares[rows] * np.expm1(log_likelihoods)
            gradient += self._sums(masses, rows)
        return float(loss), gradient

    def moments(self, coefficients: Floats) -> Floats:
        """(2, K, F + D + 1): each feature and its square, averaged with the weight q·(1 − q) of the class's chance."""
        some = self
        if len(self.counts) > 2 * _ROWS_FOR_CURVATURE:
            drawn = np.random.default_rng(0).random(len(self.counts)) < _ROWS_FOR_CURVATURE / len(self.counts)
            some = self._counted(self.counts * drawn)
        shares, moments = some.counts / some.counts.sum(), np.zeros((2, *self.shape))
        for rows, masses, total, _ in some._masses(coefficients):
            masses /= total
            masses *= 1 - masses
            masses.ravel()[some._label_positions(rows)] += _LEAST_LABEL_CURVATURE
            masses *= shares[rows].astype(masses.dtype)
            moments[0] += some._sums(masses, rows)
            moments[1] += some._sums(masses, rows, power=2)
        return moments


class RidgePath:
    """Fits one problem under one ridge after another. Each fit starts with the last one's point and curvature."""

    def __init__(self, problem: Regression, start: Floats | None = None) -> None:
        self.coefficients = np.zeros(problem.shape) if start is None else start
        self.problem, self._mean_loss = problem, remembering_last(problem.mean_loss)
        self._moments = problem.moments(self.coefficients)

    def fit(self, ridge: Floats, *, tolerance: float, most_steps: int = 300) -> tuple[Floats, bool]:
        """Minimises the summed log-loss plus Σ ridge·θ², to within `tolerance` per row.

        `ridge` is positive and broadcasts to θ. Returns θ, and whether it converged.
        """
        problem, start = self.problem, self.coefficients
        stiffness = np.broadcast_to(2 * ridge / problem.counts.sum(), problem.shape)

        def objective(coefficients: Floats) -> tuple[float, Floats]:
            (loss, gradient), pull = self._mean_loss(coefficients), stiffness * coefficients
            return loss + float(np.vdot(pull, coefficients)) / 2, gradient + pull

        def preconditioner_at(coefficients: Floats) -> Preconditioner:
            if coefficients is not start:
                self._moments = problem.moments(coefficients)
            return _preconditioner(self._moments, stiffness)

        # Rounding limits what the loss can show. With many coefficients to a row, sampling error dwarfs that.
        rounding = float(np.finfo(problem.offset.dtype).eps) * max(0.25, 100 * stiffness.size / len(problem.counts))
        tolerance = max(tolerance, min(rounding, _COARSEST_TOLERANCE))
        with np.errstate(over="ignore", invalid="ignore"):  # a trial step may overflow, and is then shortened
            self.coefficients, converged = minimise(
                objective, preconditioner_at, start, tolerance=tolerance, most_steps=most_steps
            )
        return self.coefficients, converged


def _preconditioner(moments: Floats, stiffness: Floats) -> Preconditioner:
    """Takes the classes as separate, and a class's features as uncorrelated over the rows where it is in doubt.

    Its Hessian is then a diagonal, from the features' variances, plus a rank-one term from their means, which the
    Sherman–Morrison formula inverts.
    """
    first, second = moments
    doubt = first[:, -1:] + 1e-30
    means = first / doubt
    inverse = 1 / (np.maximum(second - first * means, 1e-6 * second) + stiffness)
    scaled_means = inverse * means
    scale = doubt / (1 + doubt * np.vecdot(means, scaled_means)[:, None])
    return lambda gradient: inverse * gradient - scaled_means * (scale * np.vecdot(scaled_means, gradient)[:, None])


def principal_components(features: Floats, metric: Floats | None = None) -> tuple[Floats, Floats]:
    """The variances (D,) and axes (D, D) that make `axes @ features` uncorrelated, for features of shape (D, n).

    The axes are a rotation, after `metric` if given. A ridge that is the same for all features ignores a rotation.
    """
    rows = max(_ROWS_PER_COMPONENT * len(features), _LEAST_ROWS_FOR_COMPONENTS)
    some = features[:, :: max(features.shape[1] // rows, 1)].astype(np.float64)
    some -= some.mean(axis=1, keepdims=True)
    covariance = some @ some.T / some.shape[1]
    variances, axes = np.linalg.eigh(covariance if metric is None else metric @ covariance @ metric.T)
    return np.maximum(variances, 0), axes.T if metric is None else axes.T @ metric
