"""A calibrator's row: finding it, and locking it for a change."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import sqlalchemy as sa

from calibrd.clock import duration_ms
from calibrd.data.signature import Signature
from calibrd.errors import NotFound
from calibrd.server.db.tables.calibrators import calibrators


@dataclass(frozen=True, slots=True)
class StoredCalibrator:
    id: int
    name: str
    signature: Signature
    created_at: int
    live_version: int | None
    earlier_live_versions: list[int]
    held: bool
    label_delay: str
    missing_label: Literal["ignore", "negative"]
    min_coverage: float
    retention: str | None
    alarm_tolerance: float
    data_revision: int

    @classmethod
    def from_row(cls, row: sa.Row[Any]) -> Self:
        return cls(**{**row._mapping, "signature": read_signature(row.signature)})

    @property
    def label_delay_ms(self) -> int:
        return duration_ms(self.label_delay)


def read_signature(stored: dict[str, Any]) -> Signature:
    return Signature(**{**stored, "classes": stored["classes"] and tuple(stored["classes"])})


def unknown_calibrator(name: str) -> NotFound:
    return NotFound("unknown_calibrator", f"There is no calibrator named {name!r}. A first fit creates it.", "name")


def find_calibrator(connection: sa.Connection, key: str | int, *, lock: bool = False) -> StoredCalibrator | None:
    """By name or by id. Every change to a calibrator or to its rows holds its lock, so they happen one at a time."""
    query = sa.select(calibrators).where((calibrators.c.name if isinstance(key, str) else calibrators.c.id) == key)
    row = connection.execute(query.with_for_update(key_share=True) if lock else query).first()
    return None if row is None else StoredCalibrator.from_row(row)


def get_calibrator(connection: sa.Connection, name: str, *, lock: bool = False) -> StoredCalibrator:
    calibrator = find_calibrator(connection, name, lock=lock)
    if calibrator is None:
        raise unknown_calibrator(name)
    return calibrator


def lock_same_calibrator(connection: sa.Connection, name: str, calibrator_id: int) -> StoredCalibrator:
    """For work prepared outside the transaction: meanwhile the name may have been deleted and fitted anew."""
    calibrator = find_calibrator(connection, calibrator_id, lock=True)
    if calibrator is None:
        raise unknown_calibrator(name)
    return calibrator


def list_calibrators(connection: sa.Connection, *, after: str = "", limit: int | None = None) -> list[StoredCalibrator]:
    query = sa.select(calibrators).where(calibrators.c.name > after).order_by(calibrators.c.name).limit(limit)
    return [StoredCalibrator.from_row(row) for row in connection.execute(query)]


def update_calibrator(connection: sa.Connection, calibrator: StoredCalibrator, **values: Any) -> StoredCalibrator:
    change = calibrators.update().where(calibrators.c.id == calibrator.id).values(values).returning(calibrators)
    return StoredCalibrator.from_row(connection.execute(change).one())
