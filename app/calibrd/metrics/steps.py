"""The binned figures of many samples at once, as a series has too many steps to take one at a time."""

from collections.abc import Sequence

import numpy as np

from calibrd.metrics.binned import DEFAULT_BINNING, observed_expected, pool_into_bins
from calibrd.metrics.cells import Cells
from calibrd.metrics.design_effect import class_weight_ratio
from calibrd.metrics.figures import Figures


def figures_by_step(steps: Sequence[Cells]) -> list[Figures]:
    """`rows`, `ece`, `ece_noise_floor` and `observed_expected`, each step on its own default quantile bins."""
    if not steps:
        return []
    sampling = None
    if any(step.sampling is not None for step in steps):
        sampling = np.concatenate([step.sampling_or_counts() for step in steps], axis=1)
    probabilities, weights, positives = np.concatenate([step.pooled for step in steps], axis=1)
    cells = Cells(probabilities, weights, positives, sampling)
    lengths = [len(step.weights) for step in steps]
    firsts = np.cumsum([0, *lengths[:-1]])
    shares = weights / np.repeat(np.add.reduceat(weights, firsts), lengths)
    # Each step's shares add up to 1, so their running sum numbers the steps and the bins within them alike.
    bin_numbers = ((shares.cumsum() - shares + 1e-10) * DEFAULT_BINNING.bins).astype(np.int64)
    starts = np.union1d(np.flatnonzero(np.diff(bin_numbers)) + 1, firsts)
    bins, deviations, _ = pool_into_bins(cells, starts, class_weight_ratio(cells))
    expected = bins.weights * bins.probabilities
    columns = [bins.rows, bins.weights, np.abs(bins.positives - expected), deviations, bins.positives, expected]
    return [
        {
            "rows": round(rows),
            "ece": gap / total,
            "ece_noise_floor": deviation / total,
            "observed_expected": observed_expected(*events),
        }
        for rows, total, gap, deviation, *events in np.add.reduceat(columns, starts.searchsorted(firsts), 1).T.tolist()
    ]
