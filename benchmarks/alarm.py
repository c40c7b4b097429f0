"""How often the alarm and the score shift cry wolf, and how soon they notice a real change.

Traffic is simulated hour by hour in the roll-ups' own cells, and the service's own rules are polled as it runs.
"""

import argparse
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.signal import lfilter
from scipy.special import expit, logit, ndtr, softmax

from calibrd.clock import HOUR
from calibrd.data.sample import Sample
from calibrd.drift.alarm import History, Timeline, examine
from calibrd.metrics.cells import Cells
from calibrd.metrics.design_effect import class_weight_ratio
from calibrd.metrics.forecasts import clipped_logit
from calibrd.metrics.score_shift import reference_of
from calibrd.server.services.judgement import scores_shifted
from calibrd.server.services.served import slot_boundaries
from calibrd.server.store.rollups.tallying import COARSE, grid_cells

TOLERANCE = 0.1
MONTH, HISTORY = 30 * 24, 91 * 24  # hours
ORIGIN = 100 * 24  # the hour at which traffic begins

# For rows without the event and with it: each weight, and the share of the population that is sampled at it.
DESIGNS = {
    "": None,
    "negatives 1 in 100": ({100: 1.0}, {1: 1.0}),
    "weights 1, 10, 100": ({1: 0.3, 10: 0.4, 100: 0.3},) * 2,
}
CHANGES = {
    "none": lambda log_odds, centre: log_odds,
    "odds ×1.05": lambda log_odds, centre: log_odds + np.log(1.05),
    "odds ×1.5": lambda log_odds, centre: log_odds + np.log(1.5),
    "odds ×2": lambda log_odds, centre: log_odds + np.log(2),
    "slope 0.7": lambda log_odds, centre: 0.7 * log_odds + 0.3 * centre,
}


class Case(NamedTuple):
    daily_rows: int  # before sampling
    event_rate: float | None  # None for the confidence of a model with ten classes
    design: str = ""
    wobble: float = 0.0  # the standard deviation of each day's own error, in log-odds
    correlation: float = 0.0  # of that error with the day before's
    groups: int = 0  # if any, it is their alarm that is polled, and each has a wobble of its own besides

    def __str__(self):
        parts = {
            f"{self.daily_rows:,}": True,
            "10 classes" if self.event_rate is None else f"{self.event_rate:.1%}": True,
            self.design: self.design,
            f"wobble {self.wobble}": self.wobble,
            f"correlation {self.correlation}": self.correlation,
            f"{self.groups} groups": self.groups,
        }
        return ", ".join(part for part, applies in parts.items() if applies)


CASES = [
    *(Case(rows, rate) for rows in (10, 1000, 100_000) for rate in (0.003, 0.5)),
    Case(1000, 0.05),
    Case(100_000, 0.003, "negatives 1 in 100"),
    Case(100_000, 0.05, "weights 1, 10, 100"),
    Case(1000, None),
    *(Case(rows, 0.5, wobble=0.15) for rows in (1000, 100_000)),
    Case(100_000, 0.5, wobble=0.15, correlation=0.5),
    Case(10_000, 0.2, groups=10),
    Case(100_000, 0.2, wobble=0.15, groups=10),
]


class Polled(History):
    """What the service would read at the end of an hour, from running sums (8, series, hours + 1)."""

    def __init__(self, running, hour, are_ranges=False):
        boundaries = np.array(slot_boundaries((ORIGIN + hour + 1) * HOUR)) // HOUR
        sums = np.diff(running[..., (boundaries - ORIGIN).clip(0)], axis=-1)
        filled = sums[:2].sum(axis=(0, 1)) > 1e-6
        self.timeline, self.count = Timeline(boundaries[:-1][filled], boundaries[1:][filled]), sums.shape[1]
        self.are_ranges = are_ranges
        self._sums = sums[..., filled].clip(0)

    def totals(self, series):
        return self._sums[:, series]


class Stream:
    def __init__(self, case, poll_hours=1):
        self.case, self.poll_hours, self.random = case, poll_hours, np.random.default_rng(0)
        if case.event_rate is None:
            probabilities = softmax(self.random.normal(0, 3, (100_000, 10)), axis=1).max(axis=1)
        else:
            spread = self.random.normal(0, 1.2, 100_000)
            probabilities = expit(spread + brentq(lambda mean: expit(spread + mean).mean() - case.event_rate, -20, 20))
        _, cells = np.unique(grid_cells(probabilities, clipped_logit(probabilities), *COARSE), return_inverse=True)
        rows = np.bincount(cells)
        self.means = np.bincount(cells, probabilities) / rows
        self.hourly_rows = rows / rows.sum() * case.daily_rows / 24 / max(case.groups, 1)
        self.centre = logit(probabilities).mean()

    def wobble(self, hours):
        rho, noise = self.case.correlation, self.random.normal(0, self.case.wobble, hours // 24 + 21)
        return np.repeat(lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise)[20:], 24)[:hours, None]

    def draw(self, log_odds):
        """The cells of each hour, from its true log-odds (hours, cells)."""
        expected = self.hourly_rows * np.array([expit(-log_odds), expit(log_odds)])
        sums = np.zeros((3, *expected.shape))
        for outcome, shares in enumerate(DESIGNS[self.case.design] or ({1: 1.0},) * 2):
            for weight, share in shares.items():
                rows = self.random.poisson(expected[outcome] * share / weight)
                sums[:, outcome] += rows * np.array([weight, 1, weight**2])[:, None, None]
        return sums.reshape(6, *log_odds.shape)

    def running_sums(self, sums, by_range):
        hours, cells = np.nonzero(sums[0] + sums[1])
        whole = sums.sum(axis=1)
        whole = Cells(self.means, whole[0] + whole[1], whole[1], whole[2:] if self.case.design else None)
        held = sums[:, hours, cells]
        held = Cells(self.means[cells], held[0] + held[1], held[1], held[2:] if self.case.design else None)
        every_hour = Timeline(np.arange(sums.shape[1]), np.arange(sums.shape[1]) + 1)
        totals = History.of_ranges(every_hour, held, hours, class_weight_ratio(whole)).totals(
            range(3 if by_range else 1)
        )
        return np.pad(totals.cumsum(axis=-1), [(0, 0), (0, 0), (1, 0)])

    def alarms(self, before, after, history, hours):
        """Yields the hours of a change at which the alarm is on. A change affects only the first of any groups."""
        log_odds = [CHANGES[change](logit(self.means), self.centre) for change in (before, after)]
        steady, changed = (np.repeat([log_odds[0], last], [history, hours], axis=0) for last in log_odds)
        common = self.wobble(history + hours)
        if self.case.groups:
            truths = [changed, *[steady] * (self.case.groups - 1)]
            drawn = [self.draw(truth + common + self.wobble(len(truth)) * 2 / 3) for truth in truths]
            running = np.concatenate([self.running_sums(sums, by_range=False) for sums in drawn], axis=1)
        else:
            running = self.running_sums(self.draw(changed + common), by_range=True)
        overall = running.sum(axis=1, keepdims=True)
        for hour in range(history + self.poll_hours - 1, history + hours, self.poll_hours):
            polled = Polled(running, hour, are_ranges=not self.case.groups)
            common = Polled(overall, hour) if self.case.groups else None
            if len(polled.timeline.starts) and examine(polled, TOLERANCE, overall=common):
                yield hour + 1 - history

    def false_alarm_rate(self, change, months, history=HISTORY):
        return np.mean([any(self.alarms(change, change, history, MONTH)) for _ in range(months)])

    def delay_days(self, change, history=HISTORY):
        """Infinite if over 90."""
        return next(self.alarms("none", change, history, 3 * MONTH), np.inf) / 24


def shift_delay_days(random, fitted_rows, daily_rows, *, move=0.0, prevalence=0.11, separation=1.2, poll_hours=1):
    """Days until changed scores are flagged; infinite if over 30.

    Scores are normal, and `separation` higher with the event, whose prevalence is 11% until the change.
    """
    labels = (random.random(fitted_rows) < 0.11).astype(np.int8)
    reference = reference_of(Sample(random.normal(size=fitted_rows) + separation * labels, labels, "margin"))
    edges = np.array([-np.inf, *reference["edges"], np.inf])
    hourly = [
        np.diff((1 - rate) * ndtr(edges - mean) + rate * ndtr(edges - mean - separation)) * daily_rows / 24
        for mean, rate in ((0, 0.11), (move, prevalence))
    ]
    running = np.pad(random.poisson(np.repeat(hourly, [MONTH + 48, MONTH], axis=0)).cumsum(axis=0), [(1, 0), (0, 0)])
    for hour in range(MONTH + 48 + poll_hours, len(running), poll_hours):
        boundaries = slot_boundaries((ORIGIN + hour) * HOUR)
        counts = np.diff(running[(np.array(boundaries) // HOUR - ORIGIN).clip(0)], axis=0)
        if scores_shifted(np.array([counts] * 3, np.float64), boundaries, reference):
            return (hour - MONTH - 48) / 24
    return np.inf


def days(delays):
    """The median, and the 90th percentile."""
    median, late = (f"{delay:.2g}" if delay <= 90 else "-" for delay in np.quantile(delays, [0.5, 0.9], method="lower"))
    return f"{median} ({late})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--months", type=int, default=200, help="for each false rate; a tenth as many changes")
    parser.add_argument("--poll-hours", type=int, default=1)
    arguments = parser.parse_args()
    months, changes = arguments.months, list(CHANGES)[2:]
    print("rows a day, event rate | % of months false: the first / later ones | days to notice:", *changes)
    for case in CASES:
        stream = Stream(case, arguments.poll_hours)
        steady = "none" if case.wobble else "odds ×1.05"
        rates = " / ".join(f"{100 * stream.false_alarm_rate(steady, months, history):.1f}" for history in (0, HISTORY))
        delays = (days([stream.delay_days(change) for _ in range(months // 10)]) for change in changes)
        print(case, rates, *delays, sep=" | ", flush=True)
    print("score shift: fitted rows, rows a day | % of months false | days to notice: 1 sd | 0.5 sd | 35% | 3%")
    random = np.random.default_rng(0)
    for sizes in [(200, 1000), (5000, 10), (5000, 1000), (5000, 100_000)]:

        def delays(count, sizes=sizes, **change):
            return [shift_delay_days(random, *sizes, **change, poll_hours=arguments.poll_hours) for _ in range(count)]

        moves = [{"move": 1}, {"move": 0.5}, {"prevalence": 0.35}, {"prevalence": 0.03}]
        false, noticed = np.isfinite(delays(months)).mean(), (days(delays(months // 10, **move)) for move in moves)
        print(", ".join(f"{size:,}" for size in sizes), f"{100 * false:.1f}", *noticed, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
