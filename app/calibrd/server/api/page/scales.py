"""Axes: where a value lies, as a percentage of the way along, and which values get a label."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from calibrd.clock import DAY, HOUR, MINUTE, to_datetime
from calibrd.server.api.page.formats import percent

RAREST = 1e-6  # where axes of probabilities end
# How many characters of a label fit along a plot: on a phone of 320 px, and wherever charts.css shows spare labels.
PHONE_CHARACTERS = 25
_ROOMY_CHARACTERS = 48

_MOST_TICKS = 6
_TIME_STEPS = (MINUTE, 10 * MINUTE, HOUR, 3 * HOUR, 6 * HOUR, DAY, 2 * DAY, 7 * DAY, 21 * DAY, 91 * DAY)
_YEAR = 365 * DAY
_SMALLEST = 1e-300


class Tick(NamedTuple):
    value: float
    label: str


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: list[Tick]
    warp: Callable[[float], float] = float

    def at(self, value: float) -> float:
        """A value beyond the axis lies on its end."""
        low, high = self.warp(self.low), self.warp(self.high)
        return round((self.warp(min(max(value, self.low), self.high)) - low) / (high - low) * 100, 2)

    def spaced_ticks(self) -> list[tuple[Tick, bool]]:
        """The ticks whose labels fit side by side, each with whether it is one that a phone has no room for."""
        roomy = self._fitting(self.ticks, _ROOMY_CHARACTERS)
        narrow = self._fitting(roomy, PHONE_CHARACTERS)
        return [(tick, tick not in narrow) for tick in roomy]

    def _fitting(self, ticks: Sequence[Tick], characters: int) -> list[Tick]:
        kept, free_from = [], -math.inf
        for tick in ticks:
            middle, half = self.at(tick.value) * characters / 100, (len(tick.label) + 1) / 2
            if middle - half >= free_from:
                kept.append(tick)
                free_from = middle + half
        return kept


def _plain(value: float) -> str:
    return f"{value:.8g}".replace("-", "−")


def linear_scale(values: Sequence[float], label: Callable[[float], str] = _plain) -> Scale:
    """From a round number to a round number, around all the values."""
    low, high = min(values), max(values)
    if high - low <= max(1e-6 * abs(high), _SMALLEST):
        room = abs(high) / 10 if abs(high) > _SMALLEST else 1
        low, high = low - room if low else 0, high + room
    power = 10.0 ** math.floor(math.log10((high - low) / _MOST_TICKS))
    for step in (power * factor for factor in (1, 2, 5, 10, 20)):
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        if last - first < _MOST_TICKS:
            break
    ticks = [multiple * step for multiple in range(first, last + 1)]
    return Scale(ticks[0], ticks[-1], [Tick(value, label(value)) for value in ticks])


def log_scale(values: Iterable[float]) -> Scale:
    """For errors, which lie in [0, 1]."""
    bounded = [max(value, RAREST) for value in values]
    low, high = min(bounded) / 1.5, max(bounded) * 1.5
    ticks = [Tick(10.0**-power, _plain(10.0**-power)) for power in range(7) if low <= 10.0**-power <= high]
    return Scale(low, high, ticks, math.log)


def log_odds_scale(probabilities: Iterable[float]) -> Scale:
    """Spreads out what a linear axis would crowd into a corner: rare events, and near certainties."""
    bounded = [min(max(value, RAREST), 1 - RAREST) for value in probabilities]
    low, high = _log_odds(min(bounded)) - 0.4, _log_odds(max(bounded)) + 0.4
    for digits in ((1, 2, 5), (1, 3), (1,)):
        small = [digit / 10**power for power in range(1, 8) for digit in digits]
        ticks = [p for p in sorted({0.5, *small, *(1 - p for p in small)}) if low <= _log_odds(p) <= high]
        if len(ticks) <= _MOST_TICKS:
            break
    ticks = ticks[:: len(ticks) // (_MOST_TICKS + 1) + 1]
    ends = (1 / (1 + math.exp(-end)) for end in (low, high))
    return Scale(next(ends), next(ends), [Tick(value, percent(value)) for value in ticks], _log_odds)


def time_scale(start: int, end: int) -> Scale:
    shortest = (end - start) / (_MOST_TICKS - 1)
    step = next((step for step in _TIME_STEPS if step >= shortest), math.ceil(shortest / _YEAR) * _YEAR)
    last = end - end % min(step, DAY)
    return Scale(start, end, [Tick(time, _time(time, step)) for time in reversed(range(last, start - 1, -step))])


def _time(time: int, step: int) -> str:
    when = to_datetime(time)
    return f"{when:%b %Y}" if step >= _YEAR else f"{when:%H:%M}" if time % DAY else f"{when.day} {when:%b}"


def _log_odds(probability: float) -> float:
    return math.log(probability / (1 - probability))
