"""What must follow every change to stored rows, in the same transaction."""

import sqlalchemy as sa

from app.calibration.stored import StoredRows
from app.calibrators.calibrator import Calibrator
from app.db.tables import calibrators
from app.monitoring.rollup_store import update_rollups

_COUNT_WRITE = (
    calibrators.update()
    .where(calibrators.c.id == sa.bindparam("calibrator"))
    .values(data_revision=calibrators.c.data_revision + 1)
)


def note_change(
    connection: sa.Connection, calibrator: Calibrator, removed: StoredRows | None, added: StoredRows | None
) -> None:
    """Call it after the rows are written."""
    if removed is not None or added is not None:
        update_rollups(connection, calibrator, removed, added)
        connection.execute(_COUNT_WRITE, {"calibrator": calibrator.id})
