"""The default refit: a forecast of the map that will hold next, as a correction to the last fit's map.

It is worked out afresh from the window's rows each time, so a late, corrected or erased label needs no special care.
"""

import json
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from calibrd.calibrator import Calibrator
from calibrd.corrections import Correction
from calibrd.data.sample import UNKNOWN_CLASS, Calibrated, Floats, Sample, Selection
from calibrd.data.weights import row_weights
from calibrd.drift.binary import FREE_COEFFICIENTS, compressed_logit, track_binary
from calibrd.drift.coefficients import Setting
from calibrd.drift.history import History, Unfit, sketch_of_fit, sound_rows, weights_as_counts
from calibrd.drift.multiclass import track_classes
from calibrd.drift.timeline import Timeline, thin_by_age
from calibrd.maps import load_method_map, with_correction
from calibrd.methods.method import Params, nest, unnest
from calibrd.methods.table import find_method

FEWEST_ROWS = 20
# Multiclass rows cannot be pooled, so the older days are thinned: to a tenth of all scores, within these bounds.
KEPT_VALUES, FEWEST_THINNED_ROWS = (300_000, 4_000_000), 10_000
DISAGREEMENT = 14.0  # a χ² with two degrees of freedom exceeds this once in a thousand
ADJUSTED_ROWS = 1_000  # a stated prevalence is trusted as far as so many rows would be

# Summed over the rows, a gain must reach so many nats. That is about what chance gives a right map's refit, and keeps a
# steady stream's versions few. Once the map is clearly on the move, each step along with it is a real gain. While the
# newest labels are suspect, more is asked. Tuned on simulated streams.
EVIDENCE, EVIDENCE_ON_THE_MOVE, SUSPECT_EVIDENCE = 2.0, 0.15, 8.0
CLEARLY_MOVING = 0.4  # the chance of being at rest, below which less is asked

_TOO_FEW = f"A refit needs {FEWEST_ROWS} rows with sound labels that the last fit has not seen."


@dataclass(frozen=True)
class Origin:
    """The fit or adjustment from which a line of tracked versions began. Each of them stores it."""

    correction: Correction
    rows: int
    created_at: int
    fitted_through: int | None
    sketch: str | None  # of the fit's rows, as JSON

    @classmethod
    def of(cls, version: Calibrator, created_at: int) -> Self:
        if stored := unnest("origin", version.params):
            correction = Correction.from_params(stored)
            return cls(
                correction, stored["rows"], stored["created_at"], stored.get("fitted_through"), stored.get("sketch")
            )
        correction, rows, sketch = Correction.from_params(version.params), version.rows or 0, sketch_of_fit(version)
        if correction.shift is not None:
            rows = min(rows, ADJUSTED_ROWS)
        elif version.method == "identity":  # it has learnt nothing from any row
            rows, sketch = 0, None
        return cls(correction, rows, created_at, version.fitted_through, json.dumps(sketch) if sketch else None)

    def to_params(self) -> Params:
        known = {name: value for name, value in vars(self).items() if isinstance(value, int | str)}
        return nest("origin", known | self.correction.to_params())


class Forecasted(NamedTuple):
    params: Params
    sample: Sample  # the rows that it learnt from
    fitted: Calibrated  # the answers for them of the method's map, without any correction
    least_gain: float  # in log-loss per row, below which the map may differ from the live one by chance


def forecast_map(
    live: Calibrator,
    origin: Origin,
    history: History,
    window: range,
    serves: range,
    timezone: str | None,
    notes: list[str],
) -> Forecasted:
    """`history` holds the labelled rows of the span of time `window`. The map is for the span `serves`."""
    history = _with_repeats_as_seen(history, origin)
    if len(history) < FEWEST_ROWS:
        raise Unfit(_TOO_FEW)
    available = len(history)
    if live.signature.traits.picks_class:
        values = int(np.clip(history.sample.scores.size // 10, *KEPT_VALUES))
        history = history.take(
            thin_by_age(history.times, max(values // history.sample.class_count, FEWEST_THINNED_ROWS))
        )
    answer = history.fitted or load_method_map(live.params)(history.sample.scores, history.sample.groups)
    history = replace(history, fitted=None)
    kept, own_rows = _without_overruled_rows(history, answer, origin, origin.rows * len(history) // available)
    history, answer = history.take(kept), answer.take(kept)
    if np.count_nonzero(history.sample.labels != UNKNOWN_CLASS) < FEWEST_ROWS:
        raise Unfit(_TOO_FEW)
    sound, is_suspect = sound_rows(history, answer, notes)
    history, answer = history.take(sound), answer.take(sound)
    sample = history.sample
    if np.count_nonzero(sample.labels != UNKNOWN_CLASS) < FEWEST_ROWS:
        raise Unfit(_TOO_FEW)

    rows = replace(sample, weights=weights_as_counts(sample, answer.probabilities))
    timeline = Timeline.of(history.times, window.stop, serves, timezone)
    known_weekly = origin.correction.weekly if origin.correction.timezone == timezone else None
    fit_share = max(origin.rows - own_rows, 0) / len(sample)
    setting = Setting(timeline, timezone, known_weekly, fit_share, has_own_rows=own_rows > origin.rows / 2)
    # What was learnt from rows that have left the window lives on in the live version.
    latest = Correction.from_params(live.params)
    guess = latest if window.start > origin.created_at else origin.correction
    if answer.predicted is None:
        tracked = track_binary(replace(rows, scores=answer.probabilities), origin.correction, guess, setting)
    else:
        tracked = track_classes(rows, answer, guess, setting, _keeps_class(live))
    params = with_correction(live.params, tracked.correction) | origin.to_params()
    worth = len(rows) if rows.weights is None else float(rows.weights.sum())
    return Forecasted(params, sample, answer, _needed_evidence(tracked.at_rest, is_suspect) / worth)


def _with_repeats_as_seen(history: History, origin: Origin) -> History:
    """The fit's own rows are no news when they are sent again. If they were stamped anew, they are left out."""
    is_repeat = history.repeat_fit(json.loads(origin.sketch or "null"))
    if not is_repeat.any():
        return history
    history = replace(history, known_at=np.where(is_repeat, origin.created_at - 1, history.known_at))
    return history.take(~is_repeat | (history.times < origin.created_at))


def _needed_evidence(at_rest: Floats, is_suspect: bool) -> float:
    """The more coefficients there are, the more chance gives them, and the likelier one is to seem to move."""
    multiplicity = max(len(at_rest) / FREE_COEFFICIENTS, 1)
    if is_suspect:
        return SUSPECT_EVIDENCE + EVIDENCE * (multiplicity - 1)
    stillness = min(float(at_rest.min()) * multiplicity / CLEARLY_MOVING, 1)
    return max(EVIDENCE * stillness, EVIDENCE_ON_THE_MOVE) * multiplicity


def _keeps_class(version: Calibrator) -> bool:
    """Whoever chose a method that never changes the predicted class can go on relying on that."""
    promised = "keeps the predicted class" in find_method(version.method, "multiclass").guarantees
    return (promised and version.method != "identity") or bool(version.options.get("preserve_accuracy"))


def _without_overruled_rows(
    history: History, answer: Calibrated, origin: Origin, fit_rows: int
) -> tuple[Selection, int]:
    """The rows to keep, and how many of them the origin had seen.

    The fit's own rows show how the stream behaves from day to day. But if the rows from before a fit disagree with
    it, then it was made on others, and on purpose.
    """
    if not origin.rows:
        return slice(None), 0
    is_seen = history.seen_by(origin.created_at, origin.fitted_through)
    seen = np.flatnonzero(is_seen)
    own = seen[max(len(seen) - fit_rows, 0) :]
    if len(own):
        rows = slice(own[0], own[-1] + 1) if own[-1] - own[0] < len(own) else own  # a slice copies nothing
        sample = history.sample.take(rows)
        if _disagreement(sample, origin.correction(answer.take(rows), sample.groups, sample.times)) < DISAGREEMENT:
            is_seen[own] = False
        else:
            own = own[:0]
    return ~is_seen if len(own) < len(seen) else slice(None), len(own)


def _disagreement(sample: Sample, answer: Calibrated) -> float:
    """The score statistic for a shift and a slope of the log-odds, and for the class whose count is furthest off."""
    weights, of_classes = row_weights(sample), 0.0
    probabilities, outcomes = answer.probabilities, sample.labels == 1
    if answer.confidence is not None:
        known = weights * (sample.labels != UNKNOWN_CLASS)
        excess = np.bincount(np.maximum(sample.labels, 0), known, sample.class_count) - known @ probabilities
        of_classes = (excess**2 / (known**2 @ probabilities + 1e-12)).max() - 2 * np.log(sample.class_count)
        probabilities, outcomes = answer.confidence, sample.labels == answer.predicted
    features = np.array([weights, weights * compressed_logit(probabilities)])
    slope = features @ (outcomes - probabilities)
    variance = (features * probabilities * (1 - probabilities)) @ features.T
    return max(float(slope @ np.linalg.lstsq(variance, slope)[0]), of_classes)
