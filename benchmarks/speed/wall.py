"""Times calls by the clock on the wall, side by side, for work that other processes take part in."""

import time
from collections.abc import Mapping
from statistics import median

from benchmarks.speed.results import Reading
from benchmarks.speed.timing import Call

FEWEST_ROUNDS, MOST_ROUNDS, RACE_SECONDS = 3, 15, 3.0


def wall_race(ours: Call, rivals: Mapping[str, Call], repeats: int = 1) -> tuple[float, dict[str, Reading]]:
    """Median seconds per call, over interleaved rounds of so many calls each."""
    calls = {None: ours, **rivals}
    times: dict[str | None, list[float]] = {name: [] for name in calls}
    deadline = time.perf_counter() + RACE_SECONDS
    for finished in range(MOST_ROUNDS):
        if finished >= FEWEST_ROUNDS and time.perf_counter() > deadline:
            break
        for name, call in calls.items():
            start = time.perf_counter()
            for _ in range(repeats):
                call()
            times[name].append((time.perf_counter() - start) / repeats)
    return median(times.pop(None)), {name: Reading(median(each)) for name, each in times.items()}
