"""From a tally to the cells and totals that figures are computed from."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from calibrd.data.sample import Floats, Ints
from calibrd.metrics.binned import Binning
from calibrd.metrics.cells import Cells
from calibrd.metrics.figures import Figures, TopLabel, figures_of, group_figures
from calibrd.metrics.forecasts import Losses
from calibrd.metrics.report import comparison, standard_error
from calibrd.server.store.rollups.tally import (
    CELL_SHIFT,
    SCALE_BITS,
    SLOT_SHIFT,
    VIEW_SHIFT,
    State,
    Tally,
    Total,
    View,
    distinct,
)
from calibrd.server.store.rollups.tallying import FINE

_NEGLIGIBLE_SCALE = -41  # about 1e-100, below which a report on the rows themselves drops them too


class LabelCounts(NamedTuple):
    labelled: int
    unlabelled: int
    excluded: int  # by a null label, or a weight of 0

    def coverage(self, silence_is_negative: bool = False) -> float | None:
        total = self.labelled + self.unlabelled
        return None if total == 0 else 1.0 if silence_is_negative else self.labelled / total


class Sums(NamedTuple):
    rows: float
    weight: float
    squared_weight: float
    moment: float


@dataclass(frozen=True, slots=True)
class Evidence:
    """One view of one slot's labelled rows."""

    cells: Cells
    totals: Mapping[int, Sums]

    def mean(self, total: Total) -> float | None:
        sums = self.totals.get(total)
        return None if sums is None else max(sums.moment / sums.weight, 0.0)

    @property
    def losses(self) -> Losses:
        return Losses(self.mean(Total.BRIER), self.mean(Total.LOG_LOSS))

    def figures(self, binning: Binning) -> Figures:
        top_label, confidence_brier = None, self.mean(Total.CONFIDENCE_BRIER)
        if confidence_brier is not None:
            known_rows = self.totals[Total.BRIER].rows if Total.BRIER in self.totals else 0
            top_label = TopLabel(confidence_brier, self.totals[Total.CONFIDENCE_BRIER].rows - known_rows, None)
        return figures_of(self.cells, self.losses, binning, top_label)


def count_labels(tally: Tally, view: View, slot_count: int) -> list[LabelCounts]:
    entries = tally.take((tally.views == view) & (tally.cells < Total.BRIER))
    kinds = np.maximum(entries.states - State.UNKNOWN_CLASS, 0)
    counts = np.bincount(entries.slots * 3 + kinds, entries.sums[0], slot_count * 3).astype(np.int64)
    return [LabelCounts(*row) for row in counts.reshape(-1, 3).tolist()]


def evidence_of(tally: Tally, silence_is_negative: bool) -> dict[tuple[int, int], Evidence]:
    """By slot and view, for those that have a labelled row."""
    states, cell_numbers = tally.states, tally.cells
    counted = states <= (State.UNLABELLED if silence_is_negative else State.UNKNOWN_CLASS)
    counted &= (states != State.UNKNOWN_CLASS) | (cell_numbers < Total.BRIER) | (cell_numbers == Total.CONFIDENCE_BRIER)
    tally = _on_one_scale(tally if counted.all() else tally.take(counted))
    keys, places = distinct(tally.keys >> CELL_SHIFT)
    if not len(keys):
        return {}
    places = places * 2 + (tally.states == State.EVENT)
    columns = [np.bincount(places, column, 2 * len(keys)) for column in tally.sums]
    by_outcome = np.array(columns, np.float64).reshape(4, -1, 2)
    sums = by_outcome[..., 0] + by_outcome[..., 1]
    sampling = np.concatenate([by_outcome[0].T, by_outcome[2].T])
    cells = Cells(_mean_probabilities(sums), sums[1], by_outcome[1, :, 1], sampling)
    owners, cell_numbers = np.divmod(keys, 1 << (VIEW_SHIFT - CELL_SHIFT))
    starts = np.flatnonzero(np.concatenate([[True], owners[1:] != owners[:-1]]))
    rows, weights, squares = np.add.reduceat(sums[:3] * (cell_numbers < Total.BRIER), starts, axis=1)
    equally_weighted = (rows * squares <= weights**2 * (1 + 1e-9)).tolist()
    first_totals = (starts + np.add.reduceat(cell_numbers < Total.BRIER, starts, dtype=np.intp)).tolist()
    evidence = {}
    for index, (start, end) in enumerate(pairwise([*starts.tolist(), len(keys)])):
        middle = first_totals[index]
        totals = zip(cell_numbers[middle:end].tolist(), map(Sums._make, sums[:, middle:end].T.tolist()), strict=True)
        slot, view = divmod(int(owners[start]), 1 << (SLOT_SHIFT - VIEW_SHIFT))
        evidence[slot, view] = Evidence(
            _cut(cells, sampling, slice(start, middle), equally_weighted[index]), dict(totals)
        )
    return evidence


def report_of(views: Mapping[int, Evidence], binning: Binning, group_names: Mapping[int, str]) -> Figures:
    """As `metrics.report.evaluate` with `with_raw`, from one slot's evidence by view."""
    served, raw = views[View.SERVED], views.get(View.RAW)
    report = served.figures(binning)
    groups = [
        (group_names[view - View.FIRST_GROUP], evidence.cells, evidence.losses)
        for view, evidence in views.items()
        if view >= View.FIRST_GROUP
    ]
    if groups:
        report |= group_figures(groups, served.cells, binning)
    return report | (comparison(None) if raw is None else comparison(raw.figures(binning), *_gain(served, raw)))


def band_sums(tally: Tally, band_count: int) -> Floats:
    """Rows, Σw and Σw² of each score band over the whole tally, labelled or not: (3, band_count)."""
    bands = _on_one_scale(tally.take(tally.views == View.SCORE_BANDS))
    return np.array([np.bincount(bands.cells, column, band_count) for column in bands.sums[:3]], np.float64)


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


def _cut(cells: Cells, sampling: Floats, run: slice, equally_weighted: bool) -> Cells:
    probabilities = np.maximum.accumulate(cells.probabilities[run])
    if equally_weighted:
        return Cells(probabilities, sampling[0, run] + sampling[1, run], sampling[1, run])
    return Cells(probabilities, cells.weights[run], cells.positives[run], sampling[:, run])


def _gain(served: Evidence, raw: Evidence) -> tuple[float | None, float | None]:
    before, after = raw.mean(Total.BRIER), served.mean(Total.BRIER)
    if before is None or after is None:
        return None, None
    gain, first, second = before - after, served.totals[Total.WEIGHTED_GAIN], served.totals[Total.WEIGHTED_SQUARED_GAIN]
    scatter = second.moment - 2 * gain * first.moment + gain**2 * first.squared_weight
    return gain, standard_error(scatter, first.weight, first.weight**2 / first.squared_weight)
