"""Which version is live. Callers hold the calibrator's lock."""

import sqlalchemy as sa

from calibrd.errors import Conflict
from calibrd.server.store.calibrators import StoredCalibrator, update_calibrator
from calibrd.server.store.events import add_event

_ROLLBACK_DEPTH = 100


def promote(connection: sa.Connection, calibrator: StoredCalibrator, version: int, now: int) -> StoredCalibrator:
    """Makes a stored version live, and lifts a rollback's hold."""
    live, earlier = calibrator.live_version, calibrator.earlier_live_versions
    if live == version and not calibrator.held:
        return calibrator
    text = f"Version {version} is live."
    if live is not None and live != version:
        earlier = [*earlier, live][-_ROLLBACK_DEPTH:]
        text = f"Version {version} is live, in place of version {live}."
    if calibrator.held:
        text += " Refits may promote again."
    add_event(connection, calibrator, "promotion", version, text, now)
    return update_calibrator(connection, calibrator, live_version=version, earlier_live_versions=earlier, held=False)


def roll_back(
    connection: sa.Connection, calibrator: StoredCalibrator, from_version: int | None, now: int
) -> StoredCalibrator:
    live = calibrator.live_version
    if from_version is not None and from_version != live:
        detail = f"Version {from_version} is not live (the live version is {live}), so nothing was rolled back."
        raise Conflict("not_live", detail, "from_version")
    if not calibrator.earlier_live_versions:
        raise Conflict("no_earlier_version", f"No version of {calibrator.name!r} was live before the present one.")
    *earlier, version = calibrator.earlier_live_versions
    text = f"Rolled back from version {live} to version {version}. No refit promotes until a promote or a fit does."
    add_event(connection, calibrator, "rollback", version, text, now)
    return update_calibrator(connection, calibrator, live_version=version, earlier_live_versions=earlier, held=True)
