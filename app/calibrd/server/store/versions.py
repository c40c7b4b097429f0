"""Storing and reading versions. They never change."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import sqlalchemy as sa

from calibrd.blob import checksum, read_blob
from calibrd.calibrator import Calibrator
from calibrd.clock import iso
from calibrd.data.batch import Headers
from calibrd.data.sample import Sample
from calibrd.data.signature import Signature
from calibrd.errors import NotFound
from calibrd.server.db.dialects import insert
from calibrd.server.db.tables.calibrators import live_periods, version_counters, versions
from calibrd.server.schemas.calibrators import Version, VersionSummary
from calibrd.server.schemas.events import Author
from calibrd.server.store.calibrators import StoredCalibrator

_LIGHT_COLUMNS = [column for column in versions.c if column.name not in ("blob", "curve")]
# Copies of a calibrator's findings, so that they can be read without its blob.
_FINDING_COLUMNS = ("options", "model", "rows", "fitted_through", "decision", "score_reference", "curve")
_OTHER_FINDINGS = ("validation", "warnings", "details")


@dataclass(frozen=True)
class NewVersion:
    """A calibrator in the columns of a version's row. Making one is heavy work, to be done before any lock is taken."""

    signature: Signature
    values: dict[str, Any]

    @classmethod
    def of(cls, fitted: Calibrator, sample: Sample | None = None, columns: Headers | None = None) -> Self:
        """`sample` holds the rows that it learnt from, and `columns` the headers that they were read from."""
        blob = fitted.to_bytes()
        values = {name: fitted.findings[name] for name in _FINDING_COLUMNS} | {
            "method": fitted.method,
            "model": fitted.model or None,
            "findings": {name: fitted.findings[name] for name in _OTHER_FINDINGS} | {"columns": columns},
            "rows_digest": None if sample is None else rows_digest(sample),
            "fitted_from": None if sample is None or sample.times is None else int(sample.times.min()),
            "checksum": checksum(blob),
            "blob": blob,
        }
        return cls(fitted.signature, values)

    @property
    def model(self) -> str | None:
        model: str | None = self.values["model"]
        return model

    def with_values(self, **values: Any) -> Self:
        return type(self)(self.signature, self.values | values)

    def with_warning(self, code: str, detail: str) -> Self:
        """For what concerns this installation alone, and so stays out of the blob."""
        findings = self.values["findings"]
        return self.with_values(
            findings=findings | {"warnings": [*findings["warnings"], {"code": code, "detail": detail}]}
        )


def rows_digest(sample: Sample) -> str:
    """The SHA-256 of the rows' values in their order. It is the same whichever format brought them."""
    columns = {
        "scores": (sample.scores, "<f8"),
        "labels": (sample.labels, "<i4"),
        "weights": (sample.weights, "<f8"),
        "clusters": (sample.clusters, "<i8"),
        "timestamps": (sample.times, "<i8"),
    }
    for name, attribute in sorted(sample.groups.items()):
        # Formats number a group's values in different orders, so each row is given its value's rank. -1 stays -1.
        ranks = np.append(np.argsort(np.argsort(attribute.values)), -1)
        columns[repr((name, sorted(attribute.values)))] = (ranks[attribute.codes], "<i4")
    digest = hashlib.sha256()
    for name, (column, dtype) in columns.items():
        if column is not None:
            digest.update(f"{name}{column.shape}".encode())
            digest.update(np.ascontiguousarray(column, dtype).data)
    return digest.hexdigest()


def insert_version(
    connection: sa.Connection, calibrator: StoredCalibrator, version: NewVersion, now: int, by: Author
) -> int:
    """The caller holds the calibrator's lock, so numbers are given in the order of the commits."""
    count = insert(connection, version_counters).values(name=calibrator.name, last_version=1)
    count = count.on_conflict_do_update(
        index_elements=["name"], set_={"last_version": version_counters.c.last_version + 1}
    )
    number: int = connection.scalars(count.returning(version_counters.c.last_version)).one()
    place = {"calibrator_id": calibrator.id, "number": number, "created_at": now}
    connection.execute(versions.insert(), place | version.values | by._asdict())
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


def load_calibrator(connection: sa.Connection, calibrator: StoredCalibrator, number: int) -> Calibrator:
    """A version with all its findings. Those of blob format 1 are in its row alone."""
    stored = get_version(connection, calibrator, number, with_blob=True)
    params = read_blob(stored.blob, stored.checksum)
    if "findings" in params:
        return Calibrator(params, calibrator.signature)
    row = get_version(connection, calibrator, number)
    findings = {name: getattr(row, name) for name in _FINDING_COLUMNS} | row.findings
    return Calibrator.assemble(params, calibrator.signature, findings)


def list_versions(
    connection: sa.Connection, calibrator: StoredCalibrator, *, limit: int, after: int = 0, newest_first: bool = False
) -> list[sa.Row[Any]]:
    query = sa.select(*_LIGHT_COLUMNS).where(versions.c.calibrator_id == calibrator.id, versions.c.number > after)
    order = versions.c.number.desc() if newest_first else versions.c.number
    return list(connection.execute(query.order_by(order).limit(limit)))


def current_version(connection: sa.Connection, calibrator: StoredCalibrator, model: str | None = None) -> sa.Row[Any]:
    """The model's live version; without a model, the calibrator's or, if none is live, its newest."""
    calibrator.check_in_service(model)
    if number := calibrator.version_for(model):
        return get_version(connection, calibrator, number)
    return list_versions(connection, calibrator, limit=1, newest_first=True)[0]


def versions_of_model(connection: sa.Connection, calibrator: StoredCalibrator, model: str) -> list[int]:
    """The versions whose rows count for `model` when they name none: its own, and those without a model."""
    of_model = (versions.c.model == model) | versions.c.model.is_(None)
    return list(
        connection.scalars(sa.select(versions.c.number).where(versions.c.calibrator_id == calibrator.id, of_model))
    )


def describe_version(connection: sa.Connection, calibrator: StoredCalibrator, number: int) -> Version:
    [facts] = _facts_of(connection, calibrator, [get_version(connection, calibrator, number)])
    return Version(**facts)


def summarize_versions(
    connection: sa.Connection, calibrator: StoredCalibrator, rows: list[sa.Row[Any]]
) -> list[VersionSummary]:
    return [VersionSummary(**facts) for facts in _facts_of(connection, calibrator, rows)]


def _facts_of(connection: sa.Connection, calibrator: StoredCalibrator, rows: list[sa.Row[Any]]) -> list[dict[str, Any]]:
    periods = defaultdict(list)
    listed = live_periods.c.version.in_([row.number for row in rows])
    query = live_periods.select().where(live_periods.c.calibrator_id == calibrator.id, listed)
    for period in connection.execute(query.order_by(live_periods.c.id)):
        periods[period.version].append({"start": iso(period.start), "end": period.end and iso(period.end)})
    return [_facts(calibrator, row, periods[row.number]) for row in rows]


def _facts(calibrator: StoredCalibrator, row: sa.Row[Any], periods: list[dict[str, Any]]) -> dict[str, Any]:
    times = {name: getattr(row, name) for name in ("created_at", "fitted_from", "fitted_through")}
    validation = row.findings["validation"] or {}
    return {
        **row._mapping,
        **row.findings,
        **{name: None if time is None else iso(time) for name, time in times.items()},
        **{
            f"{key}_{side}": value
            for side in ("before", "after")
            for key, value in (validation.get(side) or {}).items()
        },
        "name": calibrator.name,
        "version": row.number,
        "kind": calibrator.signature.kind,
        "score_type": calibrator.signature.sent_score_type,
        "live": row.number == calibrator.version_for(row.model),
        "live_periods": periods,
        "live_from": periods[-1]["start"] if periods else None,
        "live_until": periods[-1]["end"] if periods else None,
    }
