"""Each calibrator's state: the alarm, the score shift, and whether labels and refits keep coming."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from calibrd.clock import HOUR
from calibrd.data.sample import Bools, Ints
from calibrd.drift.alarm import LOOKBACKS, MIN_RARER_ROWS, MIN_ROWS, RANGES, Lookback, examine, first_hour
from calibrd.metrics.cells import Cells
from calibrd.metrics.design_effect import class_weight_ratio
from calibrd.metrics.score_shift import WINDOW_DAYS, Reference, has_shifted
from calibrd.server.schemas.monitoring import State, Status
from calibrd.server.store.calibrators import StoredCalibrator, list_calibrators
from calibrd.server.store.rollups.reading import LabelCounts, band_sums, count_labels, evidence_of
from calibrd.server.store.rollups.tally import Part, Tally, View, joined
from calibrd.server.store.rollups.windows import read_window, score_references
from calibrd.server.store.rows.label_deliveries import labels_stalled, silence_trusted_until
from calibrd.server.store.schedules import refit_overdue

_COVERAGE_LOOKBACK = [lookback.hours for lookback in LOOKBACKS].index(30 * 24)


class Recent(NamedTuple):
    """The live version's last 90 days, with a slot for each day and then for each of the last hours."""

    tally: Tally
    slot_hours: Ints  # where each slot begins, in hours since the epoch

    def since(self, hours: int) -> Bools:
        return self.slot_hours >= first_hour(self.slot_hours[-1], hours)


def statuses(connection: sa.Connection, now: int) -> list[Status]:
    return [status_of(connection, calibrator, now) for calibrator in list_calibrators(connection)]


def status_of(connection: sa.Connection, calibrator: StoredCalibrator, now: int) -> Status:
    stalled, overdue = labels_stalled(connection, calibrator, now), refit_overdue(connection, calibrator, now)
    state: State = "not_enough_data"
    reason, coverage, shifted = "No version is live.", None, False
    if calibrator.live_version is not None:
        mature = latest = _recent(connection, calibrator, (now // HOUR + 1) * HOUR)
        negative = calibrator.missing_label == "negative" and not stalled
        if calibrator.label_delay_ms:
            end = now - calibrator.label_delay_ms
            if negative:  # a feed that broke some hours ago has not stalled yet, but its silence proves nothing
                end = min(end, silence_trusted_until(connection, calibrator))
            mature = _recent(connection, calibrator, end + 1)
        state, reason, coverage = _judge(mature, calibrator, negative)
        if len(latest.tally.keys):
            [reference] = score_references(connection, calibrator, [calibrator.live_version]).values()
            shifted = _scores_shifted(latest, reference)
    notes = {
        "Scores have moved away from those that the live version was fitted on.": shifted,
        "Labels have stopped arriving.": stalled,
        "The scheduled refit is overdue, or the last refit failed.": overdue,
    }
    return Status(
        name=calibrator.name,
        version=calibrator.live_version,
        state=state,
        alarm=int(state == "miscalibrated"),
        score_shift=int(shifted),
        labels_stalled=int(stalled),
        refit_overdue=int(overdue),
        coverage=coverage,
        reason=" ".join([reason, *(note for note, applies in notes.items() if applies)]),
    )


def _recent(connection: sa.Connection, calibrator: StoredCalibrator, end: int) -> Recent:
    last = np.array((end - 1) // HOUR)
    first, hourly = int(first_hour(last, LOOKBACKS[-1].hours)), int(first_hour(last, 24))
    hours = np.array([*range(first, hourly, 24), *range(hourly, int(last) + 1)])
    boundaries = [*(hours * HOUR).tolist(), end]
    return Recent(read_window(connection, calibrator, boundaries, [Part.WATCH], calibrator.live_version).tally, hours)


def _judge(recent: Recent, calibrator: StoredCalibrator, negative: bool) -> tuple[State, str, float | None]:
    """Returns the state, its reason, and the label coverage of the last 30 days."""
    version = f"version {calibrator.live_version}"
    if not len(recent.tally.keys):
        return "not_enough_data", f"No mature prediction of {version} is stored from the last 90 days.", None
    tally = recent.tally.take(recent.tally.views == View.ALARM)
    counts = np.array(count_labels(tally, View.ALARM, len(recent.slot_hours)))
    coverages = [
        LabelCounts(*counts[recent.since(hours)].sum(axis=0).tolist()).coverage(negative) for hours, *_ in LOOKBACKS
    ]
    coverage = coverages[_COVERAGE_LOOKBACK]
    deciding = coverages[-1] if coverage is None else coverage
    if deciding is not None and deciding < calibrator.min_coverage:
        reason = (
            f"Only {deciding:.1%} of mature predictions have a label; min_coverage is {calibrator.min_coverage:.1%}."
        )
        return "not_enough_data", reason, coverage
    # The labels that come first are seldom a fair sample, so a poorly covered hour or day is left out even from a
    # lookback that is well covered as a whole.
    covered = negative | (counts[:, 0] >= calibrator.min_coverage * counts[:, :2].sum(axis=1) * (1 - 1e-12))
    windows = [
        tally.moved(np.where(covered & recent.since(lookback.hours), place, -1))
        for place, (lookback, share) in enumerate(zip(LOOKBACKS, coverages, strict=True))
        if share is not None and share >= calibrator.min_coverage
    ]
    cells = {
        LOOKBACKS[place]: evidence.cells for (place, _), evidence in evidence_of(joined(windows), negative).items()
    }
    return *_verdict(cells, calibrator), coverage


def _verdict(cells: Mapping[Lookback, Cells], calibrator: StoredCalibrator) -> tuple[State, str]:
    version = f"version {calibrator.live_version}"
    if not cells or cells[max(cells)].rows.sum() < MIN_ROWS:
        return "not_enough_data", f"Fewer than {MIN_ROWS} labelled predictions of {version} can be judged."
    ratio = class_weight_ratio(cells[max(cells)])
    findings = {
        lookback: examine(held, calibrator.alarm_tolerance, class_weight_ratio(held) if ratio is None else ratio)
        for lookback, held in cells.items()
    }
    lookback = max(findings, key=lambda lookback: np.abs(findings[lookback].evidence).max() / lookback.threshold)
    evidence, held = findings[lookback].evidence, cells[lookback]
    worst = int(np.abs(evidence).argmax())
    if abs(evidence[worst]) > lookback.threshold:
        observed, expected = (
            100 * np.array([held.positives.sum(), held.weights @ held.probabilities]) / held.weights.sum()
        )
        return "miscalibrated", (
            f"Over the last {lookback.words}, {RANGES[worst]} of {version} were too "
            f"{'low' if evidence[worst] > 0 else 'high'}. The overall "
            f"{'event rate' if calibrator.signature.kind == 'binary' else 'accuracy'} was {observed:.3g}%, "
            f"against {expected:.3g}% predicted."
        )
    rarer_rows = int(findings[max(cells)].rarer_rows)
    if rarer_rows < MIN_RARER_ROWS:
        return "not_enough_data", (
            f"Too few labelled predictions of {version}: {rarer_rows} of the rarer outcome are expected among them, "
            f"and judging takes {MIN_RARER_ROWS}."
        )
    return "ok", f"No miscalibration of {version} beyond the tolerance is evident."


def _scores_shifted(recent: Recent, reference: Reference) -> bool:
    """Both with weights and without.

    Weights mend a sample that was thinned by label or score. But where only the labelled rows carry them, beside
    all the unlabelled ones, it is the plain counts that are right. A true shift shows in both.
    """
    bands = recent.tally.take(recent.tally.views == View.SCORE_BANDS)
    for days in WINDOW_DAYS:
        rows, weights, squares = band_sums(bands.take(recent.since(24 * days)[bands.slots]), len(reference["shares"]))
        if (
            weights.any()
            and has_shifted(reference, rows / rows.sum(), rows.sum())
            and has_shifted(reference, weights / weights.sum(), weights.sum() ** 2 / squares.sum())
        ):
            return True
    return False
