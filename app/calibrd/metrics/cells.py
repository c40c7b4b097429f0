"""Forecasts pooled by probability. Exact rows give a cell per distinct value, and roll-ups a cell per fine bin.

One `Cells` holds one or more *subsets* of rows end to end, such as a report's groups or a series' steps, so that each
figure is written once and computed for thousands of subsets at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from calibrd.data.sample import Bools, Floats, Ints, WeightType, code_type
from calibrd.metrics.clustering import Clustering
from calibrd.numerics.links import sigmoid
from calibrd.numerics.pooling import Pooled, pool, run_ends, run_starts

FEW_CELLS = 4096
BLOCK_CELLS = 8192

# Cells this narrow move a smooth figure by about a millionth.
_FINE_EDGES = np.sort(np.append(np.arange(1, 4096) / 4096, sigmoid(np.arange(-35, 35, 1 / 128))))


@dataclass(frozen=True)
class Cells:
    """The m cells of k subsets, none of them empty. Within a subset they are in increasing order of probability."""

    probabilities: Floats  # (m,), the weighted mean within the cell
    weights: Floats  # (m,)
    positives: Floats  # (m,), the part of the weight whose event happened
    # Only with unequal sampling weights, as otherwise weights are counts. (4, m): the rows without the event and with
    # it, then their squared weights in the same order.
    sampling: Floats | None = None
    firsts: Ints = field(default_factory=lambda: np.zeros(1, np.intp))  # (k,), each subset's first cell
    clustering: Clustering | None = None

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def pooled(self) -> Pooled:
        return Pooled(self.probabilities, self.weights, self.positives)

    @property
    def rows(self) -> Floats:
        return self.weights if self.sampling is None else self.sampling[0] + self.sampling[1]

    @property
    def negatives(self) -> Floats:
        return np.maximum(self.weights - self.positives, 0)

    @cached_property
    def sizes(self) -> Ints:
        """How many cells each subset has: (k,)."""
        return run_ends(self.firsts, len(self)) - self.firsts

    @cached_property
    def subsets(self) -> Ints:
        """The subset that each cell is in: (m,)."""
        return np.arange(len(self.firsts)).repeat(self.sizes)

    def total(self, values: Floats) -> Floats:
        """Each subset's sum: from (..., m) to (..., k)."""
        return np.add.reduceat(values, self.firsts, axis=-1)

    def each(self, values: Floats) -> Floats:
        """Each subset's value for each of its cells: from (k,) to what broadcasts with (m,)."""
        return values if len(values) == 1 else np.repeat(values, self.sizes)

    def sampling_or_counts(self) -> Floats:
        """A count is that many rows of weight 1."""
        return np.array([self.negatives, self.positives] * 2) if self.sampling is None else self.sampling

    def effective_rows(self) -> float:
        """Kish's count: how many equally weighted rows would give a mean as precise."""
        total = float(self.weights.sum())
        return total if self.sampling is None else total**2 / float(self.sampling[2:].sum())

    def cluster_effects(self, starts: Ints) -> Floats:
        """The clusters' design effect in each run of cells that begins at one of `starts`."""
        if self.clustering is None:
            return np.ones(len(starts))
        return self.clustering.design_effects(self._run_of_cell(starts), len(starts))

    def merge(self, starts: Ints) -> "Cells":
        """Pools each run of cells that begins at one of `starts`, which increase and include `firsts`."""
        weights = np.add.reduceat(self.weights, starts)
        means: Floats = np.add.reduceat(self.weights * self.probabilities, starts) / weights
        # Rounding must not carry a mean out of its run, and so out of order or across a bin's edge.
        means = means.clip(self.probabilities[starts], self.probabilities[run_ends(starts, len(self)) - 1])
        sampling = None if self.sampling is None else np.add.reduceat(self.sampling, starts, axis=1)
        clustering = self.clustering
        if clustering is not None:
            clustering = clustering._replace(cells=self._run_of_cell(starts)[clustering.cells])
        positives, firsts = np.add.reduceat(self.positives, starts), starts.searchsorted(self.firsts)
        return Cells(means, weights, positives, sampling, firsts, clustering)

    def merge_equal(self, keys: Ints | Floats) -> "Cells":
        """Pools neighbours in a subset whose `keys` (m,) are equal."""
        is_start = np.append(True, keys[1:] != keys[:-1])
        is_start[self.firsts] = True
        return self if is_start.all() else self.merge(np.flatnonzero(is_start))

    def coarse(self) -> "Cells":
        """Some thousands of cells that stand in for one large subset wherever a figure is smooth in the probability."""
        if len(self) <= 2 * FEW_CELLS or len(self.firsts) > 1:
            return self
        is_start = np.zeros(len(self) + 1, dtype=np.bool_)
        is_start[np.searchsorted(self.probabilities, _FINE_EDGES)] = True
        is_start[:: 2 * len(self) // FEW_CELLS] = True  # for probabilities that huddle between two edges
        return self.merge(np.flatnonzero(is_start[:-1]))

    def blocks(self) -> Iterator[tuple[slice, "Cells"]]:
        """Runs of whole subsets that fit the processor's cache, each after its slice of the k subsets.

        Clusters are judged over all subsets, so those are not parted.
        """
        if len(self) <= BLOCK_CELLS or self.clustering is not None:
            yield slice(None), self
            return
        starts = run_starts(self.firsts // BLOCK_CELLS)
        for start, end in zip(starts.tolist(), run_ends(starts, len(self.firsts)).tolist(), strict=True):
            firsts = self.firsts[start:end]
            own = slice(firsts[0], firsts[-1] + self.sizes[end - 1])
            sampling = None if self.sampling is None else self.sampling[:, own]
            block = Cells(self.probabilities[own], self.weights[own], self.positives[own], sampling, firsts - firsts[0])
            yield slice(start, end), block

    def _run_of_cell(self, starts: Ints) -> Ints:
        return np.arange(len(starts)).repeat(run_ends(starts, len(self)) - starts)


def cells_of(
    probabilities: Floats,
    outcomes: Bools,
    weights: Floats | None = None,
    weight_type: WeightType = "count",
    *,
    clusters: Ints | None = None,
    subsets: Ints | None = None,
) -> Cells:
    """A cell for each distinct probability in each subset that has a row.

    Parameters
    ----------
    probabilities, outcomes, weights, clusters : (n,), in any order
    subsets : (n,), the number of each row's subset; all rows are one subset by default
    """
    are_counts = weights is None or weight_type == "count"
    if are_counts and clusters is None and subsets is None:
        return Cells(*pool(probabilities, outcomes, weights))
    order, firsts = np.argsort(probabilities), np.zeros(1, np.intp)
    if subsets is not None:
        sizes = np.bincount(subsets)
        order = order[np.argsort(subsets.astype(code_type(len(sizes)))[order], kind="stable")]  # a radix sort
        firsts = (sizes.cumsum() - sizes)[sizes > 0]
    probabilities, outcomes = probabilities[order], outcomes[order]
    weights = np.ones(len(order)) if weights is None else weights[order]
    sampling, squares = None, weights
    if not are_counts:
        sampling, squares = np.empty((4, len(order))), weights * weights
        sampling[0], sampling[1] = ~outcomes, outcomes
        np.multiply(sampling[:2], squares, out=sampling[2:])
    clustering = None
    if clusters is not None:
        clustering = Clustering.of(np.arange(len(order)), clusters[order], probabilities, outcomes, weights, squares)
    return Cells(probabilities, weights, weights * outcomes, sampling, firsts, clustering).merge_equal(probabilities)
