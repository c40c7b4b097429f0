"""How often the alarm and the score shift cry wolf, and how soon they notice a real change.

Traffic is simulated hour by hour in the roll-ups' own cells, and the service's own rules are polled every hour.
"""

import argparse
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr, softmax

from calibrd.data.sample import Sample
from calibrd.drift.alarm import LOOKBACKS, examine, first_hour
from calibrd.metrics.cells import Cells, clipped_logit
from calibrd.metrics.design_effect import class_weight_ratio
from calibrd.metrics.score_shift import WINDOW_DAYS, has_shifted, reference_of
from calibrd.server.store.rollups.tallying import COARSE, grid_cells

TOLERANCE = 0.1
MONTH, HISTORY = 30 * 24, 91 * 24  # hours
MONTHS_PER_RUN = 10

# For rows without the event and with it: each weight, and the share of the population that is sampled at it.
DESIGNS = {
    "": None,
    "negatives 1 in 100": ({100: 1.0}, {1: 1.0}),
    "weights 1, 10, 100": ({1: 0.3, 10: 0.4, 100: 0.3},) * 2,
}
CHANGES = {
    "none": lambda log_odds: log_odds,
    "odds ×1.05": lambda log_odds: log_odds + np.log(1.05),
    "odds ×1.5": lambda log_odds: log_odds + np.log(1.5),
    "odds ×2": lambda log_odds: log_odds + np.log(2),
    "slope 0.7": lambda log_odds: 0.7 * log_odds + 0.3 * log_odds.mean(),
}


class Case(NamedTuple):
    daily_rows: int  # before sampling
    event_rate: float | None  # None for the confidence of a model with ten classes
    design: str = ""

    def __str__(self):
        kind = "10 classes" if self.event_rate is None else f"{self.event_rate:.1%}"
        return f"{self.daily_rows:,}, {kind} {self.design}"


CASES = [
    *(Case(rows, rate) for rows in (10, 1000, 100_000) for rate in (0.003, 0.05, 0.5)),
    Case(1000, 0.003, "negatives 1 in 100"),
    Case(100_000, 0.003, "negatives 1 in 100"),
    Case(1000, 0.05, "weights 1, 10, 100"),
    Case(100_000, 0.05, "weights 1, 10, 100"),
    Case(1000, None),
    Case(100_000, None),
]


class Stream:
    def __init__(self, case):
        self.case, self.random = case, np.random.default_rng(0)
        if case.event_rate is None:
            probabilities = softmax(self.random.normal(0, 3, (100_000, 10)), axis=1).max(axis=1)
        else:
            spread = self.random.normal(0, 1.2, 100_000)
            probabilities = expit(spread + brentq(lambda mean: expit(spread + mean).mean() - case.event_rate, -20, 20))
        _, cells = np.unique(grid_cells(probabilities, clipped_logit(probabilities), *COARSE), return_inverse=True)
        rows = np.bincount(cells)
        self.means = np.bincount(cells, probabilities) / rows
        self.hourly_rows = rows / rows.sum() * case.daily_rows / 24
        self.rates = {name: np.bincount(cells, expit(f(logit(probabilities)))) / rows for name, f in CHANGES.items()}

    def draw(self, hours, change):
        """Weights without and with the event; if sampled, then the rows and the squared weights likewise."""
        expected = self.hourly_rows * [1 - self.rates[change], self.rates[change]]
        shape = (hours, len(self.means))
        if not self.case.design:
            return np.array([self.random.poisson(outcome, shape) for outcome in expected], np.float64)
        sums = np.zeros((3, 2, *shape))
        for outcome, shares in enumerate(DESIGNS[self.case.design]):
            for weight, share in shares.items():
                rows = self.random.poisson(expected[outcome] * share / weight, shape)
                sums[:, outcome] += rows * np.array([weight, 1, weight**2])[:, None, None]
        return sums.reshape(6, *shape)

    def alarms(self, before, after, months):
        """Yields, a month at a time, whether the alarm is on in each hour that follows 91 days of history."""
        running = np.concatenate([self.draw(HISTORY, before), self.draw(months * MONTH, after)], axis=1).cumsum(axis=1)
        running = np.concatenate([np.zeros_like(running[:, :1]), running], axis=1)
        for month in range(months):
            hours = HISTORY + month * MONTH + np.arange(MONTH)
            on = np.zeros(MONTH, dtype=bool)
            for lookback in reversed(LOOKBACKS):
                sums = running[:, hours[0] + 1 : hours[-1] + 2] - running[:, first_hour(hours, lookback.hours)]
                cells = Cells(self.means, sums[0] + sums[1], sums[1], sums[2:] if self.case.design else None)
                if lookback is LOOKBACKS[-1]:
                    ratio = class_weight_ratio(cells)
                on |= np.abs(examine(cells, TOLERANCE, ratio).evidence).max(axis=0) > lookback.threshold
            yield on

    def false_alarm_rate(self, change, months):
        runs = range(max(1, months // MONTHS_PER_RUN))
        return np.mean([on.any() for _ in runs for on in self.alarms(change, change, MONTHS_PER_RUN)])

    def delay_days(self, change):
        """Infinite if over 90."""
        for month, on in enumerate(self.alarms("none", change, 3)):
            if on.any():
                return (month * MONTH + on.argmax() + 1) / 24
        return np.inf


def shift_delay_days(random, fitted_rows, daily_rows, move):
    """Days until normal scores that have moved by `move` standard deviations are flagged; infinite if over 30."""
    reference = reference_of(Sample(random.normal(size=fitted_rows), np.zeros(fitted_rows, np.int8), "margin"))
    edges = np.array([-np.inf, *reference["edges"], np.inf])
    hourly = [np.diff(ndtr(edges - mean)) * daily_rows / 24 for mean in (0, move)]
    running = random.poisson(np.repeat(hourly, [MONTH + 48, MONTH], axis=0)).cumsum(axis=0)
    for hour in range(MONTH + 48, len(running)):
        for days in WINDOW_DAYS:
            counts = running[hour] - running[first_hour(hour, 24 * days) - 1]
            if (rows := counts.sum()) and has_shifted(reference, counts / rows, rows):
                return (hour - MONTH - 47) / 24
    return np.inf


def days(delays):
    """The median, and the 90th percentile."""
    median, late = (f"{delay:.2g}" if delay <= 90 else "-" for delay in np.quantile(delays, [0.5, 0.9], method="lower"))
    return f"{median} ({late})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--months", type=int, default=200, help="simulated for each false rate; a tenth as many changes"
    )
    months = parser.parse_args().months
    print(
        "rows a day, event rate | % of months false: none / odds ×1.05 | days to notice:", *list(CHANGES)[2:], sep=" "
    )
    for case in CASES:
        stream = Stream(case)
        rates = " / ".join(f"{100 * stream.false_alarm_rate(change, months):.1f}" for change in list(CHANGES)[:2])
        delays = (days([stream.delay_days(change) for _ in range(months // 10)]) for change in list(CHANGES)[2:])
        print(case, rates, *delays, sep=" | ", flush=True)
    print("score shift: fitted rows, rows a day | % of months false | days to notice a move of 1 sd | 0.5 sd")
    random = np.random.default_rng(0)
    for sizes in [(200, 1000), (5000, 10), (5000, 1000), (5000, 100_000)]:
        false = np.mean([shift_delay_days(random, *sizes, 0) < np.inf for _ in range(months // 2)])
        delays = (days([shift_delay_days(random, *sizes, move) for _ in range(months // 10)]) for move in (1, 0.5))
        print(", ".join(f"{size:,}" for size in sizes), f"{100 * false:.1f}", *delays, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
