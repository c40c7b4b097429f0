"""What a version remembers of the rows behind it, so that it can later be judged and adjusted without them."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from calibrd.data.sample import Bools, Calibrated, Floats, Ints
from calibrd.decisions.rates import TINY, Weights, normalised, ranked, totals_by
from calibrd.methods.binary.locator import Locator
from calibrd.methods.method import Params, nest, unnest
from calibrd.methods.multiclass.rows import row_maxima
from calibrd.numerics.division import quotient
from calibrd.numerics.links import clip_to_open_interval
from calibrd.numerics.pooling import distinct

FEWEST_CELL_ROWS = 10
BANDS, BAND_ROWS = 10, 1_000  # their edges are the quantiles of so many rows, drawn by weight
# Cells grow by this factor from each end to the middle. Only binary cells must be fine enough to renew a threshold.
BINARY_GROWTH, MULTICLASS_GROWTH = 1.08, 2.0
# A map is shifted until its mean probabilities match the labels' shares this closely, as a ratio.
MATCHED, MOST_MATCHING_STEPS = 1e-4, 30
CHANCE_ERRORS = 2.0  # at a gap of this many standard errors, the labels and the map count equally
LOCATOR_ROWS = 1_500  # measured: fewer are searched for in less time than it takes to build a `Locator`


class Reference(NamedTuple):
    """The fit's rows pooled into C cells, by their probability or confidence before any change of prevalence."""

    edges: Floats  # (C − 1,)
    sizes: Floats  # (C, K): the weight of each class
    squares: Floats  # (C, K): its variance, had the rows been independent
    band_edges: Floats  # (B − 1,): of the raw scores' `sureness`, which unlike the cells owes nothing to the labels
    band_sizes: Floats  # (B, K)
    design_effect: float  # of the clusters, on the errors of the probabilities
    prior: Floats  # (K,): the classes' shares for which the fitted map is right
    log_ratios: Floats  # (K,): what has since been added to each class's log-probability

    @classmethod
    def of(cls, scores: Floats, answer: Calibrated, labels: Ints, weights: Weights) -> Self:
        values, probabilities = watched(answer), by_class(answer)
        classes = probabilities.shape[1]
        edges = _edges(values, weights, BINARY_GROWTH if answer.predicted is None else MULTICLASS_GROWTH)
        known, columns = weights.only(labels >= 0), np.maximum(labels, 0, dtype=np.intp)

        def pooled(places: Ints, count: int) -> Callable[[Floats], Floats]:
            keys = places * classes + columns
            return lambda column: totals_by(keys, column, count * classes).reshape(count, classes)

        sizes, squares = known.map(pooled(_cells(edges, values), len(edges) + 1))
        class_sizes, raw = sizes.sum(axis=0), sureness(scores)
        band_edges = _band_edges(raw, known.sizes * quotient(1, class_sizes)[columns])
        bands = pooled(bands_of(band_edges, raw), len(band_edges) + 1)(known.sizes)
        design_effect = 1.0 if weights.clusters is None else _design_effect(is_hit_of(answer, labels) - values, weights)
        prior = _implied_prior(probabilities, known, class_sizes)
        return cls(edges, sizes, squares, band_edges, bands, design_effect, prior, np.zeros(classes))

    @classmethod
    def of_counts(cls, class_rows: Floats) -> Self:
        """For a version of which nothing is known but the rows of each class."""
        table, no_edges = class_rows[None], np.empty(0)
        return cls(no_edges, table, table, no_edges, table, 1.0, normalised(class_rows), np.zeros(len(class_rows)))

    @classmethod
    def load(cls, params: Params) -> Self | None:
        """None for a version of release 0.1.0."""
        stored = unnest("reference", params)
        return cls(**stored) if stored else None

    def params(self) -> Params:
        return nest("reference", self._asdict())

    @property
    def prevalence(self) -> Floats:
        """The classes' shares that the version assumes now."""
        return normalised(self.prior * np.exp(self.log_ratios - self.log_ratios.max()))

    @property
    def class_rows(self) -> Floats:
        """How many independent rows of each class the fit was worth."""
        return quotient(self.sizes.sum(axis=0) ** 2, self.squares.sum(axis=0)) / self.design_effect

    @property
    def cell_rows(self) -> Floats:
        """How many independent rows would pin down each cell's rate as well."""
        sizes = self.sizes.sum(axis=1)
        if len(self.prior) > 2:
            return quotient(sizes**2, self.squares.sum(axis=1)) / self.design_effect
        # The rarer class in a cell sets its precision, so each class's weight counts by the other's share.
        typical = quotient(self.squares.sum(axis=0), self.sizes.sum(axis=0))
        return quotient(sizes**2, self.sizes[:, ::-1] @ typical) / self.design_effect

    def as_fitted(self, answer: Calibrated) -> Calibrated:
        """The version's answer with its changes of prevalence undone."""
        return reweighted(answer, -self.log_ratios)

    def cells_of(self, fitted_answer: Calibrated) -> Ints:
        return _cells(self.edges, watched(fitted_answer))


def watched(answer: Calibrated) -> Floats:
    """The one probability for each row that a threshold acts on."""
    return answer.probabilities if answer.confidence is None else answer.confidence


def is_hit_of(answer: Calibrated, labels: Ints) -> Bools:
    """The outcome that the `watched` probability is about: the event, or that the predicted class is right."""
    is_hit: Bools = labels == (1 if answer.predicted is None else answer.predicted)
    return is_hit


def sureness(scores: Floats) -> Floats:
    """One number for each row: a binary score, or how far the top score is above the row's mean."""
    return scores if scores.ndim == 1 else np.asarray(row_maxima(scores)[:, 0] - scores.mean(axis=1), np.float64)


def bands_of(band_edges: Floats, values: Floats) -> Ints:
    """How many edges lie below each value. They are so few that to compare with each is faster than to search."""
    return np.asarray((values > band_edges[:, None]).sum(axis=0, dtype=np.uint8), np.intp)


def by_class(answer: Calibrated) -> Floats:
    """(n, K), where a binary answer has two classes. Each of those lies together, as numpy is slow over short rows."""
    probabilities = answer.probabilities
    return np.array([1 - probabilities, probabilities]).T if answer.predicted is None else probabilities


def reweighted(answer: Calibrated, log_ratios: Floats) -> Calibrated:
    """Bayes's rule for classes whose shares have changed by the ratios exp(`log_ratios`)."""
    if not log_ratios.any():
        return answer
    probabilities = by_class(answer) * np.exp(log_ratios - log_ratios.max())
    probabilities /= np.maximum(probabilities.sum(axis=1, keepdims=True), TINY)
    if answer.predicted is None:
        return Calibrated(probabilities[:, 1].copy())
    # Whatever the confidence held back, for a class that the model does not know, it still holds back.
    kept = quotient(watched(answer), answer.probabilities[np.arange(len(probabilities)), answer.predicted])
    return Calibrated(probabilities, probabilities.argmax(axis=1), np.minimum(probabilities.max(axis=1) * kept, 1))


def matching_ratios(probabilities: Floats, weights: Weights, class_sizes: Floats) -> Floats:
    """The factor on each of the K columns that makes the rows' probabilities, renormalised, sum to `class_sizes`.

    Found by iterative proportional fitting. Half an imagined row of each class keeps the factors finite.
    """
    ratios, imagined = np.ones(len(class_sizes)), weights.typical() / 2
    for _ in range(MOST_MATCHING_STEPS):
        expected = ratios * ((weights.sizes / np.maximum(probabilities @ ratios, TINY)) @ probabilities)
        step = (class_sizes + imagined) / (expected + imagined * ratios)
        ratios *= step
        if np.abs(step - 1).max() < MATCHED:
            break
    return ratios


def _cells(edges: Floats, probabilities: Floats) -> Ints:
    if len(probabilities) < LOCATOR_ROWS or len(edges) < 2:
        return edges.searchsorted(probabilities, "right")
    return Locator(edges, edges[[0, -1]], are_probabilities=True)(probabilities.astype(np.float64, copy=False))


def _edges(values: Floats, weights: Weights, growth: float) -> Floats:
    values, weights = ranked(values, weights._replace(clusters=None))
    rows = weights.counts.cumsum()
    steps = math.ceil(math.log(max(rows[-1] / (2 * FEWEST_CELL_ROWS), 1)) / math.log(growth))
    from_end = FEWEST_CELL_ROWS * np.floor(growth ** np.arange(steps))
    tops = values[np.searchsorted(rows, np.concatenate([from_end, rows[-1:] / 2, rows[-1] - from_end]))]
    # A tie that spans a cut gets a cell of its own.
    starts = distinct(values.searchsorted(tops, "right"), values.searchsorted(tops[tops == values[-1]]))
    starts = starts[(starts > 0) & (starts < len(values))]
    edges: Floats = np.maximum((values[starts - 1] + values[starts]) / 2, np.nextafter(values[starts - 1], np.inf))
    return edges


def _band_edges(values: Floats, weights: Floats) -> Floats:
    """The highest value in each band but the last. With the classes weighted equally, a rare one spans several."""
    chosen = np.searchsorted(np.cumsum(normalised(weights)), (np.arange(BAND_ROWS) + 0.5) / BAND_ROWS)
    tops = distinct(np.sort(values[chosen])[BAND_ROWS // BANDS :: BAND_ROWS // BANDS])
    edges: Floats = np.minimum(tops, np.nextafter(values.max(), -np.inf))
    return edges


def _design_effect(errors: Floats, weights: Weights) -> float:
    assert weights.clusters is not None
    totals = totals_by(weights.clusters, weights.sizes * errors)
    return max(float(quotient(totals @ totals, weights.squares @ errors**2)), 1.0)


def _implied_prior(probabilities: Floats, weights: Weights, class_sizes: Floats) -> Floats:
    """The classes' shares for which a map is right: its mean probabilities, if the labels bear them out.

    A map may not have learnt the sample's shares, and `identity` never does. Where chance does not explain a class's
    gap, its share is that of the labels, less the shift that the map would need to match them.
    """
    probabilities, imagined = clip_to_open_interval(probabilities), weights.typical() / 2
    ratios = matching_ratios(probabilities, weights, class_sizes)
    variances = weights.squares @ (probabilities * (1 - probabilities)) + imagined**2
    means = weights.sizes @ probabilities
    surprises = (class_sizes - means) ** 2 / variances / CHANCE_ERRORS**2
    trust = surprises**2 / (1 + surprises**2)
    return normalised((means + imagined) ** (1 - trust) * ((class_sizes + imagined) / ratios) ** trust)
