"""Whether a forecast map differs enough from the live one to replace it, and how it differs, in words."""

import calendar
import math
from typing import NamedTuple

import numpy as np

from calibrd.calibrator import Calibrator
from calibrd.corrections import Correction
from calibrd.data.sample import Calibrated, Floats, Sample
from calibrd.data.weights import row_weights
from calibrd.drift.history import class_name
from calibrd.drift.timeline import HOURS
from calibrd.numerics.links import clip_to_open_interval, logit

NOTICEABLE = 2e-5  # as a share of the log-loss, the least gain that anybody would notice
WORTH_SAYING = 0.02  # in log-odds, or as a share of a slope


class Gain(NamedTuple):
    """In log-loss per row."""

    expected: float  # if the forecast is right
    needed: float

    def __str__(self) -> str:
        return f"expected to lower log-loss by {self.expected:.2g}, where {self.needed:.2g} is needed"


def expected_gain(before: Calibrated, after: Calibrated, weights: Floats, least_gain: float = 0) -> Gain:
    """The Kullback–Leibler divergence of the live answers from the forecast ones."""
    gain, loss = _divergence(before.probabilities, after.probabilities, weights)
    if before.confidence is not None and after.confidence is not None:
        # The confidence allows for unknown classes, so it can be wrong while the probabilities are right.
        gain = max(gain, _divergence(before.confidence, after.confidence, weights)[0])
    return Gain(max(gain, 0), max(NOTICEABLE * loss, least_gain))


def _divergence(old: Floats, new: Floats, weights: Floats) -> tuple[float, float]:
    """By how much the old probabilities' log-loss exceeds the new ones' if those are right, and that log-loss."""
    old, new = (clip_to_open_interval(side if side.ndim == 2 else np.c_[side, 1 - side]) for side in (old, new))
    old_loss, new_loss = (-float(np.average(np.vecdot(new, np.log(side)), weights=weights)) for side in (old, new))
    return old_loss - new_loss, new_loss


def describe_change(live: Calibrator, new: Correction, rows: Sample, before: Calibrated, after: Calibrated) -> str:
    """A sentence on how the answers `after` differ from those `before`, for recent `rows`."""
    old, weights = Correction.from_params(live.params), row_weights(rows)
    if before.confidence is None or after.confidence is None:
        clauses = _curve_changes(before.probabilities, after.probabilities, weights)
    else:
        clauses = _class_changes(live, before, after, weights)
    changes = {
        f"{name}={value}": offset - old.groups.get(name, {}).get(value, 0)
        for name, offsets in new.groups.items()
        for value, offset in offsets.items()
    }
    for group in sorted(changes, key=lambda group: -abs(changes[group]))[:3]:
        if abs(changes[group]) > 5 * WORTH_SAYING:
            clauses.append(f"the odds of {group} are multiplied by a further {math.exp(changes[group]):.2f}")
    if new.weekly is not None and (old.weekly is None or np.abs(new.weekly - old.weekly).max() > WORTH_SAYING):
        clauses.append(describe_seasons(new.weekly))
    elif new.weekly is None and old.weekly is not None:
        clauses.append("the offsets by hour and weekday are dropped")
    sentence = "; ".join(clauses) or "the map's shape changes a little"
    return f"{sentence[0].upper()}{sentence[1:]}."


def describe_seasons(weekly: Floats) -> str:
    """A clause on the offsets (168, S) that vary most."""
    offsets = weekly[:, np.ptp(weekly, axis=0).argmax()].reshape(7, HOURS)
    parts = []
    for means, names in (
        (offsets.mean(axis=1), [f"on {day}s" for day in calendar.day_name]),
        (offsets.mean(axis=0), [f"at {hour:02}:00" for hour in range(HOURS)]),
    ):
        if np.ptp(means) > WORTH_SAYING:
            parts.append(
                f"{math.exp(np.ptp(means)):.2f} times as high {names[means.argmax()]} as {names[means.argmin()]}"
            )
    return f"the odds are {', and '.join(parts)}" if parts else "the odds vary a little by hour and weekday"


def _curve_changes(before: Floats, after: Floats, weights: Floats) -> list[str]:
    old_mean, new_mean = np.average([before, after], axis=1, weights=weights)
    clauses = []
    if abs(shift := np.diff(logit(np.array([old_mean, new_mean])))[0]) > WORTH_SAYING / 2:
        clauses.append(f"the mean probability {_moves(old_mean, new_mean)}, or {math.exp(shift):.2f} times the odds")
    if len(before) > 1:
        covariance = np.cov(logit(before), logit(after), aweights=weights * after * (1 - after), ddof=0)
        if covariance[0, 0] > 1e-6 and abs((slope := covariance[0, 1] / covariance[0, 0]) - 1) > WORTH_SAYING:
            effect = "spread further apart" if slope > 1 else "move closer together"
            clauses.append(f"probabilities {effect} (a slope of {slope:.2f} in log-odds)")
    return clauses


def _class_changes(live: Calibrator, before: Calibrated, after: Calibrated, weights: Floats) -> list[str]:
    old, new = (np.average(answer.probabilities, axis=0, weights=weights) for answer in (before, after))
    clauses = [
        f"the share of class {class_name(live, column)} {_moves(old[column], new[column])}"
        for column in np.argsort(-np.abs(new - old))[:2].tolist()
        if abs(new[column] - old[column]) > WORTH_SAYING * old[column]
    ]
    old_mean, new_mean = np.average(np.array([before.confidence, after.confidence]), axis=1, weights=weights)
    if abs(new_mean - old_mean) > 0.001:
        clauses.append(f"the mean confidence {_moves(old_mean, new_mean)}")
    if flipped := np.average(before.predicted != after.predicted, weights=weights):
        clauses.append(f"{100 * flipped:.2g}% of rows get another predicted class")
    return clauses


def _moves(old: float, new: float) -> str:
    return f"{'rises' if new > old else 'falls'} from {100 * old:.3g}% to {100 * new:.3g}%"
