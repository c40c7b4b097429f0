"""The reliability diagram and the calibration errors that are read from it."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaln

from calibrd.data.sample import Floats, Ints
from calibrd.metrics.cells import Cells, clipped
from calibrd.metrics.design_effect import as_sampled, design_effect, variance_terms
from calibrd.numerics.bins import Strategy, bin_edges, filled_bins

Z_95 = 1.959963984540054


class Binning(NamedTuple):
    strategy: Strategy = "quantile"
    bins: int = 10

    def edges(self, cells: Cells) -> Floats:
        counts = cells.weights
        if cells.sampling is not None:  # the rules choose the number of bins by the number of rows
            counts = counts * (cells.rows.sum() / counts.sum())
        return bin_edges(cells.probabilities, counts, self.strategy, self.bins)


DEFAULT_BINNING = Binning()


class Diagram(NamedTuple):
    """The bins that hold any row."""

    lower: Floats
    upper: Floats
    bins: Cells
    deviations: Floats  # of the weight of events from its expectation, on average, if the probabilities are right
    effects: Floats  # how much weight is worth one row, if they are right

    @property
    def gaps(self) -> Floats:
        return self.bins.positives / self.bins.weights - self.bins.probabilities

    def ece(self) -> float:
        return float(np.abs(self.gaps) @ self.bins.weights / self.bins.weights.sum())

    def mce(self) -> float:
        return float(np.abs(self.gaps).max())

    def debiased_ece(self) -> float:
        """The root mean squared gap, less what sampling noise adds to it (Kumar, Liang and Ma 2019)."""
        rates, rows = self.bins.positives / self.bins.weights, self._effective_rows()
        squares = np.where(rows >= 2, self.gaps**2 - rates * (1 - rates) / np.maximum(rows - 1, 1), 0)
        return math.sqrt(max(squares @ self.bins.weights / self.bins.weights.sum(), 0))

    def noise_floor(self) -> float:
        """The ECE to expect if the probabilities are right."""
        return float(self.deviations.sum() / self.bins.weights.sum())

    def table(self) -> list[dict[str, Any]]:
        """A row per bin, with Wilson's 95% interval for its observed rate."""
        rates, rows = np.minimum(self.bins.positives / self.bins.weights, 1), self._effective_rows()
        centre = (rates * rows + Z_95**2 / 2) / (rows + Z_95**2)
        reach = Z_95 * np.sqrt(rows * rates * (1 - rates) + Z_95**2 / 4) / (rows + Z_95**2)
        columns = {
            "lower": self.lower.tolist(),
            "upper": self.upper.tolist(),
            "count": [whole(count) for count in self.bins.rows.tolist()],
            "share": (self.bins.weights / self.bins.weights.sum()).tolist(),
            "mean_predicted": self.bins.probabilities.tolist(),
            "observed_rate": rates.tolist(),
            "observed_low": np.clip(centre - reach, 0, rates).tolist(),
            "observed_high": np.clip(centre + reach, rates, 1).tolist(),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _effective_rows(self) -> Floats:
        """How many unweighted rows would pin down each observed rate as well."""
        bins = self.bins
        if bins.sampling is None:
            return bins.weights / self.effects
        observed = bins._replace(probabilities=bins.positives / bins.weights)
        terms = variance_terms(observed, bins.sampling)
        mixed = (bins.sampling[:2] > 0).all(axis=0) & (terms[2:] > 0).all(axis=0)
        effects: Floats = np.divide(terms[2], terms[3], out=self.effects.copy(), where=mixed)
        return bins.weights / effects


def diagram_of(cells: Cells, binning: Binning, weight_ratio: Floats | None) -> Diagram:
    edges = binning.edges(cells)
    filled, starts = filled_bins(cells.probabilities, edges)
    return Diagram(edges[filled], edges[filled + 1], *pool_into_bins(cells, starts, weight_ratio))


def pool_into_bins(cells: Cells, starts: Ints, weight_ratio: Floats | None) -> tuple[Cells, Floats, Floats]:
    """A diagram's `bins`, `deviations` and `effects`, for the runs of cells that begin at `starts`."""
    bins = cells.merge(starts)
    variances = np.add.reduceat(_variances(cells), starts)
    if weight_ratio is None:
        deviations = _mean_deviation(bins.weights, bins.probabilities, variances)
        return bins, deviations, np.ones(len(starts))
    sampled, factors = as_sampled(cells, weight_ratio)
    assert sampled.sampling is not None
    terms = variance_terms(sampled, sampled.sampling)
    summed = np.add.reduceat(terms, starts, axis=1)
    effects, restored = design_effect(summed), np.add.reduceat(terms[1] * factors**2, starts)
    merged = sampled.merge(starts)
    deviations = _mean_deviation(merged.weights / effects, merged.probabilities, summed[1] / effects)
    deviations *= effects * np.sqrt(restored / summed[1]) * (variances > 0)
    nominal = np.add.reduceat(_variances(cells._replace(probabilities=clipped(cells.probabilities))), starts)
    return bins, deviations, effects * restored / nominal


def _variances(cells: Cells) -> Floats:
    variances = 1 - cells.probabilities
    variances *= cells.probabilities
    variances *= cells.weights
    return variances


def observed_expected(observed: float, expected: float) -> float | None:
    return observed / expected if expected > 1e-300 * max(observed, 1) else None


def whole(count: float) -> int | float:
    """Only count weights can make a number of rows fractional."""
    return round(count) if math.isclose(count, round(count), rel_tol=1e-12) else count


def _mean_deviation(rows: Floats, chances: Floats, variances: Floats) -> Floats:
    """E|events − expected| in each bin, by de Moivre's formula for the binomial with the same mean and variance."""
    chances = np.minimum(chances, 1 - chances)  # count the rarer outcome
    expected = np.maximum(rows * chances, 1e-200)
    chance = np.clip(1 - variances / expected, np.maximum(chances, 1e-200), 1 - 1e-12)
    trials = expected / chance
    above = np.floor(expected) + 1
    rest = np.maximum(trials - above + 1, 1e-200)
    # Where many events are expected the logarithms below are huge and cancel, and the normal limit is exact enough.
    log_mass = np.minimum(above * np.log(chance) + rest * np.log1p(-chance) - betaln(above, rest), 50)
    deviations: Floats = np.where(variances > 1e4, np.sqrt(2 / np.pi * variances), 2 * np.exp(log_mass))
    return deviations.clip(max=np.minimum(np.sqrt(variances), 2 * variances))
