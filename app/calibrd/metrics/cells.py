"""Forecasts pooled by probability. Exact rows give a cell per distinct value, and roll-ups a cell per fine bin."""

from typing import NamedTuple, Self

import numpy as np

from calibrd.data.sample import Bools, Floats, Ints, WeightType
from calibrd.metrics.forecasts import LOG_LOSS_CLIP
from calibrd.numerics.links import logit, sigmoid
from calibrd.numerics.pooling import Pooled, pool

FEW_CELLS = 4096

# Cells this narrow move a smooth figure by about a millionth.
_FINE_EDGES = np.union1d(np.arange(1, 4096) / 4096, sigmoid(np.arange(-35, 35, 1 / 128)))


class Cells(NamedTuple):
    """Each array has a last axis of m cells in increasing order of probability."""

    probabilities: Floats  # the weighted mean within the cell
    weights: Floats
    positives: Floats  # the part of the weight whose event happened
    # Only with unequal sampling weights, as otherwise weights are counts. (4, ..., m): the rows without the event and
    # with it, then their squared weights in the same order.
    sampling: Floats | None = None

    @property
    def pooled(self) -> Pooled:
        return Pooled(self.probabilities, self.weights, self.positives)

    @property
    def rows(self) -> Floats:
        return self.weights if self.sampling is None else self.sampling[0] + self.sampling[1]

    @property
    def negatives(self) -> Floats:
        return np.maximum(self.weights - self.positives, 0)

    def sampling_or_counts(self) -> Floats:
        """A count is that many rows of weight 1."""
        return np.array([self.negatives, self.positives] * 2) if self.sampling is None else self.sampling

    def effective_rows(self) -> float:
        """Kish's count: how many equally weighted rows would give a mean as precise."""
        total = float(self.weights.sum())
        return total if self.sampling is None else total**2 / float(self.sampling[2:].sum())

    def merge(self, starts: Ints) -> Self:
        """Pools each run of cells that begins at one of `starts` (increasing, from 0)."""
        weights = np.add.reduceat(self.weights, starts)
        means = np.add.reduceat(self.weights * self.probabilities, starts) / weights
        # Rounding must not carry a mean out of its run, and so out of order or across a bin's edge.
        means = np.clip(means, self.probabilities[starts], self.probabilities[np.append(starts[1:], 0) - 1])
        sampling = None if self.sampling is None else np.add.reduceat(self.sampling, starts, axis=1)
        return type(self)(means, weights, np.add.reduceat(self.positives, starts), sampling)

    def coarse(self) -> Self:
        """Some thousands of cells that stand in for these wherever a figure is smooth in the probability."""
        size = len(self.weights)
        if size <= 2 * FEW_CELLS:
            return self
        is_start = np.zeros(size + 1, dtype=np.bool_)
        is_start[np.searchsorted(self.probabilities, _FINE_EDGES)] = True
        is_start[:: 2 * size // FEW_CELLS] = True  # for probabilities that huddle between two edges
        return self.merge(np.flatnonzero(is_start[:-1]))


def cells_of(probabilities: Floats, outcomes: Bools, weights: Floats | None, weight_type: WeightType) -> Cells:
    if weights is None or weight_type == "count":
        return Cells(*pool(probabilities, outcomes, weights))
    order = np.argsort(probabilities)
    probabilities, outcomes, weights = probabilities[order], outcomes[order], weights[order]
    sampling = np.empty((4, len(weights)))
    sampling[0], sampling[1] = ~outcomes, outcomes
    np.multiply(sampling[:2], weights * weights, out=sampling[2:])
    rows = Cells(probabilities, weights, weights * sampling[1], sampling)
    is_first = np.append(True, probabilities[1:] != probabilities[:-1])
    return rows if is_first.all() else rows.merge(np.flatnonzero(is_first))


def clipped(probabilities: Floats) -> Floats:
    """As log-loss sees them, so that 0 and 1 weigh no more here than there."""
    return np.minimum(np.maximum(probabilities, LOG_LOSS_CLIP), 1 - LOG_LOSS_CLIP)


def clipped_logit(probabilities: Floats) -> Floats:
    return logit(clipped(probabilities))
