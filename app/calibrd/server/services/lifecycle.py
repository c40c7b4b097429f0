"""Changing a calibrator's settings, and deleting it."""

import sqlalchemy as sa

from calibrd.errors import BadData
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.calibrators import calibrators, deleted_calibrators
from calibrd.server.schemas.calibrators import CalibratorSettings
from calibrd.server.store.calibrators import StoredCalibrator, get_calibrator, update_calibrator
from calibrd.server.store.events import add_event
from calibrd.server.store.schedules import check_retention, find_schedule


def change_settings(connection: sa.Connection, name: str, change: CalibratorSettings, now: int) -> StoredCalibrator:
    calibrator = get_calibrator(connection, name, lock=True)
    sent = change.model_dump(exclude_unset=True)
    changed = {key: value for key, value in sent.items() if value != getattr(calibrator, key)}
    if not changed:
        return calibrator
    calibrator = update_calibrator(connection, calibrator, **changed)
    if calibrator.missing_label == "negative":
        if calibrator.signature.kind != "binary":
            raise BadData("bad_setting", "`missing_label` negative is for binary calibrators.", "missing_label")
        if calibrator.label_delay_ms == 0:
            detail = "`missing_label` negative needs a `label_delay`: how long to wait before silence means 0."
            raise BadData("bad_setting", detail, "missing_label")
    schedule = find_schedule(connection, calibrator.id)
    check_retention(calibrator, schedule.request["window"] if schedule else None, "retention")
    text = ", ".join(f"{key} is now {'none' if value is None else value}" for key, value in changed.items())
    add_event(connection, calibrator, "settings", None, f"{text}.", now)
    return calibrator


def delete_calibrator(database: Database, name: str) -> int:
    """Gives the id whose rows are left for `purge_rows`. If this process dies first, a worker removes them."""
    with database.write() as connection:
        calibrator = get_calibrator(connection, name, lock=True)
        connection.execute(calibrators.delete().where(calibrators.c.id == calibrator.id))
        connection.execute(deleted_calibrators.insert().values(id=calibrator.id))
    return calibrator.id
