"""Times calls in this process, side by side."""

import math
import signal
import time
from collections.abc import Callable, Mapping
from statistics import median

from benchmarks.speed.results import Reading

Call = Callable[[], object]

ROUNDS = 7
ROUND_SECONDS = 0.01  # a quick call is repeated for this long in each round
RACE_SECONDS = 1.0  # no new round begins after this
PATIENCE_SECONDS = 0.5  # no rival is stopped sooner


class _OutOfTime(BaseException):
    """Not an Exception, which a library might swallow."""


def race(ours: Call, rivals: Mapping[str, Call], speedup: float = 2) -> tuple[float, dict[str, Reading]]:
    """Median CPU seconds per call, over interleaved rounds.

    A rival is stopped once it has taken twice as long as the fastest so far, or once it is clearly `speedup` times
    slower than ours.
    """
    our_time = _once(ours).value
    limit = max(PATIENCE_SECONDS, 1.5 * speedup * our_time)
    readings = {}
    for name, call in rivals.items():
        reading = readings[name] = _once(call, limit)
        if not reading.cut_short:
            limit = min(limit, max(PATIENCE_SECONDS, 2 * reading.value))
    finished = {name: reading.value for name, reading in readings.items() if not reading.cut_short}
    calls = {None: (ours, our_time)} | {name: (rivals[name], first) for name, first in finished.items()}
    times = {name: [first] for name, (_, first) in calls.items()}
    deadline = time.process_time() + RACE_SECONDS - our_time - sum(finished.values())
    for _ in range(ROUNDS - 1):
        if time.process_time() > deadline:
            break
        for name, (call, first) in calls.items():
            times[name].append(_mean(call, math.ceil(ROUND_SECONDS / first)))
    return median(times.pop(None)), readings | {name: Reading(median(each)) for name, each in times.items()}


def wall_time(call: Call, seconds: float = 0.5) -> float:
    """The median over as many calls as begin within `seconds`: at least one, and at most 25."""
    times: list[float] = []
    while len(times) < 25 and sum(times) <= seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return median(times)


def _mean(call: Call, count: int) -> float:
    """By the process's clock, as pyarrow works on threads of its own even when it is told not to."""
    start = time.process_time()
    for _ in range(count):
        call()
    return (time.process_time() - start) / count


def _once(call: Call, limit: float = 0) -> Reading:
    """A limit of 0 is none. The thread's clock is read, as the process's moves in whole ticks while a timer is set."""

    def stop(*_: object) -> None:
        raise _OutOfTime

    signal.signal(signal.SIGPROF, stop)
    start = time.thread_time()
    try:
        signal.setitimer(signal.ITIMER_PROF, limit)
        try:
            call()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    except _OutOfTime:
        return Reading(time.thread_time() - start, cut_short=True)
    return Reading(time.thread_time() - start)
