"""The miscalibration alarm: strong evidence that the odds are off by more than a tolerance and the usual wobble.

Significance alone would fire on trifles once rows are many, and an error's size alone on noise while they are few. So
in each *window*, from some hour or day up to the newest rows, the error beyond the tolerance must stand out from two
kinds of noise at once: the luck of the labels, measured by a binomial likelihood ratio, and the way in which this
calibrator's days usually differ. A *series* is a set of rows that is watched: a range of probabilities, or a group.
"""

from typing import NamedTuple, Self

import numpy as np
import scipy

from calibrd.data.sample import Bools, Floats, Ints
from calibrd.drift.wobble import Wobble, overdispersion
from calibrd.metrics.cells import Cells
from calibrd.metrics.design_effect import as_sampled, design_effect, variance_terms
from calibrd.metrics.forecasts import clip_probabilities
from calibrd.numerics.division import quotient

HISTORY_DAYS = 90
RANGES = ("the probabilities", "the lowest probabilities", "the highest probabilities")
MIN_ROWS = 30  # fewer may not yet show that one class is undersampled
MIN_RARER_ROWS = 30  # with fewer expected of the rarer outcome, silence from the alarm says nothing
STAYS_ON = 0.5  # the strength down to which an alarm stays on, so that it does not flap at its threshold

# The constants below were tuned on the simulated traffic of `benchmarks/alarm.py`.
# The likelihood ratio to pass, by a window's hours. It is higher for short windows, of which a month holds many.
_THRESHOLD_HOURS, _THRESHOLD_NATS = np.log([6, 24, 7 * 24, 30 * 24, 90 * 24]), [13, 11, 9.5, 8.5, 8]
_MONTHLY_LEVEL = 0.01  # the chance in a month that the wobble alone passes its allowance, before the tolerance
_PRIOR_WOBBLE, _PRIOR_GROUP_WOBBLE = 0.15, 0.1  # in log-odds; a group's is about the calibrator's own
_SERIES_AT_ONCE = 256


class Timeline(NamedTuple):
    """T slots of time in order, each within one UTC day. Both ends are in hours since the epoch."""

    starts: Ints
    ends: Ints

    @property
    def day_starts(self) -> Ints:
        """The first slot of each day."""
        return np.flatnonzero(np.diff(self.starts // 24, prepend=-1))

    @property
    def window_hours(self) -> Ints:
        """The longest time before the end that holds the slots from each one on, and no other."""
        return np.append(HISTORY_DAYS * 24, self.ends[-1] - self.ends[:-1])


class Sums(NamedTuple):
    """Of S series in T slots or windows, (S, T), as if both outcomes had been sampled alike.

    Each outcome is summed for itself, as a difference from the total would lose the rarer one.
    """

    events: Floats
    others: Floats
    expected_events: Floats
    expected_others: Floats
    variance: Floats  # of the events, if the probabilities are right

    @classmethod
    def in_effective_rows(cls, totals: Floats, cluster_effects: Floats) -> Self:
        """From sums of `_terms`, (8, S, T)."""
        return cls(*totals[[0, 1, 2, 3, 5]] / (design_effect(totals[4:]) * cluster_effects[:, None]))

    @property
    def rarer(self) -> Floats:
        return np.minimum(self.expected_events, self.expected_others)

    @property
    def observed_variance(self) -> Floats:
        """Of the events, if their observed rate is the true one."""
        return self.attenuation * quotient(self.events * self.others, self.events + self.others)

    @property
    def attenuation(self) -> Floats:
        """How far the log-odds of the mean rate moves when those of every row move by 1."""
        pooled = quotient(self.expected_events * self.expected_others, self.expected_events + self.expected_others)
        return np.maximum(quotient(self.variance, pooled), 1e-9)

    @property
    def error(self) -> Floats:
        """The log-odds to add to every probability. Half a row of each outcome keeps it finite."""
        observed = np.log((self.events + 0.5) / (self.others + 0.5))
        errors: Floats = observed - np.log((self.expected_events + 0.5) / (self.expected_others + 0.5))
        return errors / self.attenuation

    @property
    def error_variance(self) -> Floats:
        return quotient(1 / (self.events + 0.5) + 1 / (self.others + 0.5), self.attenuation)

    def nats(self, shift: Floats) -> Floats:
        """The log-likelihood ratio of the observed rate to the one that adding `shift` to the log-odds would give."""
        events = self.expected_events * np.exp(np.clip(shift * self.attenuation, -100, 100))
        scale = quotient(self.events + self.others, events + self.expected_others)
        allowed = np.maximum([events * scale, self.expected_others * scale], 1e-300)
        nats: Floats = scipy.special.rel_entr([self.events, self.others], allowed).sum(axis=0)
        return nats


class Finding(NamedTuple):
    """A series whose error stands out in the window that begins at a slot."""

    series: int
    slot: int
    error: float  # in log-odds; positive if the probabilities were too low
    strength: float  # the alarm fires above 1


class History:
    """The labelled rows of some series, slot by slot."""

    are_ranges = False

    def __init__(self, timeline: Timeline, terms: Floats, series: Ints, slots: Ints, count: int) -> None:
        """Entry i, with the `_terms` (8, e), belongs to `series[i]`, of `count`, and to `slots[i]`."""
        order = np.argsort(series, kind="stable")
        self.timeline, self.count = timeline, count
        self._terms, self._series, self._slots = terms[:, order], series[order], slots[order]

    @classmethod
    def of_ranges(cls, timeline: Timeline, cells: Cells, slots: Ints, weight_ratio: Floats | None) -> Self:
        """`RANGES`: all rows, and those that hold the lowest and the highest quarter of the variance.

        `slots` (m,) gives each cell's slot. `weight_ratio` (1,) is that of all rows, as a slot may hold one class only.
        """
        terms, order = _terms(cells, weight_ratio), np.argsort(cells.probabilities, kind="stable")
        middles = (terms[5, order].cumsum() - terms[5, order] / 2) / terms[5].sum()
        # Equal probabilities in different slots belong to one range.
        ordered = cells.probabilities[order]
        middles = (middles[ordered.searchsorted(ordered)] + middles[ordered.searchsorted(ordered, "right") - 1]) / 2
        members = [order, order[middles < 0.25], order[middles > 0.75]]
        entries, series = np.concatenate(members), np.repeat(np.arange(len(RANGES)), [len(each) for each in members])
        history = cls(timeline, terms[:, entries], series, slots[entries], len(RANGES))
        history.are_ranges = True
        return history

    @classmethod
    def of_groups(cls, timeline: Timeline, cells: Cells, slots: Ints, groups: Ints, ratio: Floats | None) -> Self:
        """A series for each group, where `groups` (m,) numbers each cell's from 0."""
        return cls(timeline, _terms(cells, ratio), groups, slots, int(groups.max()) + 1)

    def totals(self, series: range) -> Floats:
        """The sums of `_terms` in each slot: (8, S, T)."""
        entries, slot_count = slice(*self._series.searchsorted([series.start, series.stop])), len(self.timeline.starts)
        places = (self._series[entries] - series.start) * slot_count + self._slots[entries]
        sums = [np.bincount(places, term[entries], len(series) * slot_count) for term in self._terms]
        return np.array(sums, np.float64).reshape(len(sums), len(series), slot_count)

    def windows(self, series: int) -> Sums:
        """One series' sums from each slot on: (1, T)."""
        return Sums.in_effective_rows(_from_each_on(self.totals(range(series, series + 1))), np.ones(1))


def examine(
    history: History,
    tolerance: float,
    *,
    overall: History | None = None,
    cluster_effects: Floats | None = None,
    earliest: int = 0,
    least_strengths: Floats | float = 1.0,
) -> list[Finding]:
    """The strongest window of each series that passes its least strength, unless later rows show it right.

    Parameters
    ----------
    tolerance : in log-odds
    overall : for groups, all rows on the same timeline. A group is then judged by what it adds to their error, and
        the thresholds allow for the number of groups.
    cluster_effects : (S,), each series' design effect; 1 by default
    earliest : the first slot at which a window may begin
    least_strengths : (S,), or one for all

    Returns
    -------
    The findings, strongest first.
    """
    effects = np.ones(history.count) if cluster_effects is None else cluster_effects
    common = None if overall is None else overall.totals(range(1))
    least, findings = np.broadcast_to(least_strengths, history.count), []
    for first in range(0, history.count, _SERIES_AT_ONCE):
        series = range(first, min(first + _SERIES_AT_ONCE, history.count))
        comparisons = 1 if overall is None else history.count
        scan = _Scan(history, series, effects[series], common, comparisons)
        strengths = scan.strengths(tolerance)
        for row in np.flatnonzero(strengths[:, earliest:].max(axis=1) > least[series]).tolist():
            start: int | None = earliest
            while start is not None and strengths[row, start:].max() > least[series[row]]:
                slot = start + int(strengths[row, start:].argmax())
                if (start := scan.recovery(row, slot, tolerance)) is None:
                    findings.append(Finding(series[row], slot, scan.errors[row, slot], strengths[row, slot]))
    return sorted(findings, key=lambda finding: -finding.strength)


class _Scan:
    """Every window of S series, where `common` holds the `totals` of all rows if the series are groups."""

    def __init__(
        self, history: History, series: range, cluster_effects: Floats, common: Floats | None, comparisons: int
    ) -> None:
        timeline, totals = history.timeline, history.totals(series)
        day_totals = np.add.reduceat(totals, timeline.day_starts, axis=-1)
        days = Sums.in_effective_rows(day_totals, cluster_effects)
        variances = np.maximum(days.variance, days.observed_variance)
        bursts = overdispersion(days.events - days.expected_events, variances, days.rarer)
        self._totals, self._effects = totals, cluster_effects * bursts
        self._windows = Sums.in_effective_rows(_from_each_on(totals), self._effects)
        self.errors = self._windows.error
        day_errors, prior = days.error, _PRIOR_WOBBLE
        self._common: Floats = np.zeros(1)
        if common is not None:
            self._common = Sums.in_effective_rows(_from_each_on(common), np.ones(1)).error
            common_days = Sums.in_effective_rows(np.add.reduceat(common, timeline.day_starts, axis=-1), np.ones(1))
            day_errors, prior = day_errors - common_days.error, _PRIOR_GROUP_WOBBLE
        hours, day_of_slot = (
            timeline.window_hours,
            np.searchsorted(timeline.day_starts, range(totals.shape[-1]), "right"),
        )
        wobble = Wobble.learn(day_errors, days.error_variance, days.rarer, prior).at(day_of_slot - 1)
        if history.are_ranges:  # a range with few rows a day cannot show its own wobble
            wobble = wobble.at_least_the_first()
        looks = comparisons * min(len(timeline.day_starts), 30)
        self._allowances = wobble.allowance(_effective_days(timeline, totals[5]), hours, _MONTHLY_LEVEL / looks)
        self._thresholds = np.interp(np.log(hours), _THRESHOLD_HOURS, _THRESHOLD_NATS) + np.log(comparisons)

    def strengths(self, tolerance: float) -> Floats:
        """The squared excess error, over the sum of the squares of what luck and the wobble could each explain."""
        signs = np.sign(self.errors)
        allowed = tolerance + np.maximum(signs * self._common, 0)
        excess = np.maximum(np.abs(self.errors) - allowed, 0)
        nats = self._windows.nats(signs * allowed)
        return quotient(nats * excess**2, self._thresholds * excess**2 + nats * self._allowances**2)

    def recovery(self, row: int, slot: int, tolerance: float) -> int | None:
        """The later slot from which the rows are nearly right, and better beyond doubt than those before; if any."""
        if slot + 1 == self._totals.shape[-1]:
            return None
        earlier = Sums.in_effective_rows(self._totals[:, [row], slot:-1].cumsum(axis=-1), self._effects[[row]])
        later, sign = np.s_[row, slot + 1 :], np.sign(self.errors[row, slot])
        before, after = sign * earlier.error[0], sign * self.errors[later]
        luck = 2 * self._thresholds[slot + 1 :] * (earlier.error_variance[0] + self._windows.error_variance[later])
        margins = (before - after) / np.sqrt(luck + self._allowances[later] ** 2)
        recovered: Bools = (margins > 1) & is_mostly_gone(before, after, tolerance)
        return slot + 1 + int(np.where(recovered, margins, 0).argmax()) if recovered.any() else None


def is_mostly_gone(error: Floats | float, remaining: Floats | float, tolerance: float) -> Bools:
    """Whether at most a third of an error's excess over the tolerance remains. Both count in the error's direction."""
    gone: Bools = np.less(remaining, tolerance + (error - tolerance) / 3)
    return gone


def _terms(cells: Cells, weight_ratio: Floats | None) -> Floats:
    """What is summed, (8, m): the first four of `Sums`, and the `variance_terms`."""
    ratio = None if weight_ratio is None else np.broadcast_to(weight_ratio, len(cells.firsts))
    cells, _ = as_sampled(cells, ratio)
    chances = clip_probabilities(cells.probabilities)
    outcomes = [cells.positives, cells.negatives, cells.weights * chances, cells.weights * (1 - chances)]
    return np.concatenate([outcomes, variance_terms(cells)])


def _from_each_on(values: Floats) -> Floats:
    return values[..., ::-1].cumsum(axis=-1)[..., ::-1]


def _effective_days(timeline: Timeline, variances: Floats) -> Floats:
    """Kish's count of the days in each window, (S, T), since the busiest days set its error."""
    starts, shares = timeline.day_starts, quotient(variances, variances.sum(axis=1, keepdims=True))
    remaining = np.pad(_from_each_on(shares), [(0, 0), (0, 1)])
    day_of_slot = np.searchsorted(starts, range(shares.shape[1]), "right")
    rest_of_day = remaining[:, :-1] - remaining[:, np.append(starts, shares.shape[1])[day_of_slot]]
    later_days = np.pad(_from_each_on(np.add.reduceat(shares, starts, axis=1) ** 2), [(0, 0), (0, 1)])[:, day_of_slot]
    days = quotient(remaining[:, :-1] ** 2, rest_of_day**2 + later_days)
    # A day's wobble need not end at midnight in UTC.
    bounded: Floats = np.maximum(np.minimum(days, (timeline.ends[-1] - timeline.starts) / 24), 1)
    return bounded
