"""Replays the loop on past rows: one fit, then the service's own refit at each tick of a schedule."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from calibrd import display
from calibrd.answers import Answer
from calibrd.calibrator import Calibrator
from calibrd.clock import HOUR, iso
from calibrd.corrections import Correction
from calibrd.cron import next_tick
from calibrd.data.sample import EXCLUDED, UNLABELLED, Calibrated, Floats, Ints, Sample
from calibrd.data.weights import row_weights
from calibrd.drift.history import History
from calibrd.drift.promotion import NOTICEABLE, describe_seasons, expected_gain
from calibrd.drift.refit import Policy, refit
from calibrd.errors import BadData
from calibrd.maps import load_map, with_correction
from calibrd.metrics.forecasts import forecasts_of, mean_losses, uncalibrated

Progress = Callable[[int, int], None]  # takes the rows served so far, and the rows to serve

SEASON_ROWS = 20_000  # enough to tell what the seasons' offsets are worth
_TITLES = {"loop": "The loop", "never_refitted": "Never refitting", "raw": "Raw scores"}


@dataclass(frozen=True)
class Schedule:
    start: int
    cron: str
    timezone: str
    silence_is_negative: bool


@dataclass(frozen=True, repr=False)
class Backtest:
    """What the loop would have served. It prints, and shows in a notebook, as a summary.

    Attributes
    ----------
    probabilities : ndarray of shape (m,) or (m, K)
        For each row from `start` on, in the order given.
    versions : ndarray of shape (m,)
        The version that served each of them. The first fit is 1.
    summary : dict
        `loop`, `never_refitted` and `raw`, each with `log_loss` and `brier`; `gain`, the log-loss that the loop saved,
        with `gain_low` and `gain_high`; and `seasons`, the pattern by hour and weekday if the rows show one.
    refits : list of dict
        Each refit's `time`, `outcome`, `reason`, and the `version` that it made.
    calibrator : Calibrator
        The last live version.

    Examples
    --------
    See `calibrd.backtest`.
    """

    probabilities: Floats
    versions: Ints
    summary: Answer
    refits: list[Answer]
    calibrator: Calibrator

    def __repr__(self) -> str:
        return display.as_text(self.paragraphs())

    def _repr_html_(self) -> str:
        return display.as_html(self.paragraphs())

    def paragraphs(self) -> list[display.Paragraph]:
        """The summary, for `calibrd.display`."""
        summary, outcomes = self.summary, Counter(refit.outcome for refit in self.refits)
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common())
        parts: list[display.Paragraph] = [
            f"Fitted by {summary.method} on {summary.fitted_rows:,} rows before {summary.start}, then served "
            f"{summary.rows:,} rows with {len(self.refits):,} refits{f' ({counts})' if counts else ''}."
        ]
        if summary.loop is not None:
            rows = [
                [title, display.number(summary[side].log_loss), display.number(summary[side].brier)]
                for side, title in _TITLES.items()
                if summary[side] is not None
            ]
            parts += [display.Table([["Lower is better", "Log-loss", "Brier"], *rows], "<>>"), _verdict(summary)]
        parts.append(_advice_on_seasons(summary))
        for outcome, verb in (("promoted", "Promoted"), ("skipped", "Skipped")):
            last = [refit for refit in self.refits if refit.outcome == outcome][-1:]
            parts += [f"Last {verb.lower()}, at {refit.time}: {refit.reason}" for refit in last]
        return parts + display.columns_read(summary) + display.warnings(summary)


class _Turn(NamedTuple):
    """A refit, and the rows that are served until the next."""

    serves: range
    rows: slice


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
    fitted = _with_outcomes(history.between(0, schedule.start - policy.label_delay).sample, schedule)
    if not len(fitted):
        detail = f"No row has its label by {iso(schedule.start)}, so there is nothing to fit. Choose a later `start`."
        raise BadData("too_few_rows", detail, "start")

    live = initial = fit(fitted)
    later = ordered.take(slice(first, None))
    assert later.times is not None
    label_times = history.times[usable.labels > UNLABELLED]
    created_at, live_number, newest_number = schedule.start, 1, 1
    answers, versions, refits, last_inputs = [], np.empty(len(later), np.int32), [], None

    def silence_until(now: int) -> int | None:
        """As in the service, silence counts only up to an hour past the last label that has come."""
        newest = int(label_times.searchsorted(now - policy.label_delay))
        return int(label_times[newest - 1]) + HOUR if schedule.silence_is_negative and newest else None

    for serves, rows in _turns(later.times, schedule, policy.label_delay + len(policy.span(live, schedule.start))):
        span = policy.span(live, serves.start)
        inputs = history.times.searchsorted([span.start, span.stop, serves.start]).tolist()
        if serves.start > schedule.start and inputs != last_inputs:
            until = silence_until(serves.start)
            result = refit(live, history, policy, created_at=created_at, serves=serves, silence_until=until)
            newest_number += result.calibrator is not None
            made = None if result.calibrator is None else newest_number
            refits.append(Answer(time=iso(serves.start), outcome=result.outcome, reason=result.reason, version=made))
            if result.outcome == "promoted" and result.calibrator is not None:
                live, live_number, created_at = result.calibrator, newest_number, serves.start
        last_inputs = inputs
        if rows.stop > rows.start:
            part = later.take(rows)
            answers.append(live.apply(part.scores, part.groups, part.times))
            versions[rows] = live_number
        if progress is not None:
            progress(rows.stop, len(later))

    served = Calibrated._make(
        None if parts[0] is None else np.concatenate(parts) for parts in zip(*answers, strict=True)
    )
    now = int(later.times[-1]) + 1 + policy.label_delay
    seasonal = live
    if policy.seasonal is None:
        trial = Policy(label_delay=policy.label_delay, min_coverage=policy.min_coverage, seasonal=schedule.timezone)
        serves, until = range(now, now + 24 * HOUR), silence_until(now)
        seasonal = (
            refit(live, history, trial, created_at=created_at, serves=serves, silence_until=until).calibrator or live
        )
    summary = {
        "method": initial.method,
        "start": iso(schedule.start),
        "fitted_rows": len(fitted),
        "rows": len(later),
        **_figures(later, served, initial, schedule),
        "seasonal": policy.seasonal,
        "seasons": _seasons(seasonal, later),
        "warnings": initial.warnings,
    }
    as_given = np.argsort(order[first:])
    probabilities = live.signature.as_answered(served).probabilities[as_given]
    return Backtest(probabilities, versions[as_given], Answer.of(summary), refits, live)


def _first_served(ordered: Sample, start: int) -> int:
    assert ordered.times is not None
    first = int(ordered.times.searchsorted(start))
    if not 0 < first < len(ordered):
        span = f"The rows run from {iso(int(ordered.times[0]))} to {iso(int(ordered.times[-1]))}"
        raise BadData("bad_time", f"{span}, and `start` must lie between those, but it is {iso(start)}.", "start")
    return first


def _turns(times: Ints, schedule: Schedule, memory: int) -> Iterator[_Turn]:
    """From the start to the first tick, then from tick to tick. Ticks with no row within `memory` are passed over."""
    now, first = schedule.start, 0
    while first < len(times):
        is_idle = (times[first - 1] if first else schedule.start) < now - memory
        tick = next_tick(schedule.cron, schedule.timezone, max(now, int(times[first])) if is_idle else now)
        end = int(times.searchsorted(tick))
        yield _Turn(range(now, tick), slice(first, end))
        now, first = tick, end


def _with_outcomes(sample: Sample, schedule: Schedule) -> Sample:
    if schedule.silence_is_negative:
        sample = replace(sample, labels=np.where(sample.labels == UNLABELLED, 0, sample.labels))
    return sample.take(sample.labels > UNLABELLED)


def _figures(later: Sample, served: Calibrated, initial: Calibrator, schedule: Schedule) -> dict[str, Any]:
    is_known = (later.labels != EXCLUDED) if schedule.silence_is_negative else (later.labels > UNLABELLED)
    is_judged = is_known & (row_weights(later) > 0)
    rows = _with_outcomes(later.take(is_judged), schedule)
    if not len(rows):
        return dict.fromkeys([*_TITLES, "gain", "gain_low", "gain_high"])
    answers = (
        served.take(is_judged),
        initial.apply(rows.scores, rows.groups, rows.times),
        uncalibrated(rows.scores, rows.score_type),
    )
    loop, never, raw = (None if answer is None else forecasts_of(answer, rows.labels) for answer in answers)
    assert loop is not None
    assert never is not None
    losses = [None if side is None else mean_losses(side, rows.weights) for side in (loop, never, raw)]
    figures = [None if side is None else {"log_loss": side.log_loss, "brier": side.brier} for side in losses]
    return dict(zip(_TITLES, figures, strict=True)) | _gain(never.log_losses - loop.log_losses, row_weights(rows))


def _gain(gains: Floats, weights: Floats) -> dict[str, float | None]:
    """The mean gain, with a 95% interval from 20 stretches of time, since neighbouring rows are alike."""
    mean = float(np.average(gains, weights=weights))
    if len(gains) < 20:
        return {"gain": mean, "gain_low": None, "gain_high": None}
    sums = np.add.reduceat((gains - mean) * weights, np.arange(20) * len(gains) // 20)
    margin = 2.09 * float(np.sqrt(sums @ sums * 20 / 19) / weights.sum())  # Student's t with 19 degrees of freedom
    return {"gain": mean, "gain_low": mean - margin, "gain_high": mean + margin}


def _seasons(version: Calibrator, later: Sample) -> dict[str, Any] | None:
    """The version's offsets by hour and weekday in words, and the log-loss that they save if they are right."""
    correction = Correction.from_params(version.params)
    if correction.weekly is None:
        return None
    rows = later.take(
        np.random.default_rng(0).integers(len(later), size=min(SEASON_ROWS, 100 * SEASON_ROWS // later.class_count))
    )
    plain = load_map(with_correction(version.params, replace(correction, weekly=None)))
    before, after = plain(rows.scores, rows.groups), version.apply(rows.scores, rows.groups, rows.times)
    gain = expected_gain(before, after, row_weights(rows))
    if gain.expected <= gain.needed:
        return None
    return {"timezone": correction.timezone, "pattern": describe_seasons(correction.weekly), "gain": gain.expected}


def _verdict(summary: Answer) -> str:
    gain, never = summary.gain, summary.never_refitted.log_loss
    if abs(gain) <= NOTICEABLE * never:
        return "Refitting would have made no difference: the first fit held."
    size = f"{abs(gain):.2g} ({100 * abs(gain) / never:.2g}%)"
    sentence = f"Beside never refitting, the loop would have {'lowered' if gain > 0 else 'raised'} log-loss by {size}"
    if summary.gain_low is None or summary.gain_low <= 0 <= summary.gain_high:
        return f"{sentence}, which could be chance."
    return f"{sentence}, which is more than chance."


def _advice_on_seasons(summary: Answer) -> str:
    seasons = summary.seasons
    if seasons is None:
        return "The rows show no pattern by hour or weekday, so `seasonal` would not help."
    found = f"At the same score, {seasons.pattern} ({seasons.timezone})."
    if summary.seasonal is not None:
        return f"{found} Allowing for that lowers log-loss by about {seasons.gain:.2g}."
    return f"{found} The setting `seasonal` would help, by about {seasons.gain:.2g} in log-loss. Backtest with it too."
