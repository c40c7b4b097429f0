"""From a tally to the cells and totals that figures are computed from."""

from typing import NamedTuple

import numpy as np

from calibrd.data.sample import Floats, Ints
from calibrd.decisions.rates import Weights
from calibrd.metrics.cells import Cells
from calibrd.metrics.figures import Evidence
from calibrd.server.store.rollups.tally import (
    CELL_SHIFT,
    SCALE_BITS,
    VIEW_SHIFT,
    LabelState,
    Tally,
    Total,
    View,
    distinct,
)
from calibrd.server.store.rollups.tallying import FINE

_CELL_BITS = VIEW_SHIFT - CELL_SHIFT
_NEGLIGIBLE_SCALE = -41  # about 1e-100, below which a report on the rows themselves drops them too


class LabelCounts(NamedTuple):
    """Numbers of predictions, by what is known of their labels."""

    labelled: int
    unlabelled: int
    excluded: int  # by a null label, or a weight of 0

    def coverage(self, silence_is_negative: bool = False) -> float | None:
        total = self.labelled + self.unlabelled
        return None if total == 0 else 1.0 if silence_is_negative else self.labelled / total


class Sums(NamedTuple):
    """Each has an entry for each subset, or for each pool of rows."""

    rows: Floats
    weights: Floats
    squares: Floats
    moments: Floats

    @property
    def means(self) -> Floats:
        """Of x; NaN where there is no weight."""
        means: Floats = self.moments / np.where(self.weights > 0, self.weights, np.nan)
        return means

    def as_weights(self) -> Weights:
        return Weights(self.weights, self.squares)


class Pools(NamedTuple):
    """One view's labelled rows, in the k subsets that have any."""

    subsets: Ints  # (k,), their numbers in order
    cells: Cells
    totals: dict[Total, Sums]

    @property
    def evidence(self) -> Evidence:
        return Evidence(self.cells, *(self.totals[loss].means.clip(0) for loss in (Total.BRIER, Total.LOG_LOSS)))


def count_labels(tally: Tally, view: View, slot_count: int) -> list[LabelCounts]:
    """For each slot, from a view whose cells are ranges of probabilities."""
    entries = tally.take((tally.views == view) & tally.are_ranges)
    kinds = np.maximum(entries.states - LabelState.UNKNOWN_CLASS, 0)
    counts = np.bincount(entries.slots * 3 + kinds, entries.sums[0], slot_count * 3).astype(np.int64)
    return [LabelCounts(*row) for row in counts.reshape(-1, 3).tolist()]


def labelled(tally: Tally, silence_is_negative: bool) -> Tally:
    """The entries of the rows that figures rest on."""
    counted = tally.states <= (LabelState.UNLABELLED if silence_is_negative else LabelState.UNKNOWN_CLASS)
    return tally if counted.all() else tally.take(counted)


def pools_of(tally: Tally, by_slot: bool = False) -> Pools | None:
    """Takes the `labelled` entries of one view, or of every group. None if there are none.

    A subset is a view, or with `by_slot` a slot of a view. Its number is that part of the key, from the view up.
    """
    # A row of an unknown class has no Brier score or log-loss.
    is_loss = ~tally.are_ranges & (tally.cells != Total.CONFIDENCE_BRIER)
    undefined = (tally.states == LabelState.UNKNOWN_CLASS) & is_loss
    tally = _on_one_scale(tally.take(~undefined) if undefined.any() else tally)
    keys, places = distinct(tally.keys >> CELL_SHIFT if by_slot else tally.views << _CELL_BITS | tally.cells)
    if not len(keys):
        return None
    places = places * 2 + (tally.states == LabelState.EVENT)
    columns = [np.bincount(places, column, 2 * len(keys)) for column in tally.sums]
    by_outcome = np.array(columns, np.float64).reshape(4, -1, 2)
    sums, cell_numbers = by_outcome[..., 0] + by_outcome[..., 1], keys & (1 << _CELL_BITS) - 1
    subsets, of_key = distinct(keys >> _CELL_BITS)
    totals = np.zeros((4, len(Total), len(subsets)))
    is_total = cell_numbers >= Total.BRIER
    totals[:, cell_numbers[is_total] - Total.BRIER, of_key[is_total]] = sums[:, is_total]
    cells = _cells(by_outcome[:, ~is_total], sums[:, ~is_total], of_key[~is_total])
    return Pools(subsets, cells, {total: Sums(*totals[:, total - Total.BRIER]) for total in Total})


def sums_by_cell(tally: Tally) -> tuple[Ints, Ints, Sums]:
    """Takes one view's entries, in any state. Gives the slot, the cell and the sums of each pool that has weight."""
    tally = _on_one_scale(tally.take(tally.are_ranges & (tally.sums[1] > 0)))
    keys, places = distinct(tally.slots << _CELL_BITS | tally.cells)
    sums = Sums(*(np.bincount(places, column, len(keys)).astype(np.float64) for column in tally.sums))
    return keys >> _CELL_BITS, keys & (1 << _CELL_BITS) - 1, sums


def means_by_slot(tally: Tally, slot_count: int) -> Floats:
    """The weighted mean of x over one view's rows, labelled or not; NaN where a slot has none."""
    slots, _, sums = sums_by_cell(tally)
    return Sums(*(np.bincount(slots, column, slot_count).astype(np.float64) for column in sums)).means


def _cells(by_outcome: Floats, sums: Floats, subsets: Ints) -> Cells:
    """From the sums of m cells, (4, m), and the same for each outcome, (4, m, 2)."""
    probabilities, firsts = _mean_probabilities(sums), np.flatnonzero(np.diff(subsets, prepend=-1))
    if len(firsts) == 1:  # rounding may have swapped two means that lie at the edge between their cells
        probabilities = np.maximum.accumulate(probabilities)
    rows, weights, squares = sums[:3].sum(axis=1)
    if rows * squares <= weights**2 * (1 + 1e-9):  # only equal weights reach the Cauchy–Schwarz bound
        return Cells(probabilities, sums[0], by_outcome[0, :, 1], None, firsts)
    sampling = np.concatenate([by_outcome[0].T, by_outcome[2].T])
    return Cells(probabilities, sums[1], by_outcome[1, :, 1], sampling, firsts)


def _on_one_scale(tally: Tally) -> Tally:
    """The weights that remain are relative to the heaviest."""
    scales: Ints = tally.scales
    if not scales.any():
        return tally
    scales -= scales.max(where=tally.sums[1] > 0, initial=-128)
    factors = np.ldexp(1.0, SCALE_BITS * np.minimum(scales, 0))
    moment_factors = np.where(tally.cells >= Total.WEIGHTED_GAIN, factors**2, factors)
    sums = tally.sums * np.array([np.ones(len(factors)), factors, factors**2, moment_factors])
    return Tally(tally.keys, sums).take(scales >= _NEGLIGIBLE_SCALE)


def _mean_probabilities(sums: Floats) -> Floats:
    """Rounding in a long sum must not move rows that sit on a bin's edge, such as 0.3, to the bin below."""
    means = np.clip(sums[3] / sums[1], 0, 1)
    edges = np.round(means * FINE[1]) / FINE[1]
    snapped: Floats = np.where((np.abs(means - edges) < 1e-9 * edges) & (edges < 1), edges, means)
    return snapped
