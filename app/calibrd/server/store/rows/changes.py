"""What must follow every change to stored rows, in the same transaction."""

import sqlalchemy as sa

from calibrd.data.stored import StoredRows
from calibrd.server.db.tables.calibrators import calibrators
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rollups.updates import update_rollups

_COUNT_WRITE = (
    calibrators.update()
    .where(calibrators.c.id == sa.bindparam("calibrator"))
    .values(data_revision=calibrators.c.data_revision + 1)
)


def note_change(
    connection: sa.Connection, calibrator: StoredCalibrator, removed: StoredRows | None, added: StoredRows | None
) -> None:
    """Call it after the rows are written."""
    if removed is not None or added is not None:
        update_rollups(connection, calibrator, removed, added)
        connection.execute(_COUNT_WRITE, {"calibrator": calibrator.id})
