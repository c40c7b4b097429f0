"""What a refit decides. It reads and computes, and stores nothing."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from calibrd.clock import duration_ms
from calibrd.data.sample import Sample
from calibrd.drift.gate import judge_refit
from calibrd.errors import BadData
from calibrd.fitting.pipeline import fit_params, parse_options
from calibrd.maps import load_map
from calibrd.methods.table import find_method
from calibrd.server.schemas.jobs import Outcome, Refit
from calibrd.server.services.context import Context
from calibrd.server.services.fit import transfer_source
from calibrd.server.services.maturity import mature_window
from calibrd.server.services.training_rows import TrainingRows, Window, lost_label, read_training_rows
from calibrd.server.store.calibrators import StoredCalibrator, find_calibrator
from calibrd.server.store.rollups.updates import label_counts
from calibrd.server.store.rows.label_deliveries import labels_stalled, silence_trusted_until
from calibrd.server.store.rows.reading import newest_model
from calibrd.server.store.schedules import find_schedule
from calibrd.server.store.versions import NewVersion, current_version


@dataclass(frozen=True)
class Decision:
    outcome: Outcome | None  # None if the job failed; "promoted" is a wish until it is stored
    reason: str
    version: NewVersion | None = None
    live_version: int | None = None  # when the refit began
    inputs: str | None = None  # a digest of all that it rested on


def choose_method(calibrator: StoredCalibrator, request: Refit, current: sa.Row[Any]) -> tuple[str, dict[str, Any]]:
    """Raises if they cannot be fitted."""
    name = request.method or current.method
    options = request.options if request.options is not None else current.options if name == current.method else {}
    parse_options(find_method(name, calibrator.signature.kind), options)
    return name, options


def decide_refit(context: Context, calibrator_id: int, request: Refit, scheduled: bool, now: int) -> Decision:
    with context.database.read() as connection:
        calibrator = find_calibrator(connection, calibrator_id)
        if calibrator is None:
            return Decision("skipped", "The calibrator was deleted.")
        stalled = labels_stalled(connection, calibrator, now)
        if stalled and request.promote == "if_better":
            return Decision("skipped", "Labels have stalled: predictions keep maturing, but no label arrives.")
        if calibrator.live_version is None and request.promote == "if_better":
            return Decision("skipped", "No version is live, so there is nothing to compare with.")
        _, end = mature_window(calibrator, None, None, now)
        start = end - duration_ms(request.window)
        counts = label_counts(connection, calibrator, start, end)
        inputs = hashlib.sha256(repr((_data_state(calibrator), request, counts)).encode()).hexdigest()
        schedule = find_schedule(connection, calibrator_id) if scheduled else None
        if schedule and schedule.last_inputs == inputs:
            return Decision("skipped", "No rows have changed since the last scheduled refit.", inputs=inputs)
        current = current_version(connection, calibrator)
        negative = calibrator.missing_label == "negative" and not stalled
        values = (counts.labelled + counts.unlabelled) * (calibrator.signature.class_count or 1)
        window = Window(
            start,
            end,
            model=current.model or newest_model(connection, calibrator, start, end),
            silence_means_zero_before=silence_trusted_until(connection, calibrator) if negative else start,
            share=context.settings.max_score_values / max(values, 1),
        )
        rows = read_training_rows(connection, calibrator, window, current)
    try:
        decision = _decide(context, calibrator, request, current, rows)
    except BadData as problem:
        decision = Decision("skipped", f"The rows cannot be fitted. {problem.detail}")
    return replace(decision, live_version=calibrator.live_version, inputs=inputs)


def _data_state(calibrator: StoredCalibrator) -> tuple[object, ...]:
    return calibrator.data_revision, calibrator.missing_label, calibrator.min_coverage, calibrator.held


def _with_fitted_attributes(
    context: Context, calibrator: StoredCalibrator, current: sa.Row[Any], sample: Sample
) -> Sample:
    """Attributes that were logged only for reports must not begin to change probabilities, or be asked of callers."""
    if not find_method(current.method, sample.kind).uses_groups:
        return sample
    fitted = context.versions.find(calibrator.name, current.number).stored.params()["attributes"]
    return replace(sample, groups={name: attribute for name, attribute in sample.groups.items() if name in fitted})


def _decide(
    context: Context, calibrator: StoredCalibrator, request: Refit, current: sa.Row[Any], rows: TrainingRows | None
) -> Decision:
    if rows is None:
        of_model = f" of model {current.model!r}" if current.model else ""
        return Decision("skipped", f"The window of {request.window} holds no mature, labelled rows{of_model}.")
    if rows.coverage < calibrator.min_coverage or not len(rows.sample):
        figures = (
            f"{rows.coverage:.1%} of the mature predictions have a label; min_coverage is {calibrator.min_coverage}"
        )
        return Decision("skipped", f"Label coverage is too low: {figures}.")
    name, options = choose_method(calibrator, request, current)
    source = transfer_source(context, calibrator.name, calibrator.signature, name, options)
    sample, times = _with_fitted_attributes(context, calibrator, current, rows.sample), rows.times
    gaps = f" Left out {rows.left_out:,} rows from times with too few labels." if rows.left_out else ""
    reason = f"`promote` is {request.promote}."
    if request.promote == "if_better":
        method = find_method(name, sample.kind)
        parsed = parse_options(method, options)
        live = context.versions.find(calibrator.name, current.number).map
        verdict = judge_refit(
            sample, times, rows.unseen, live, lambda seen: load_map(fit_params(seen, method, parsed, source).params)
        )
        if verdict.outcome != "better":
            return Decision(verdict.outcome, verdict.reason + gaps)
        sample, times, reason = sample.take(verdict.rows), times[verdict.rows], verdict.reason
        if (lost := lost_label(rows, times, live)) is not None:
            kind = "positives" if lost else "negatives"
            fault = f"the rows without a label look like {kind}, and their absence would explain the change"
            return Decision("skipped", f"The label feed looks biased: {fault}.{gaps}")
    version = NewVersion.fit(sample, name, options, source, current.model, int(times.max()))
    outcome: Outcome = "stored" if request.promote == "never" else "promoted"
    return Decision(outcome, f"{reason} Fitted by {name} on {len(sample):,} rows.{gaps}", version)
