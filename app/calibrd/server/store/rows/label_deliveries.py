"""Whether labels are still arriving."""

import numpy as np
import sqlalchemy as sa

from calibrd.clock import DAY, HOUR
from calibrd.server.db.tables.rows import label_deliveries
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rows.reading import oldest_logged_time, read_logged

_DELIVERIES_REMEMBERED = 500


def usual_gap(times: list[int]) -> int:
    """The median gap by time spent in it, so that a weekly delivery in many requests has a gap of a week."""
    gaps = np.sort(np.diff(sorted(times)))
    if len(gaps) > 2:
        gaps = gaps[:-1]  # one outage is not the usual
    return int(gaps[np.searchsorted(gaps.cumsum(), gaps.sum() / 2)]) if len(gaps) else 0


def _recent_deliveries(connection: sa.Connection, calibrator: StoredCalibrator) -> list[int]:
    """Newest first."""
    c = label_deliveries.c
    recent = sa.select(c.time).where(c.calibrator_id == calibrator.id).order_by(c.hour.desc())
    return list(connection.scalars(recent.limit(_DELIVERIES_REMEMBERED)))


def silence_trusted_until(connection: sa.Connection, calibrator: StoredCalibrator) -> int:
    """The newest prediction time whose silence the feed has vouched for, by delivering about when it matured.

    A feed that broke some hours ago has not stalled yet, but a refit must not learn those hours as all negative.
    """
    deliveries = _recent_deliveries(connection, calibrator)
    return (deliveries[0] if deliveries else 0) + HOUR - calibrator.label_delay_ms


def _patience(deliveries: list[int]) -> int:
    return max(DAY, 5 * usual_gap(deliveries))


def stalls_at(connection: sa.Connection, calibrator: StoredCalibrator) -> int | None:
    """The earliest time at which `labels_stalled` could turn true with no further write."""
    deliveries = _recent_deliveries(connection, calibrator)
    if deliveries:
        return deliveries[0] + _patience(deliveries) + 1
    oldest = oldest_logged_time(connection, calibrator)
    return None if oldest is None else oldest + calibrator.label_delay_ms + DAY + 1


def labels_stalled(connection: sa.Connection, calibrator: StoredCalibrator, now: int) -> bool:
    """Mature predictions have kept coming, but no label has for a day, or for five usual gaps if that is longer."""
    deliveries = _recent_deliveries(connection, calibrator)
    patience, delay = _patience(deliveries), calibrator.label_delay_ms
    if not deliveries:
        oldest = oldest_logged_time(connection, calibrator)
        return oldest is not None and now - (oldest + delay) > patience
    if now - deliveries[0] <= patience:
        return False
    since = min(deliveries[0] + patience // 2, now - patience)
    return any(map(len, read_logged(connection, calibrator, since - delay, now - delay + 1)))
