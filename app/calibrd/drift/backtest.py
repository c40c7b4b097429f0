"""Replays the loop on past rows: one fit, then the service's own refit at each tick of a schedule."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from calibrd.answers import Answer
from calibrd.calibrator import Calibrator
from calibrd.clock import DAY, HOUR, iso
from calibrd.cron import next_tick
from calibrd.data.sample import UNLABELLED, Bools, Calibrated, Ints, Sample
from calibrd.data.weights import row_weights
from calibrd.drift.backtest_result import Backtest, compare_policies, seasons_found
from calibrd.drift.history import History
from calibrd.drift.refit import Policy, Refitted, refit
from calibrd.errors import BadData
from calibrd.maps import load_method_map

Progress = Callable[[int, int], None]  # takes the rows served so far, and the rows to serve


@dataclass(frozen=True)
class Schedule:
    start: int
    cron: str
    timezone: str
    silence_is_negative: bool


@dataclass
class _Service:
    """The state that the service would hold."""

    history: History
    policy: Policy
    schedule: Schedule
    live: Calibrator
    created_at: int
    live_number: int = 1
    newest_number: int = 1
    refits: list[Answer] = field(default_factory=list)
    last_inputs: list[int] = field(default_factory=list)

    def tick(self, serves: range) -> None:
        """Refits, unless no row has come, matured or left the window since the last time."""
        span = self.policy.span(self.live, serves.start)
        inputs = self.history.times.searchsorted([span.start, span.stop, serves.start]).tolist()
        if inputs == self.last_inputs:
            return
        self.last_inputs = inputs
        outcome, reason, made, _ = self.refit(self.policy, serves)
        self.newest_number += made is not None
        number = None if made is None else self.newest_number
        self.refits.append(Answer(time=iso(serves.start), outcome=outcome, reason=reason, version=number))
        if outcome == "promoted" and made is not None:
            self.live, self.live_number, self.created_at = made, self.newest_number, serves.start

    def refit(self, policy: Policy, serves: range) -> Refitted:
        until = None
        if self.schedule.silence_is_negative:  # as in the service, up to an hour past the last label that has come
            mature = self.history.between(0, serves.start - policy.label_delay)
            until = int(mature.times.max(where=mature.sample.labels > UNLABELLED, initial=0)) + HOUR
        return refit(self.live, self.history, policy, created_at=self.created_at, serves=serves, silence_until=until)

    def with_seasons(self) -> Calibrator:
        """The version that would be live after every label has come, if `seasonal` were set."""
        if self.policy.seasonal is not None:
            return self.live
        now = int(self.history.times[-1]) + 1 + self.policy.label_delay
        policy = replace(self.policy, window=None, promote="if_better", seasonal=self.schedule.timezone)
        return self.refit(policy, range(now, now + DAY)).calibrator or self.live


def replay(
    sample: Sample, fit: Callable[[Sample], Calibrator], policy: Policy, schedule: Schedule, progress: Progress | None
) -> Backtest:
    """The sample's rows have times, are in any order, and may be unlabelled or excluded. `fit` makes version 1."""
    assert sample.times is not None
    order = np.argsort(sample.times, kind="stable")
    ordered = sample.take(order)
    first = _first_served(ordered, schedule.start)
    usable = ordered.take(row_weights(ordered) > 0)
    assert usable.times is not None
    history = History(usable, usable.times + policy.label_delay)
    fitted, _ = _with_outcomes(history.between(0, schedule.start - policy.label_delay).sample, schedule)
    if not len(fitted):
        detail = f"No row has its label by {iso(schedule.start)}, so there is nothing to fit. Choose a later `start`."
        raise BadData("too_few_rows", detail, "start")

    initial, later = fit(fitted), ordered.take(slice(first, None))
    assert later.times is not None
    if policy.tracks(initial):  # every version then shares one method's map, so each row goes through it once
        history = replace(history, fitted=load_method_map(initial.params)(usable.scores, usable.groups))
    service = _Service(history, policy, schedule, initial, schedule.start)
    answers, versions = [], np.empty(len(later), np.int32)
    for serves, rows in _turns(later.times, schedule, policy.label_delay + len(policy.span(initial, schedule.start))):
        if serves.start > schedule.start:
            service.tick(serves)
        if len(part := later.take(rows)):
            answers.append(service.live.apply(part.scores, part.groups, part.times))
            versions[rows] = service.live_number
        if progress is not None:
            progress(rows.stop, len(later))

    columns = zip(*answers, strict=True)
    served = Calibrated._make(None if parts[0] is None else np.concatenate(parts) for parts in columns)
    judged, is_judged = _with_outcomes(later, schedule)
    summary = {
        "method": initial.method,
        "start": iso(schedule.start),
        "fitted_rows": len(fitted),
        "rows": len(later),
        **compare_policies(judged, served.take(is_judged), initial),
        "seasonal": policy.seasonal,
        "seasons": seasons_found(service.with_seasons(), later),
        "warnings": initial.warnings,
    }
    as_given = np.argsort(order[first:])
    probabilities = initial.signature.as_answered(served).probabilities[as_given]
    return Backtest(probabilities, versions[as_given], Answer.of(summary), service.refits, service.live)


def _first_served(ordered: Sample, start: int) -> int:
    assert ordered.times is not None
    first = int(ordered.times.searchsorted(start))
    if not 0 < first < len(ordered):
        span = f"The rows run from {iso(int(ordered.times[0]))} to {iso(int(ordered.times[-1]))}"
        raise BadData("bad_time", f"{span}, and `start` must lie between those, but it is {iso(start)}.", "start")
    return first


def _turns(times: Ints, schedule: Schedule, memory: int) -> Iterator[tuple[range, slice]]:
    """Each span of time from one tick to the next, and its rows. Ticks with no row within `memory` are passed over."""
    now, first = schedule.start, 0
    while first < len(times):
        is_idle = (times[first - 1] if first else schedule.start) < now - memory
        tick = next_tick(schedule.cron, schedule.timezone, max(now, int(times[first])) if is_idle else now)
        end = int(times.searchsorted(tick))
        yield range(now, tick), slice(first, end)
        now, first = tick, end


def _with_outcomes(sample: Sample, schedule: Schedule) -> tuple[Sample, Bools]:
    """The rows that have a weight and a known outcome, and which those are."""
    if schedule.silence_is_negative:
        sample = replace(sample, labels=np.where(sample.labels == UNLABELLED, 0, sample.labels))
    is_known = (sample.labels > UNLABELLED) & (row_weights(sample) > 0)
    return sample.take(is_known), is_known
