"""Comparing versions and adjusting the live one, on posted scores or on a window of stored rows."""

from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from calibrd.adjusting import (
    AdjustForm,
    CompareForm,
    UnlabelledForm,
    adjust,
    check_one_source,
    compare,
    unlabelled_rows,
)
from calibrd.clock import DAY, duration_ms, iso
from calibrd.data.batch import Upload
from calibrd.data.forms import Promote
from calibrd.data.sample import UNLABELLED, Sample
from calibrd.data.times import read_time
from calibrd.errors import BadData, Conflict, TooLarge
from calibrd.limits import Limits
from calibrd.server.db.dialects import database_time
from calibrd.server.services.context import Context
from calibrd.server.store.calibrators import StoredCalibrator, get_calibrator
from calibrd.server.store.loaded_versions import LoadedVersion, fetch_version
from calibrd.server.store.rows.reading import read_pieces
from calibrd.server.store.rows.records import join_pieces
from calibrd.server.store.versions import NewVersion, load_calibrator

DEFAULT_WINDOW = 30 * DAY


class Adjustment(NamedTuple):
    version: NewVersion
    promote: Promote | None
    reason: str | None
    origin: str


def compare_upload(context: Context, upload: Upload, name: str) -> dict[str, Any] | None:
    """None if it brings no scores, since reading stored rows is work for a child process."""
    form, batch = context.decode(upload, CompareForm)
    old, new = _both_versions(context, name, form)
    rows = unlabelled_rows(old.calibrator, form, batch)
    return None if rows is None else _comparison(old, new, form, rows) | {"columns": batch.columns}


def compare_stored(context: Context, upload: Upload, name: str) -> dict[str, Any]:
    form, _ = context.decode(upload, CompareForm)
    old, new = _both_versions(context, name, form)
    with context.database.read() as connection:
        model = form.model or new.stored.model or old.stored.model
        rows = _stored_rows(connection, get_calibrator(connection, name), form, model, context.settings)
    return _comparison(old, new, form, rows)


def adjust_upload(context: Context, upload: Upload, name: str) -> Adjustment:
    """Runs in a child process, and stores nothing."""
    form, batch = context.decode(upload, AdjustForm)
    check_one_source(form, batch.scores is not None or form.names_window)
    with context.database.read() as connection:
        calibrator, now = get_calibrator(connection, name), database_time(connection)
        live = LoadedVersion(fetch_version(connection, calibrator, None, form.model))
        live.check(form)
        current = load_calibrator(connection, calibrator, live.number)
        rows = unlabelled_rows(current, form, batch)
        if form.names_window:
            rows = _stored_rows(connection, calibrator, form, live.stored.model, context.settings)
    adjusted = adjust(current, form, rows, now)
    version, promote = NewVersion.of(adjusted, columns=batch.columns), form.promote
    if promote is None and any(warning.code == "shift_unexplained" for warning in adjusted.warnings):
        detail = "It is not live, as a new prevalence does not explain the scores. Promote it if you want it to be."
        version, promote = version.with_warning("not_promoted", detail), "never"
    elif promote is None and live.number != calibrator.live_version:
        promote = "model"  # a canary stays one
    how = "stated" if rows is None else f"estimated from {len(rows):,} rows"
    return Adjustment(version, promote, form.reason, f"adjusted from version {live.number} to a prevalence {how}")


def _both_versions(context: Context, name: str, form: CompareForm) -> tuple[LoadedVersion, LoadedVersion]:
    old, new = (context.versions.find(name, number) for number in form.versions)
    if len({old.stored.model, new.stored.model, form.model} - {None}) > 1:
        detail = "The two versions and the scores must be of one `model`: another model's scores mean something else."
        raise Conflict("model_mismatch", detail, "versions")
    return old, new


def _comparison(old: LoadedVersion, new: LoadedVersion, form: CompareForm, rows: Sample) -> dict[str, Any]:
    figures = compare(old.calibrator, new.calibrator, rows, form.threshold)
    return {"name": old.stored.name, "versions": form.versions, **figures}


def _stored_rows(
    connection: sa.Connection, calibrator: StoredCalibrator, form: UnlabelledForm, model: str | None, limits: Limits
) -> Sample:
    """Every prediction of the model in the window, labelled or not."""
    start, end = _window(form, database_time(connection))
    pieces, values = [], 0
    for piece in read_pieces(connection, calibrator, start, end, ... if model is None else model):
        pieces.append(piece)
        if (values := values + piece.records["score"].size) > limits.max_score_values:
            detail = f"The window holds over {limits.max_score_values:,} values (CALIBRD_MAX_SCORE_VALUES). Shorten it."
            raise TooLarge("too_many_values", detail, "window")
    rows = join_pieces(calibrator.signature, pieces).as_rows()
    if not rows.weights.any():
        detail = f"No row is stored from {iso(start)} to {iso(end)}. Choose another window, or send `scores`."
        raise BadData("empty_window", detail, "window")
    scores, labels = np.ascontiguousarray(rows.scores), np.full(len(rows), UNLABELLED, np.int8)
    return Sample(scores, labels, calibrator.signature.score_type, rows.weights, groups=rows.groups, times=rows.times)


def _window(form: UnlabelledForm, now: int) -> tuple[int, int]:
    end = now + 1 if form.end is None else read_time(form.end, "to")
    if form.start is not None and form.window is not None:
        raise BadData("conflicting_fields", "Send `from` or `window`, not both.", "window")
    try:
        length = DEFAULT_WINDOW if form.window is None else duration_ms(form.window)
    except (ValueError, OverflowError):
        raise BadData("bad_field", "`window` must be an ISO 8601 duration, such as P7D.", "window") from None
    start = max(end - length, 0) if form.start is None else read_time(form.start, "from")
    if start > end:
        raise BadData("bad_window", "The window ends before it begins.", "from")
    return start, end
