"""The reliability diagram and the calibration errors that are read from it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy

from calibrd.data.sample import Floats, Ints, Strategy
from calibrd.metrics.cells import Cells
from calibrd.metrics.design_effect import as_sampled, design_effect, variance_terms
from calibrd.metrics.forecasts import clip_probabilities
from calibrd.numerics.bins import bin_edges, filled_bins
from calibrd.numerics.pooling import distinct, quantile_starts

Z_95 = 1.959963984540054

_TINY = 1e-200
_NORMAL_VARIANCE = 1e4  # above it, de Moivre's logarithms are huge and cancel, and the normal limit is exact enough


class Binning(NamedTuple):
    """How probabilities are cut into bins."""

    strategy: Strategy = "quantile"
    bins: int = 10

    def starts(self, cells: Cells) -> Ints:
        """The first cell of each bin that holds any, for every subset."""
        if self.strategy == "quantile":
            return self._quantile_starts(cells)
        runs = map(slice, cells.firsts.tolist(), (cells.firsts + cells.sizes).tolist())
        return np.concatenate(
            [run.start + filled_bins(cells.probabilities[run], self.edges(cells, run))[1] for run in runs]
        )

    def edges(self, cells: Cells, subset: slice = slice(None)) -> Floats:
        """All edges of one subset's bins, the outer two included."""
        counts = cells.weights[subset]
        if cells.sampling is not None:  # the rules choose the number of bins by the number of rows
            counts = counts * (cells.sampling[:2, subset].sum() / counts.sum())
        return bin_edges(cells.probabilities[subset], counts, self.strategy, self.bins)

    def _quantile_starts(self, cells: Cells) -> Ints:
        # Scaling by powers of two is exact, and keeps a light subset from being lost in the running sum.
        totals, exponents = np.frexp(cells.total(cells.weights))
        running = cells.weights * cells.each(np.ldexp(1.0, -exponents))
        running.cumsum(out=running)
        targets = (totals.cumsum() - totals)[:, None] + totals[:, None] * (np.arange(1, self.bins) / self.bins)
        return distinct(quantile_starts(running, targets.ravel() / running[-1]), cells.firsts)


DEFAULT_BINNING = Binning()


def expected_calibration_error(bins: Cells) -> Floats:
    """Each subset's weighted mean gap between a bin's observed and predicted rates (Naeini et al. 2015): (k,)."""
    return bins.total(np.abs(bins.positives - bins.weights * bins.probabilities)) / bins.total(bins.weights)


def wilson_interval(rates: Floats, rows: Floats) -> tuple[Floats, Floats]:
    """The 95% interval (Wilson 1927) for rates observed on so many independent rows."""
    centre = (rates * rows + Z_95**2 / 2) / (rows + Z_95**2)
    reach = Z_95 * np.sqrt(rows * rates * (1 - rates) + Z_95**2 / 4) / (rows + Z_95**2)
    return (centre - reach).clip(0, rates), (centre + reach).clip(rates, 1)


@dataclass(frozen=True)
class Diagram:
    """The b bins that hold any row, for every subset, and what chance alone would do in them."""

    bins: Cells
    deviations: Floats  # (b,), of the weight of events from its expectation, on average, if the probabilities are right
    weight_effects: Floats  # (b,), how much weight is worth one row, if they are right
    cluster_effects: Floats  # (b,), how many such rows are worth one independent row

    @classmethod
    def of(cls, cells: Cells, starts: Ints, weight_ratio: Floats | None, bins: Cells | None = None) -> "Diagram":
        """A bin for each run of cells that begins at one of `starts`.

        `weight_ratio` is `class_weight_ratio`'s, and `bins` are the merged runs, if the caller has them already.
        """
        bins, cluster_effects = bins or cells.merge(starts), cells.cluster_effects(starts)
        variances = np.add.reduceat(_variances(cells.probabilities, cells.weights), starts)
        if weight_ratio is None:
            deviations = _mean_deviation(bins.weights, bins.probabilities, variances, cluster_effects)
            return cls(bins, deviations, np.ones(len(starts)), cluster_effects)
        sampled, factors = as_sampled(cells, weight_ratio)
        terms = variance_terms(sampled)
        summed = np.add.reduceat(terms, starts, axis=1)
        effects, restored = design_effect(summed), np.add.reduceat(terms[1] * factors**2, starts)
        merged = sampled.merge(starts)
        deviations = _mean_deviation(merged.weights, merged.probabilities, summed[1], effects * cluster_effects)
        deviations *= np.sqrt(restored / summed[1]) * (variances > 0)
        nominal = np.add.reduceat(_variances(clip_probabilities(cells.probabilities), cells.weights), starts)
        return cls(bins, deviations, effects * restored / nominal, cluster_effects)

    @property
    def rates(self) -> Floats:
        return np.minimum(self.bins.positives / self.bins.weights, 1)

    def noise_floor(self) -> Floats:
        """The ECE to expect if the probabilities are right: (k,)."""
        return self.bins.total(self.deviations) / self.bins.total(self.bins.weights)

    def largest_gap(self) -> Floats:
        """The maximum calibration error: (k,)."""
        return np.maximum.reduceat(np.abs(self.rates - self.bins.probabilities), self.bins.firsts)

    def debiased_ece(self) -> Floats:
        """The root mean squared gap, less what sampling noise adds to it (Kumar, Liang and Ma 2019): (k,)."""
        bins, rates, rows = self.bins, self.rates, self._effective_rows()
        squares = np.where(
            rows >= 2, (rates - bins.probabilities) ** 2 - rates * (1 - rates) / np.maximum(rows - 1, 1), 0
        )
        errors: Floats = np.sqrt(np.maximum(bins.total(squares * bins.weights) / bins.total(bins.weights), 0))
        return errors

    def intervals(self) -> tuple[Floats, Floats]:
        """The ends of a 95% interval for each bin's observed rate."""
        return wilson_interval(self.rates, self._effective_rows())

    def _effective_rows(self) -> Floats:
        """How many unweighted, independent rows would pin down each observed rate as well."""
        bins, effects = self.bins, self.weight_effects
        if bins.sampling is not None:
            terms = variance_terms(replace(bins, probabilities=self.rates))
            mixed = (bins.sampling[:2] > 0).all(axis=0) & (terms[2:] > 0).all(axis=0)
            effects = np.divide(terms[2], terms[3], out=effects.copy(), where=mixed)
        return bins.weights / (effects * self.cluster_effects)


def _variances(probabilities: Floats, weights: Floats) -> Floats:
    variances = 1 - probabilities
    variances *= probabilities
    variances *= weights
    return variances


def _mean_deviation(weights: Floats, chances: Floats, variances: Floats, effects: Floats) -> Floats:
    """E|events − expected| in each bin, by de Moivre's formula for the binomial with the same mean and variance.

    All have shape (b,). A weight of `effects` counts as one trial.
    """
    chances, variances = np.minimum(chances, 1 - chances), variances / effects  # count the rarer outcome
    expected = np.maximum(weights / effects * chances, _TINY)
    chance = (1 - variances / expected).clip(np.maximum(chances, _TINY), 1 - 1e-12)
    above = np.floor(expected) + 1
    rest = np.maximum(expected / chance - above + 1, _TINY)
    log_mass = np.minimum(above * np.log(chance) + rest * np.log1p(-chance) - scipy.special.betaln(above, rest), 50)
    deviations = np.where(variances > _NORMAL_VARIANCE, np.sqrt(2 / np.pi * variances), 2 * np.exp(log_mass))
    bounded: Floats = effects * np.minimum(deviations, np.minimum(np.sqrt(variances), 2 * variances))
    return bounded
