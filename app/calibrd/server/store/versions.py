"""Storing and reading versions. They never change."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import sqlalchemy as sa

from calibrd.blob import checksum, write_blob
from calibrd.data.sample import Sample
from calibrd.errors import NotFound
from calibrd.fitting.pipeline import fit_calibrator
from calibrd.methods.method import Params
from calibrd.metrics.score_shift import reference_of
from calibrd.server.db.dialects import insert
from calibrd.server.db.tables.calibrators import version_counters, versions
from calibrd.server.store.calibrators import StoredCalibrator

_LIGHT_COLUMNS = [column for column in versions.c if column.name not in ("blob", "curve")]


@dataclass(frozen=True)
class NewVersion:
    """A fit's outcome, in the columns of its row."""

    method: str
    options: dict[str, Any]
    model: str | None
    rows: int
    fitted_through: int | None
    findings: dict[str, Any]
    score_reference: dict[str, Any]
    curve: list[dict[str, float]]
    checksum: str
    blob: bytes

    @classmethod
    def fit(
        cls,
        sample: Sample,
        method: str,
        options: dict[str, Any],
        source: Params | None,
        model: str | None,
        fitted_through: int | None = None,
    ) -> Self:
        result = fit_calibrator(sample, method, options, source)
        blob = write_blob(result.params)
        warnings = [notice._asdict() for notice in result.warnings]
        findings = {"validation": result.validation, "warnings": warnings, "details": result.details}
        reference = reference_of(sample)
        return cls(
            method,
            result.options,
            model,
            len(sample),
            fitted_through,
            findings,
            reference,
            result.curve,
            checksum(blob),
            blob,
        )


def insert_version(connection: sa.Connection, calibrator: StoredCalibrator, version: NewVersion, now: int) -> int:
    """The caller holds the calibrator's lock, so numbers are given in the order of the commits."""
    count = insert(connection, version_counters).values(name=calibrator.name, last_version=1)
    count = count.on_conflict_do_update(
        index_elements=["name"], set_={"last_version": version_counters.c.last_version + 1}
    )
    number: int = connection.scalars(count.returning(version_counters.c.last_version)).one()
    connection.execute(
        versions.insert(), {"calibrator_id": calibrator.id, "number": number, "created_at": now, **asdict(version)}
    )
    return number


def get_version(
    connection: sa.Connection, calibrator: StoredCalibrator, number: int, *, with_blob: bool = False
) -> sa.Row[Any]:
    columns = [*_LIGHT_COLUMNS, versions.c.blob if with_blob else versions.c.curve]
    query = sa.select(*columns).where(versions.c.calibrator_id == calibrator.id, versions.c.number == number)
    row = connection.execute(query).first()
    if row is None:
        raise NotFound("unknown_version", f"{calibrator.name!r} has no version {number}.", "version")
    return row


def list_versions(
    connection: sa.Connection, calibrator: StoredCalibrator, *, limit: int, after: int = 0, newest_first: bool = False
) -> list[sa.Row[Any]]:
    query = sa.select(*_LIGHT_COLUMNS).where(versions.c.calibrator_id == calibrator.id, versions.c.number > after)
    order = versions.c.number.desc() if newest_first else versions.c.number
    return list(connection.execute(query.order_by(order).limit(limit)))


def current_version(connection: sa.Connection, calibrator: StoredCalibrator) -> sa.Row[Any]:
    """The live version or, if none is, the newest."""
    if calibrator.live_version is None:
        return list_versions(connection, calibrator, limit=1, newest_first=True)[0]
    return get_version(connection, calibrator, calibrator.live_version)
