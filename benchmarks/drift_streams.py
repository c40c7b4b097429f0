"""Simulated traffic whose true probabilities change over time, in each of the ways that real traffic does."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from calibrd.clock import DAY, HOUR

START = 20_094 * DAY  # a Monday
FIT_DAYS, SERVED_DAYS = 14, 112
# Rows a day, and the event rate of a middling row.
TRAFFIC = {"light": (200, 0.35), "rare": (4_000, 0.01), "busy": (3_000, 0.15)}
CHANGES = ("none", "jumps", "trend", "wander", "weekends", "noise", "incidents", "new shape", "all at once")


@dataclass(frozen=True)
class Stream:
    """Rows in time order. `truth` is each one's true probability, if it is known."""

    scores: np.ndarray
    labels: np.ndarray
    times: np.ndarray
    start: int
    truth: np.ndarray | None = None


def simulate(change: str, traffic: str, seed: int, *, daily_cycle: float = 0, days: int = SERVED_DAYS) -> Stream:
    """A model that is too sure of itself. `daily_cycle` is the amplitude in log-odds of a swing around the clock."""
    random = np.random.default_rng([seed, CHANGES.index(change), list(TRAFFIC).index(traffic)])
    per_day, rate = TRAFFIC[traffic]
    times = START + np.sort(random.integers(-FIT_DAYS * DAY, days * DAY, per_day * (FIT_DAYS + days)))
    hours = np.arange(-FIT_DAYS * 24, days * 24) / 24
    shift, slope, bend = (path[(times - START) // HOUR + FIT_DAYS * 24] for path in _paths(change, hours, random))
    risk = random.normal(size=len(times))
    cycle = daily_cycle * np.sin(2 * np.pi * (times % DAY) / DAY)
    log_odds = logit(rate) + shift + cycle + random.uniform(0.9, 1.6) * (1 + slope) * risk
    truth = expit(log_odds + bend * (np.sqrt(1 + 4 * risk**2) - 2))
    scores = expit(random.uniform(-1, 1) + 2 * np.sinh(0.7 * risk) + 0.5 * risk)
    return Stream(scores, (random.random(len(times)) < truth).astype(np.int8), times, START, truth)


def _paths(change: str, day: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The change of the shift, the slope and the bend at each `day`, which counts from the start in hours' steps."""
    shift, slope, bend = paths = np.zeros((3, len(day)))
    last = day[-1]

    def size(low: float, high: float) -> float:
        return random.choice([-1, 1]) * random.uniform(low, high)

    def daily_noise(deviation: float) -> np.ndarray:
        return random.normal(0, deviation, len(day) // 24).repeat(24)

    def since() -> np.ndarray:
        return day > random.uniform(0.05, 0.9) * last

    if change in ("jumps", "all at once"):
        for _ in range(random.integers(1, 4)):
            shift += size(0.3, 0.9) * since()
        slope += size(0.1, 0.3) * since()
    if change == "trend":
        elapsed = np.maximum(day - random.uniform(-10, 30), 0) / SERVED_DAYS
        shift += size(0.5, 1.5) * elapsed
        slope -= random.uniform(0, 0.4) * elapsed
    if change in ("wander", "all at once"):
        shift += daily_noise(random.uniform(0.02, 0.09)).cumsum() / 24
        slope += daily_noise(random.uniform(0, 0.02)).cumsum() / 24
    if change in ("weekends", "all at once"):
        shift += size(0.2, 0.5) * (day % 7 >= 5)
    if change in ("noise", "all at once"):
        shift += daily_noise(random.uniform(0.08, 0.22))
    if change == "incidents":
        for begins in random.uniform(0, last, 4):
            shift += size(0.5, 1.2) * ((day > begins) & (day < begins + random.uniform(1, 8)))
    if change == "new shape":
        bend += size(0.2, 0.45) * since()
    return paths
