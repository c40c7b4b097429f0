"""Choosing among maps by their worst group's smECE on held-out rows.

The plain maximum mostly names the smallest group, whose smECE is large by chance. So each group is measured by how far
its smECE exceeds what chance would give it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from calibrd.data.sample import Floats, Ints, Sample
from calibrd.metrics.smooth import smooth_ece

# Where a group's mean residual has standard error e, calibrated probabilities have an smECE of about 0.55·e^(2/3)
# (0.3/∛n if they are uniform), give or take 0.5·e.
CHANCE_LEVEL = 0.55
CHANCE_SPREAD = 0.5
FEWEST_ROWS = 10


class _Standing(NamedTuple):
    excess: float
    group: int
    smece: float


class WorstGroup:
    """Keeps the best of the probabilities that it is shown. To count, they must beat `plain` by more than chance."""

    def __init__(self, held: Sample, rows_of_groups: list[Ints], plain: Floats) -> None:
        self._held, self._rows = held, rows_of_groups
        weights = np.ones(len(held)) if held.weights is None else held.weights
        copies = weights if held.weight_type == "count" else np.ones(len(held))
        # The observed squares understate the variance where rare events happen to be absent; the expected, where
        # the probabilities are wrong.
        squares = np.stack([(held.labels - plain) ** 2, plain * (1 - plain)]) * (weights * weights / copies)
        self._errors = {
            group: math.sqrt(squares.take(rows, axis=1).sum(axis=1).max()) / weights.take(rows).sum()
            for group, rows in enumerate(rows_of_groups)
            if copies.take(rows).sum() >= FEWEST_ROWS
        }
        self._deviations = CHANCE_SPREAD * math.sqrt(2 * math.log(1 + len(self._errors)))
        standings = sorted((self._measure(plain, group) for group in self._errors), reverse=True)
        self._order = [standing.group for standing in standings]
        self._plain = standings[0] if standings else None
        self._best: _Standing | None = None
        self.finds_fault = self._plain is not None and self._plain.excess > 0
        self._bar = self._plain.excess - CHANCE_SPREAD * self._errors[self._plain.group] if self._plain else 0.0

    def _measure(self, probabilities: Floats, group: int) -> _Standing:
        rows, held, error = self._rows[group], self._held, self._errors[group]
        weights = None if held.weights is None else held.weights.take(rows)
        smece = smooth_ece(probabilities.take(rows), held.labels.take(rows), weights)
        return _Standing(smece - CHANCE_LEVEL * error ** (2 / 3) - self._deviations * error, group, smece)

    def improves(self, probabilities: Floats) -> bool:
        """Whether `probabilities` (n,) for the held-out rows are the best so far, which they then become."""
        standings = []
        for position, group in enumerate(self._order):
            standings.append(self._measure(probabilities, group))
            if standings[-1].excess >= self._bar:
                self._order.insert(0, self._order.pop(position))  # it is likely to rule the next map out too
                return False
        self._best = max(standings)
        self._bar = self._best.excess
        return True

    def describe(self, names: list[str]) -> dict[str, Any]:
        """The worst group, and its smECE, under the plain map and under the best one."""
        return {
            key: standing and {"group": names[standing.group], "smece": standing.smece}
            for key, standing in (("plain", self._plain), ("chosen", self._best))
        }
