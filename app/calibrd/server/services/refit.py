"""What a refit job runs: it reads the stored rows and calls `drift.refit`. It stores nothing."""

import hashlib
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from calibrd.clock import DAY, duration_ms
from calibrd.cron import next_tick
from calibrd.drift.refit import FIT_WINDOW, Policy, refit
from calibrd.fitting.pipeline import parse_options
from calibrd.methods.table import find_method
from calibrd.server.schemas.jobs import Refit
from calibrd.server.services.context import Context
from calibrd.server.services.fit import transfer_source
from calibrd.server.services.training_rows import read_history
from calibrd.server.store.calibrators import StoredCalibrator, find_calibrator
from calibrd.server.store.jobs import RefitResult
from calibrd.server.store.rollups.updates import label_counts
from calibrd.server.store.rows.label_deliveries import labels_stalled, silence_trusted_until
from calibrd.server.store.rows.reading import newest_model
from calibrd.server.store.schedules import find_schedule
from calibrd.server.store.versions import NewVersion, current_version, load_calibrator

_MOST_DEFAULT_ROWS = 10_000_000  # beyond this, the default window's older days add nothing that is worth reading


def choose_method(calibrator: StoredCalibrator, request: Refit, current: sa.Row[Any]) -> tuple[str, dict[str, Any]]:
    """Raises if they cannot be fitted."""
    name, options = _policy(calibrator, request).method_for(current.method, current.options)
    parse_options(find_method(name, calibrator.signature.kind), options)
    return name, options


def decide_refit(
    context: Context, calibrator_id: int, request: Refit, last_inputs: str | None, now: int
) -> RefitResult:
    """`last_inputs` is the digest of what the last scheduled refit rested on, if this one is scheduled too."""
    with context.database.read() as connection:
        calibrator = find_calibrator(connection, calibrator_id)
        if calibrator is None:
            return RefitResult("skipped", "The calibrator was deleted.")
        current, live_version = (
            current_version(connection, calibrator, request.model),
            calibrator.version_for(request.model),
        )
        stalled = labels_stalled(connection, calibrator, now)
        if stalled and request.promote == "if_better":
            return RefitResult("skipped", "Labels have stalled: predictions keep maturing, but no label arrives.")
        if live_version is None and request.promote == "if_better":
            return RefitResult("skipped", "No version is live, so there is nothing to compare with.")

        live, policy = load_calibrator(connection, calibrator, current.number), _policy(calibrator, request)
        # A row that was stored this very millisecond counts.
        serves = range(now + 1, _next_refit(connection, calibrator, current.model, now))
        span = policy.span(live, serves.start)
        counts = label_counts(connection, calibrator, span.start, span.stop)
        if policy.window is None and counts.labelled + counts.unlabelled > _MOST_DEFAULT_ROWS:
            policy = replace(policy, window=FIT_WINDOW)
            span = policy.span(live, serves.start)
            counts = label_counts(connection, calibrator, span.start, span.stop)
        state = calibrator.data_revision, calibrator.missing_label, calibrator.held, policy, counts
        inputs = hashlib.sha256(repr(state).encode()).hexdigest()
        if inputs == last_inputs:
            return RefitResult("skipped", "No rows have changed since the last scheduled refit.", inputs=inputs)

        model = current.model or newest_model(connection, calibrator, span.start, span.stop)
        values = (counts.labelled + counts.unlabelled) * (calibrator.signature.class_count or 1)
        # A budget is renewed on the newest predictions, mature or not.
        read = range(span.start, serves.start) if live.decision and "top_share" in live.decision else span
        history = read_history(connection, calibrator, read, model, context.settings.max_score_values / max(values, 1))
        is_negative = calibrator.missing_label == "negative" and not stalled
        silence_until = silence_trusted_until(connection, calibrator) if is_negative else None

    source = None
    if not policy.tracks(live):
        source = transfer_source(context, calibrator.name, *choose_method(calibrator, request, current))
    outcome, reason, fitted, sample = refit(
        live, history, policy, created_at=current.created_at, serves=serves, silence_until=silence_until, source=source
    )
    return RefitResult(outcome, reason, None if fitted is None else NewVersion.of(fitted, sample), live_version, inputs)


def _policy(calibrator: StoredCalibrator, request: Refit) -> Policy:
    return Policy(
        window=duration_ms(request.window) if request.window else None,
        method=request.method,
        options=request.options,
        promote=request.promote,
        label_delay=calibrator.label_delay_ms,
        min_coverage=calibrator.min_coverage,
        seasonal=calibrator.seasonal,
    )


def _next_refit(connection: sa.Connection, calibrator: StoredCalibrator, model: str | None, now: int) -> int:
    """Without a schedule, the forecast is for the next day."""
    schedule = find_schedule(connection, calibrator.id, model)
    return now + 1 + DAY if schedule is None else next_tick(schedule.cron, schedule.timezone, now + 1)
