"""A calibrator's figures step by step through time."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import sqlalchemy as sa

from calibrd.clock import DAY, HOUR, MINUTE, iso
from calibrd.data.sample import ScoreType
from calibrd.data.stored import StoredRows
from calibrd.decisions.verdicts import verdict_figures
from calibrd.errors import BadData
from calibrd.metrics.figures import Analysis, Evidence, Figures
from calibrd.metrics.forecasts import forecasts_of, uncalibrated
from calibrd.metrics.report import evidence_of
from calibrd.metrics.table import metric_names
from calibrd.server.services.judged_rows import are_few, counted, judged_sample
from calibrd.server.services.maturity import mature_window, silence_is_negative
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rollups.reading import count_labels, labelled, means_by_slot, pools_of, sums_by_cell
from calibrd.server.store.rollups.tally import SLOT_SHIFT, VIEW_SHIFT, Part, Tally, View
from calibrd.server.store.rollups.updates import label_counts
from calibrd.server.store.rollups.windows import read_window
from calibrd.server.store.rows.reading import read_rows
from calibrd.server.store.versions import get_version

MAX_STEPS = 2500
USUAL_STEPS = 100

_USUAL = (HOUR, 3 * HOUR, 6 * HOUR, DAY, 7 * DAY)
_METRICS, _DECISION_METRICS = metric_names("series"), metric_names("decision")
_NEED_NO_LABELS = ("selected", "set_size")
_PREFIXES = {View.SERVED: "", View.RAW: "raw_"}
_NO_FIGURES = {
    "rows": 0,
    **dict.fromkeys(prefix + name for prefix in _PREFIXES.values() for name in _METRICS),
    **dict.fromkeys(_DECISION_METRICS),
}

Steps = Iterator[tuple[View, list[int], Evidence]]  # the slots that have labelled rows, and those rows


def series(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    now: int,
    *,
    start: int | None = None,
    end: int | None = None,
    step: int | None = None,
    version: int | None = None,
) -> list[Figures]:
    """A point for each step that holds a prediction, oldest first. Its fields are `SeriesPoint`'s.

    If `end` lies past the mature rows, the younger ones count in the figures that need no labels.
    """
    if version is not None:
        get_version(connection, calibrator, version)
    start, mature_end = mature_window(calibrator, start, end, now)
    boundaries = _boundaries(start, max(mature_end, end or start), step)
    negative = silence_is_negative(connection, calibrator, now)
    tally = mature = read_window(connection, calibrator, boundaries, [Part.OVERALL], version).tally
    if mature_end < boundaries[-1]:
        cut = [*(time for time in boundaries if time < mature_end), mature_end]
        mature = read_window(connection, calibrator, cut, [Part.OVERALL], version).tally
    counts, mature_counts = (count_labels(each, View.SERVED, len(boundaries) - 1) for each in (tally, mature))
    means = (means_by_slot(tally.of_view(view), len(counts)).tolist() for view in (View.SERVED, View.SCORES))
    points = {
        slot: {
            "time": iso(boundaries[slot]),
            "predictions": sum(count),
            "coverage": mature_counts[slot].coverage(negative),
            "mean_probability": None if math.isnan(probability) else min(max(probability, 0.0), 1.0),
            "mean_score": None if math.isnan(score) else score,
            **_NO_FIGURES,
        }
        for slot, (count, probability, score) in enumerate(zip(counts, *means, strict=True))
        if any(count)
    }
    judged = labelled(mature, negative)
    if are_few(sum(label_counts(connection, calibrator, start, mature_end)), calibrator.signature):
        rows = read_rows(connection, calibrator, start, mature_end)
        rows = rows if version is None else rows.take(rows.versions == version)
        steps = _steps_of_rows(rows, boundaries, calibrator.signature.score_type, negative)
    else:
        steps = _steps_of_tally(judged)
    for view, slots, evidence in steps:
        for slot, record in zip(slots, Analysis(evidence).records(["rows", *_METRICS]), strict=True):
            points[slot]["rows"] = record.pop("rows")
            points[slot] |= {_PREFIXES[view] + name: value for name, value in record.items()}
    for source, names in ((judged, _DECISION_METRICS), (tally, _NEED_NO_LABELS)):
        for slot, figures in _decisions(source.of_view(View.DECISIONS)):
            points[slot] |= {name: figures.get(name) for name in names}
    return list(points.values())


def _boundaries(start: int, end: int, step: int | None) -> list[int]:
    """Steps begin on round times, so that they are whole buckets; the first and last may be cut short."""
    if step is None:
        shortest = (end - start) / USUAL_STEPS
        step = next((usual for usual in _USUAL if usual >= shortest), math.ceil(shortest / _USUAL[-1]) * _USUAL[-1])
    if step < MINUTE or step % MINUTE:
        raise BadData("bad_step", "`step` must be a whole number of minutes, such as PT15M, PT6H or P1D.", "step")
    if (end - start) / step > MAX_STEPS:
        detail = f"The window holds {math.ceil((end - start) / step):,} such steps, and the most is {MAX_STEPS:,}."
        raise BadData("too_many_steps", f"{detail} Lengthen `step`, or leave it out.", "step")
    origin = start - start % math.gcd(step, DAY)
    return [start, *range(origin + step, end, step), end]


def _steps_of_rows(rows: StoredRows, boundaries: Sequence[int], score_type: ScoreType, negative: bool) -> Steps:
    """As a report on each step's rows would have them."""
    sample, served = judged_sample(counted(rows, score_type, negative), score_type)
    if len(sample):
        assert sample.times is not None
        slots = np.searchsorted(boundaries, sample.times, side="right") - 1
        for view, answer in zip(_PREFIXES, (served, uncalibrated(sample.scores, score_type)), strict=True):
            if answer is not None:
                yield view, np.unique(slots).tolist(), evidence_of(sample, forecasts_of(answer, sample.labels), slots)


def _steps_of_tally(tally: Tally) -> Steps:
    for view in _PREFIXES:
        if pools := pools_of(tally.of_view(view), by_slot=True):
            yield view, (pools.subsets >> SLOT_SHIFT - VIEW_SHIFT).tolist(), pools.evidence


def _decisions(tally: Tally) -> Iterator[tuple[int, Figures]]:
    slots, verdicts, sums = sums_by_cell(tally)
    for slot in np.unique(slots).tolist():
        pools = slice(*slots.searchsorted([slot, slot + 1]))
        yield slot, verdict_figures(verdicts[pools], sums.means[pools], sums.as_weights().take(pools))
