"""An admin's changes to a calibrator: its settings, its models and its deletion."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from calibrd.clock import duration_ms
from calibrd.errors import BadData
from calibrd.server.db.dialects import database_time
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.calibrators import calibrators, deleted_calibrators
from calibrd.server.schemas.calibrators import CalibratorSettings
from calibrd.server.schemas.events import NOBODY, Author
from calibrd.server.schemas.words import duration_in_words
from calibrd.server.store import promotion
from calibrd.server.store.calibrators import StoredCalibrator, get_calibrator, update_calibrator
from calibrd.server.store.events import add_event
from calibrd.server.store.schedules import check_retention, remove_schedule, scheduled_windows


@contextmanager
def changing(database: Database, name: str) -> Iterator[tuple[sa.Connection, StoredCalibrator, int]]:
    """A transaction, the calibrator under its lock, and the time at which the lock was had."""
    with database.write() as connection:
        yield connection, get_calibrator(connection, name, lock=True), database_time(connection)


def change_settings(
    connection: sa.Connection, name: str, change: CalibratorSettings, now: int, by: Author = NOBODY
) -> StoredCalibrator:
    calibrator = get_calibrator(connection, name, lock=True)
    sent = change.model_dump(exclude_unset=True, exclude={"reason"})
    changed = {key: value for key, value in sent.items() if value != getattr(calibrator, key)}
    if not changed:
        return calibrator
    calibrator = update_calibrator(connection, calibrator, **changed)
    if calibrator.missing_label == "negative":
        if not calibrator.signature.traits.has_event:
            raise BadData("bad_setting", "`missing_label` negative is for binary calibrators.", "missing_label")
        if calibrator.label_delay_ms == 0:
            detail = "`missing_label` negative needs a `label_delay`: how long to wait before silence means 0."
            raise BadData("bad_setting", detail, "missing_label")
    check_retention(calibrator, scheduled_windows(connection, calibrator), "retention")
    text = ", ".join(f"{key} is now {_in_words(key, value)}" for key, value in changed.items())
    add_event(connection, calibrator, "settings", None, f"{text}.", now, by)
    return calibrator


def _in_words(setting: str, value: object) -> str:
    if value is None:
        return "none"
    return duration_in_words(duration_ms(str(value))) if setting in ("label_delay", "retention") else str(value)


def drop_model(database: Database, name: str, model: str, by: Author) -> None:
    with changing(database, name) as (connection, calibrator, now):
        remove_schedule(connection, calibrator, model)
        promotion.drop_model(connection, calibrator, model, now, by)


def delete_calibrator(database: Database, name: str, by: Author = NOBODY) -> int:
    """Gives the id whose rows are left for `purge_rows`. If this process dies first, a worker removes them."""
    with changing(database, name) as (connection, calibrator, now):
        connection.execute(calibrators.delete().where(calibrators.c.id == calibrator.id))
        connection.execute(deleted_calibrators.insert().values(id=calibrator.id))
        add_event(
            connection, calibrator, "delete", None, "The calibrator was deleted, with its versions and rows.", now, by
        )
    return calibrator.id
