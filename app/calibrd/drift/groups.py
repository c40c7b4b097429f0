"""How far each group's log-odds will stand from the curve that all rows share."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from calibrd.data.sample import Floats, Ints, Sample
from calibrd.data.weights import row_weights
from calibrd.drift.coefficients import Setting, follow, measure
from calibrd.drift.filters import Priors
from calibrd.numerics.links import logit, sigmoid

MOST_GROUPS = 200  # of one attribute; the smaller ones follow the curve
# A group's priors, as in `Priors`. The more groups an attribute has, the less likely each is to be the one that moves.
SCALE, ERROR, VOLATILITY = 0.8, 0.1, 1.5

Offsets = Mapping[str, Mapping[str, float]]


class _Totals(NamedTuple):
    """Each day's rows of a group, as one binomial count with their mean probability and their variance."""

    trials: Floats
    excess: Floats  # of positives, over those expected at `log_odds`
    log_odds: Floats

    def daily(self, coefficients: Floats) -> tuple[Floats, Floats]:
        rates = sigmoid(self.log_odds + coefficients)
        return self.excess - self.trials * (rates - sigmoid(self.log_odds)), self.trials * rates * (1 - rates)


def track_groups(rows: Sample, log_odds: Floats, guess: Offsets, setting: Setting) -> tuple[Offsets, list[float]]:
    """The offsets, and each tracked group's chance of being at rest.

    `log_odds` are the rows' under their own day's curve. Each attribute explains what those before it have left.
    """
    day_of_row, days, weights = setting.timeline.day_of_row(), setting.timeline.days, row_weights(rows)
    at_rest: list[float] = []
    tracked = {name: dict(offsets) for name, offsets in guess.items()}
    for name, offsets in guess.items():
        if name in rows.groups:
            values, codes = rows.groups[name]
            log_odds = log_odds + np.array([*(offsets.get(value, 0.0) for value in values), 0.0])[codes]
    for name, (values, codes) in sorted(rows.groups.items()):
        sizes = np.bincount(codes.astype(np.intp) + 1, minlength=len(values) + 1)[1:]
        largest = sorted(np.flatnonzero(sizes).tolist(), key=lambda code: (-sizes[code], values[code]))[:MOST_GROUPS]
        if not largest:
            continue
        columns = np.full(len(values) + 1, len(largest))  # the last column is for all other rows
        columns[largest] = np.arange(len(largest))
        keys = day_of_row * (len(largest) + 1) + columns[codes]
        totals = _totals(keys, (days, len(largest) + 1), weights, rows.labels * weights, sigmoid(log_odds))
        priors = Priors(*np.outer([SCALE, ERROR, VOLATILITY / (len(largest) + 1)], np.ones(len(largest) + 1)))
        measured = measure(totals, np.zeros_like(totals.excess), priors, varying=len(largest) + 1)
        ahead = follow(measured, priors, setting)
        at_rest += ahead.at_rest[-1, :-1].tolist()
        log_odds = log_odds + measured.fitted.ravel()[keys]
        offsets = tracked.setdefault(name, {})
        for code, change in zip(largest, ahead.mean[-1, :-1].tolist(), strict=True):
            offsets[values[code]] = offsets.get(values[code], 0.0) + change
    return tracked, at_rest


def _totals(keys: Ints, shape: tuple[int, int], weights: Floats, positives: Floats, rates: Floats) -> _Totals:
    expected = weights * rates
    counts, positives, expected, variances = (
        np.bincount(keys, terms, shape[0] * shape[1]).astype(np.float64).reshape(shape)
        for terms in (weights, positives, expected, expected * (1 - rates))
    )
    excess = positives - expected
    # What all groups share on a day belongs to the curve.
    excess -= variances * (excess.sum(axis=1) / (variances.sum(axis=1) + 1e-12))[:, None]
    means = ((expected + 1e-12) / (counts + 2e-12)).clip(1e-12, 1 - 1e-12)
    return _Totals(variances / (means * (1 - means)), excess, logit(means))
