"""Tests and intervals for a rate, hits / (hits + misses), from rows that may be weighted and clustered.

For independent rows of equal weight they are the exact binomial ones (Clopper and Pearson 1934), which read the two
counts as gamma variables and add one unseen row against the claim. With weights, each gamma variable takes its sum's
mean and variance, and the unseen row the largest weight of its kind (Fay and Feuer 1997). So a selection that
happens to hold none of the heavy, undersampled negatives is not taken for a pure one. Clusters multiply both
variances by a design effect (Korn and Graubard 1998).
"""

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
    def counts(self) -> Floats:
        """How many real rows each one is."""
        return self.sizes * quotient(self.sizes, self.squares)

    @property
    def each(self) -> Floats:
        """The weight of one real row."""
        return quotient(self.squares, self.sizes)

    def take(self, rows: Selection) -> Self:
        return type(self)(self.sizes[rows], self.squares[rows], None if self.clusters is None else self.clusters[rows])

    def times(self, factors: Floats | Bools) -> Self:
        return type(self)(self.sizes * factors, self.squares * factors * factors, self.clusters)

    def typical(self) -> float:
        """The weight of the row that a random unit of weight belongs to."""
        return float(self.squares.sum() / max(self.sizes.sum(), TINY))


class Count(NamedTuple):
    """The hits or the misses of m selections."""

    total: Floats
    variance: Floats
    unseen: Floats | float  # the weight of one more row

    def as_gamma(self, unseen_rows: float, design_effect: Floats | float) -> tuple[Floats, Floats]:
        """The shape and scale of a gamma variable with this mean and variance."""
        unseen = np.maximum(self.unseen * design_effect, TINY**0.25)
        mean = self.total + unseen_rows * unseen
        scale = np.where(mean > 0, quotient(design_effect * self.variance + unseen_rows * unseen**2, mean), unseen)
        return np.maximum(quotient(mean, scale), 1e-12), scale


class Rate(NamedTuple):
    """The evidence on the rates of m selections."""

    hits: Count
    misses: Count
    design_effect: Floats | float = 1.0

    def p_values(self, target: float, *, mid: bool = False) -> Floats:
        """Of the hypothesis that the rate is at most `target`. A mid p-value splits the unseen row between the two."""
        from scipy.special import betainc  # slow to import

        hits, hit_scale = self.hits.as_gamma(0.5 if mid else 0, self.design_effect)
        misses, miss_scale = self.misses.as_gamma(0.5 if mid else 1, self.design_effect)
        p_values: Floats = betainc(hits, misses, target * miss_scale / (target * miss_scale + (1 - target) * hit_scale))
        return p_values

    def figures(self, name: str) -> dict[str, float | None]:
        """A single rate with its 95% interval, or nulls if it has no rows."""
        total = float(self.hits.total + self.misses.total)
        if total <= 0:
            return with_interval(name, None, 0, 1)
        opposite = Rate(self.misses, self.hits, self.design_effect)
        return with_interval(name, float(self.hits.total) / total, self._lower_bound(), 1 - opposite._lower_bound())

    def _lower_bound(self) -> float:
        from scipy.special import betaincinv

        hits, hit_scale = self.hits.as_gamma(0, self.design_effect)
        misses, miss_scale = self.misses.as_gamma(1, self.design_effect)
        share = betaincinv(hits, misses, TAIL) if self.hits.total > 0 else 0.0
        return float(share * hit_scale / (share * hit_scale + (1 - share) * miss_scale))


def with_interval(name: str, value: float | None, low: float, high: float) -> dict[str, float | None]:
    """The three fields of a share in an answer."""
    if value is None:
        return {name: None, f"{name}_low": None, f"{name}_high": None}
    value = min(max(value, 0.0), 1.0)
    return {name: value, f"{name}_low": max(min(low, value), 0.0), f"{name}_high": min(max(high, value), 1.0)}


def rate_among(rows: Bools, is_hit: Bools, weights: Weights) -> Rate:
    """The rate of hits among some of the n rows."""
    counts, by_cluster, each = [], [], weights.each
    for side in (is_hit, ~is_hit):
        chosen = (side & rows).astype(np.float64)
        total, variance = weights.sizes @ chosen, weights.squares @ chosen
        unseen = (each * chosen).max(initial=0) or (each * side).max(initial=0) or each.max(initial=0)
        counts.append(Count(np.asarray(total), np.asarray(variance), unseen))
        if weights.clusters is not None:
            by_cluster.append(totals_by(weights.clusters, weights.sizes * chosen))
    rate = Rate(counts[0], counts[1])
    if not by_cluster:
        return rate
    hits, misses = by_cluster
    return _clustered(rate, hits @ hits, hits @ misses, misses @ misses)


def leading_rates(is_hit: Bools, weights: Weights, ends: Ints) -> Rate:
    """The rate of hits among the first `ends[j]` rows, for each j."""
    hits, misses = weights.times(is_hit), weights.times(~is_hit)
    rate = Rate(_leading(hits, ends, weights), _leading(misses, ends, weights))
    if weights.clusters is None:
        return rate
    products = _cluster_products(hits.sizes, misses.sizes, weights.clusters)
    return _clustered(rate, *(running(product)[ends] for product in products))


def trailing_rates(weights: Weights, ends: Ints) -> Rate:
    """The share of all the weight that lies after the first `ends[j]` rows, for each j."""
    misses = _leading(weights, ends, weights)
    rest = (running(column[::-1])[::-1][ends] for column in (weights.sizes, weights.squares))
    rate = Rate(Count(next(rest), next(rest), weights.typical()), misses)
    if weights.clusters is None:
        return rate
    totals = totals_by(weights.clusters, weights.sizes)
    squares = running(_cluster_products(weights.sizes, weights.sizes, weights.clusters)[0])[ends]
    with_totals = running(weights.sizes * totals[weights.clusters])[ends]
    return _clustered(rate, totals @ totals - 2 * with_totals + squares, with_totals - squares, squares)


def running(values: Floats) -> Floats:
    """The sums of the first 0, 1, … n values."""
    return np.append(0.0, np.cumsum(values))


def ranked(values: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    """The values in increasing order, and the running sum of their sizes."""
    if (sizes == sizes[0]).all():  # a plain sort is several times as fast
        return np.sort(values), np.cumsum(sizes)
    order = np.argsort(values)
    return values[order], np.cumsum(sizes[order])


def totals_by(keys: Ints, values: Floats | None, length: int = 0) -> Floats:
    """The sum of the values, or else the number of rows, for each key from 0."""
    return np.bincount(keys, values, length).astype(np.float64, copy=False)


def normalised(sizes: Floats) -> Floats:
    shares: Floats = sizes / sizes.sum()
    return shares


def _leading(side: Weights, ends: Ints, everything: Weights) -> Count:
    totals, variances, rows = running(side.sizes), running(side.squares), running(side.counts)
    ahead = np.minimum(np.searchsorted(rows, rows[ends] + LOOK_AHEAD), len(rows) - 1)
    heaviest = np.maximum.accumulate(np.append(0.0, side.each))
    unseen = heaviest[ahead] if totals[-1] > 0 else everything.each.max()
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


def _clustered(rate: Rate, hit_squares: Floats, products: Floats, miss_squares: Floats) -> Rate:
    """Adds the design effect, from the clusters' sums of hits², hits·misses and misses².

    Few clusters with a miss, or few with a hit, say little of it. It then moves towards its ceiling, at which each
    cluster counts as one row.
    """
    hits, misses = rate.hits, rate.misses
    share = quotient(hits.total, hits.total + misses.total)
    observed = quotient(
        (1 - share) ** 2 * hit_squares - 2 * share * (1 - share) * products + share**2 * miss_squares,
        (1 - share) ** 2 * hits.variance + share**2 * misses.variance,
    )
    ceiling = np.maximum(quotient(hit_squares, hits.variance), quotient(miss_squares, misses.variance))
    clusters = np.minimum(quotient(hits.total**2, hit_squares), quotient(misses.total**2, miss_squares))
    doubt = 1 / (1 + np.maximum(clusters - 1, 0) ** 2)
    effect = (1 - doubt) * observed * (1 + quotient(FEW_CLUSTERS, clusters)) + doubt * ceiling
    return rate._replace(design_effect=np.maximum(np.minimum(effect, ceiling), 1))
