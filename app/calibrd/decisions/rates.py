"""Tests and intervals for a rate, hits / (hits + misses), from rows that may be weighted and clustered.

For independent rows of equal weight they are the exact binomial ones (Clopper and Pearson 1934), which read the two
counts as gamma variables and add one unseen row against the claim. With weights, each gamma variable takes its sum's
mean and variance, and the unseen row the largest weight of its kind (Fay and Feuer 1997). So a selection that
happens to hold none of the heavy, undersampled negatives is not taken for a pure one. Clusters multiply both
variances by a design effect (Korn and Graubard 1998).
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import numpy as np

from calibrd.data.sample import Bools, Floats, Ints, Sample, Selection
from calibrd.numerics.division import quotient

TINY = 1e-300
TAIL = 0.025  # on each side of an interval
# An unseen miss is as heavy as the heaviest of the misses so far and this many more: weights may follow the score.
LOOK_AHEAD = 50
# A variance estimated from c clusters is raised by 1 + this / c: about the square of Student's quantile over the
# normal one.
FEW_CLUSTERS = 3.0

# The four kinds of row under a decision, numbered 2 · selected + hit.
SELECTED, HIT, ALL = (np.array(kinds, np.bool_) for kinds in ([0, 0, 1, 1], [0, 1, 0, 1], [1, 1, 1, 1]))


class Weights(NamedTuple):
    """What each of n rows stands for."""

    sizes: Floats
    squares: Floats  # a row's part in the variance of a sum: its count, or its sampling weight squared
    clusters: Ints | None = None  # numbered from 0

    @classmethod
    def of(cls, sample: Sample) -> Self:
        clusters = None if sample.clusters is None else np.unique(sample.clusters, return_inverse=True)[1]
        if sample.weights is None:
            return cls.equal(len(sample))._replace(clusters=clusters)
        if sample.weight_type == "count":
            return cls(sample.weights, sample.weights, clusters)
        sizes = sample.weights / max(sample.weights.max(initial=0), TINY)
        return cls(sizes, sizes * sizes, clusters)

    @classmethod
    def equal(cls, rows: int) -> Self:
        ones = np.ones(rows)
        return cls(ones, ones)

    @property
    def are_counts(self) -> bool:
        """Whether every real row weighs 1. One array then serves as both, which spares most of the arithmetic."""
        return self.squares is self.sizes

    @property
    def counts(self) -> Floats:
        """How many real rows each one is."""
        return self.sizes if self.are_counts else self.sizes * quotient(self.sizes, self.squares)

    @property
    def each(self) -> Floats:
        """The weight of one real row."""
        return np.sign(self.sizes) if self.are_counts else quotient(self.squares, self.sizes)

    def map(self, function: Callable[[Floats], Floats]) -> tuple[Floats, Floats]:
        """The function of the sizes, and of the squares."""
        of_sizes = function(self.sizes)
        return of_sizes, of_sizes if self.are_counts else function(self.squares)

    def take(self, rows: Selection) -> Self:
        sizes, squares = self.map(lambda column: column[rows])
        return type(self)(sizes, squares, None if self.clusters is None else self.clusters[rows])

    def only(self, kept: Bools) -> Self:
        """The other rows stay in their places, with no weight."""
        return type(self)(*self.map(lambda column: column * kept), self.clusters)

    def times(self, factors: Floats) -> Self:
        return type(self)(self.sizes * factors, self.squares * factors * factors, self.clusters)

    def typical(self) -> float:
        """The weight of the row that a random unit of weight belongs to."""
        return float(self.squares.sum() / max(self.sizes.sum(), TINY))


class Count(NamedTuple):
    """The hits or the misses of m selections."""

    total: Floats
    variance: Floats
    unseen: Floats  # the weight of one more row

    def as_gamma(self, unseen_rows: float, design_effect: Floats) -> tuple[Floats, Floats]:
        """The shape and scale of a gamma variable with this mean and variance."""
        unseen = np.maximum(self.unseen * design_effect, TINY**0.25)
        mean = self.total + unseen_rows * unseen
        scale = np.where(mean > 0, quotient(design_effect * self.variance + unseen_rows * unseen**2, mean), unseen)
        return np.maximum(quotient(mean, scale), 1e-12), scale


class Rate(NamedTuple):
    """The evidence on the rates of m selections."""

    hits: Count
    misses: Count
    design_effect: Floats

    def take(self, selections: Selection) -> "Rate":
        hits, misses = (Count._make(column[selections] for column in count) for count in (self.hits, self.misses))
        return Rate(hits, misses, self.design_effect[selections])

    def p_values(self, target: float, *, mid: bool = False) -> Floats:
        """Of the hypothesis that the rate is at most `target`. A mid p-value splits the unseen row between the two."""
        from scipy.special import betainc  # slow to import

        hits, hit_scale = self.hits.as_gamma(0.5 if mid else 0, self.design_effect)
        misses, miss_scale = self.misses.as_gamma(0.5 if mid else 1, self.design_effect)
        p_values: Floats = betainc(hits, misses, target * miss_scale / (target * miss_scale + (1 - target) * hit_scale))
        return p_values

    def intervals(self) -> tuple[Floats, Floats]:
        """The ends of each rate's 95% interval. The upper end is 1 less the lower end of the rate of misses."""
        from scipy.special import betaincinv

        both = np.array([self.hits, self.misses]).swapaxes(0, 1)
        claimed, against = Count._make(both), Count._make(both[:, ::-1])
        hits, hit_scale = claimed.as_gamma(0, self.design_effect)
        misses, miss_scale = against.as_gamma(1, self.design_effect)
        shares = np.where(claimed.total > 0, betaincinv(hits, misses, TAIL), 0.0)
        low, opposite = shares * hit_scale / (shares * hit_scale + (1 - shares) * miss_scale)
        return low, 1 - opposite


def with_interval(name: str, value: float | None, low: float, high: float) -> dict[str, float | None]:
    """The three fields of a share in an answer."""
    if value is None:
        return {name: None, f"{name}_low": None, f"{name}_high": None}
    value = min(max(value, 0.0), 1.0)
    return {name: value, f"{name}_low": max(min(low, value), 0.0), f"{name}_high": min(max(high, value), 1.0)}


def rate_figures(
    rates: Mapping[str, tuple[Bools, Bools]], selected: Bools, is_hit: Bools, weights: Weights
) -> dict[str, float | None]:
    """Each named rate of n rows with its 95% interval, or nulls if it has no rows.

    A rate is given as the kinds of row that it is taken among, and those that it counts: (SELECTED, HIT) is precision.
    """
    among, counted = np.array([*rates.values()]).swapaxes(0, 1)
    rate = rates_among(among, counted, 2 * selected.view(np.int8) + is_hit, weights)
    figures: dict[str, float | None] = {}
    for name, hits, misses, low, high in zip(rates, rate.hits.total, rate.misses.total, *rate.intervals(), strict=True):
        share = float(hits / (hits + misses)) if hits + misses > 0 else None
        figures |= with_interval(name, share, float(low), float(high))
    return figures


def rates_among(among: Bools, counted: Bools, kinds: Ints, weights: Weights) -> Rate:
    """m rates of n rows of k `kinds`. `among` and `counted` are (m, k), and say which kinds make up each rate."""
    kinds, count = kinds.astype(np.intp, copy=False), among.shape[1]
    sizes, squares = weights.map(lambda column: totals_by(kinds, column, count))
    heaviest = np.zeros(count)
    np.maximum.at(heaviest, kinds, weights.each)
    sides = np.array([counted, ~counted])
    chosen = sides & among
    unseen = np.full(sides.shape[:2], heaviest.max())
    for alike in (sides, chosen):  # an unseen row is as heavy as the rows that are most like it
        heaviest_alike = (alike * heaviest).max(axis=2)
        unseen = np.where(heaviest_alike > 0, heaviest_alike, unseen)
    hits, misses = map(Count, chosen @ sizes, chosen @ squares, unseen)
    if weights.clusters is None:
        return _independent(hits, misses)
    clusters = weights.clusters.max(initial=0) + 1
    by_cluster = totals_by(kinds * clusters + weights.clusters, weights.sizes, count * clusters)
    hit_sums, miss_sums = chosen @ by_cluster.reshape(count, clusters)
    products = np.vecdot(hit_sums, hit_sums), np.vecdot(hit_sums, miss_sums), np.vecdot(miss_sums, miss_sums)
    return _clustered(hits, misses, *products)


def leading_rates(is_hit: Bools, weights: Weights, ends: Ints) -> Rate:
    """The rate of hits among the first `ends[j]` rows, for each j."""
    of_hits, of_misses = weights.only(is_hit), weights.only(~is_hit)
    hits, misses = _leading(of_hits, ends, weights), _leading(of_misses, ends, weights)
    if weights.clusters is None:
        return _independent(hits, misses)
    products = _cluster_products(of_hits.sizes, of_misses.sizes, weights.clusters)
    return _clustered(hits, misses, *(running(product)[ends] for product in products))


def trailing_rates(weights: Weights, ends: Ints) -> Rate:
    """The share of all the weight that lies after the first `ends[j]` rows, for each j."""
    rest = weights.map(lambda column: running(column[::-1])[::-1][ends])
    hits, misses = Count(*rest, np.full(len(ends), weights.typical())), _leading(weights, ends, weights)
    if weights.clusters is None:
        return _independent(hits, misses)
    totals = totals_by(weights.clusters, weights.sizes)
    squares = running(_cluster_products(weights.sizes, weights.sizes, weights.clusters)[0])[ends]
    with_totals = running(weights.sizes * totals[weights.clusters])[ends]
    return _clustered(hits, misses, totals @ totals - 2 * with_totals + squares, with_totals - squares, squares)


def running(values: Floats) -> Floats:
    """The sums of the first 0, 1, … n values."""
    sums = np.zeros(len(values) + 1)
    values.cumsum(out=sums[1:])
    return sums


def ranked(values: Floats, weights: Weights) -> tuple[Floats, Weights]:
    """The values in increasing order, with their weights."""
    are_alike = all((column == column[0]).all() for column in (weights.sizes, weights.squares))
    if are_alike and weights.clusters is None:  # a plain sort is several times as fast
        return np.sort(values), weights
    order = values.argsort()
    return values[order], weights.take(order)


def totals_by(keys: Ints, values: Floats | None, length: int = 0) -> Floats:
    """The sum of the values, or else the number of rows, for each key from 0."""
    return np.bincount(keys, values, length).astype(np.float64, copy=False)


def normalised(sizes: Floats) -> Floats:
    shares: Floats = sizes / sizes.sum()
    return shares


def _leading(side: Weights, ends: Ints, everything: Weights) -> Count:
    totals, variances = side.map(running)
    if side.are_counts or totals[-1] <= 0:
        unseen = np.full(len(ends), 1.0 if totals[-1] > 0 else everything.each.max())
    else:
        rows = running(side.counts)
        ahead = np.minimum(np.searchsorted(rows, rows[ends] + LOOK_AHEAD), len(rows) - 1)
        unseen = np.maximum.accumulate(np.append(0.0, side.each))[ahead]
    return Count(totals[ends], variances[ends], unseen)


def _cluster_products(first: Floats, second: Floats, clusters: Ints) -> tuple[Floats, Floats, Floats]:
    """What each row adds to ΣA², ΣAB and ΣB², where A and B are a cluster's sums of `first` and `second` so far."""
    order = np.argsort(clusters, kind="stable")
    starts = np.searchsorted(clusters[order], clusters[order])
    before = np.empty((2, len(order)))
    for earlier, values in zip(before, (first, second), strict=True):
        sums = running(values[order])
        earlier[order] = sums[:-1] - sums[starts]
    return (
        first * (2 * before[0] + first),
        first * before[1] + second * (before[0] + first),
        second * (2 * before[1] + second),
    )


def _independent(hits: Count, misses: Count) -> Rate:
    return Rate(hits, misses, np.ones(len(hits.total)))


def _clustered(hits: Count, misses: Count, hit_squares: Floats, products: Floats, miss_squares: Floats) -> Rate:
    """Adds the design effect, from the clusters' sums of hits², hits·misses and misses².

    Few clusters with a miss, or few with a hit, say little of it. It then moves towards its ceiling, at which each
    cluster counts as one row.
    """
    share = quotient(hits.total, hits.total + misses.total)
    observed = quotient(
        (1 - share) ** 2 * hit_squares - 2 * share * (1 - share) * products + share**2 * miss_squares,
        (1 - share) ** 2 * hits.variance + share**2 * misses.variance,
    )
    ceiling = np.maximum(quotient(hit_squares, hits.variance), quotient(miss_squares, misses.variance))
    clusters = np.minimum(quotient(hits.total**2, hit_squares), quotient(misses.total**2, miss_squares))
    doubt = 1 / (1 + np.maximum(clusters - 1, 0) ** 2)
    effect = (1 - doubt) * observed * (1 + quotient(FEW_CLUSTERS, clusters)) + doubt * ceiling
    return Rate(hits, misses, np.maximum(np.minimum(effect, ceiling), 1))
