"""Which stored predictions are old enough to judge, and what a missing label means."""

import sqlalchemy as sa

from calibrd.clock import DAY
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rows.label_deliveries import labels_stalled

DEFAULT_WINDOW = 30 * DAY


def mature_window(calibrator: StoredCalibrator, start: int | None, end: int | None, now: int) -> tuple[int, int]:
    """Cuts off what is younger than the label delay. By default, the 30 days up to there."""
    delay = calibrator.label_delay_ms
    mature_end = now + 1 - delay  # a row stored this very millisecond counts
    end = mature_end if end is None else end
    start = end - DEFAULT_WINDOW if start is None else start
    return start, max(start, min(end, mature_end) if delay else end)


def silence_is_negative(connection: sa.Connection, calibrator: StoredCalibrator, now: int) -> bool:
    """Not once labels have stalled, when silence says nothing about the outcome."""
    return calibrator.missing_label == "negative" and not labels_stalled(connection, calibrator, now)
