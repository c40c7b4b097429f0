"""Whether labels are still arriving."""

import numpy as np
import sqlalchemy as sa

from calibrd.clock import DAY, HOUR
from calibrd.server.db.dialects import upsert_rows
from calibrd.server.db.tables.rows import label_deliveries, predictions
from calibrd.server.store.calibrators import StoredCalibrator

_DELIVERIES_REMEMBERED = 500


def note_delivery(connection: sa.Connection, calibrator: StoredCalibrator, now: int) -> None:
    upsert_rows(connection, label_deliveries, [(calibrator.id, now // HOUR, now)])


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


def labels_stalled(connection: sa.Connection, calibrator: StoredCalibrator, now: int) -> bool:
    """Mature predictions have kept coming, but no label has for a day, or for five usual gaps if that is longer."""
    deliveries = _recent_deliveries(connection, calibrator)
    patience = max(DAY, 5 * usual_gap(deliveries))
    if deliveries and now - deliveries[0] <= patience:
        return False
    delay, c = calibrator.label_delay_ms, predictions.c
    mature = sa.select(c.time).where(c.calibrator_id == calibrator.id, c.time <= now - delay, c.record.is_not(None))
    newest = connection.scalar(mature.order_by(c.time.desc()).limit(1))
    if newest is None:
        return False
    silent_since = deliveries[0] if deliveries else connection.scalars(mature.order_by(c.time).limit(1)).one() + delay
    kept_coming = newest + delay >= min(silent_since + patience // 2, now - patience) or not deliveries
    return bool(now - silent_since > patience and kept_coming)
