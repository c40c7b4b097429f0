"""Logging predictions by id. The first for an id stands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from calibrd.data.batch import Batch
from calibrd.data.forms import Form
from calibrd.data.sample import Calibrated, Floats, Ints
from calibrd.errors import Conflict
from calibrd.server.db.engine import Database
from calibrd.server.store.calibrators import lock_same_calibrator
from calibrd.server.store.loaded_versions import LoadedVersion, StoredVersion
from calibrd.server.store.rows.ledger import Entry, Ledger
from calibrd.server.store.rows.records import Records, groups_to_texts, make_records, served_of

Standing = tuple[Ints, Records]  # rows of a request, and the earlier predictions for their ids


class Answer(NamedTuple):
    served: Calibrated
    versions: Ints | None  # each row's, if they are not all the version that was asked


@dataclass(frozen=True, slots=True)
class Predictions:
    version: StoredVersion
    model: str | None
    ids: Sequence[str]
    records: Records
    groups: list[str | None]
    served: Calibrated

    @classmethod
    def of(cls, version: LoadedVersion, form: Form, batch: Batch, scores: Floats, served: Calibrated, now: int) -> Self:
        assert batch.ids is not None
        records = make_records(version.signature, version.number, scores, served, batch.timestamps, batch.weights, now)
        groups = groups_to_texts(batch.groups, batch.rows)
        return cls(version.stored, form.model or version.stored.model, batch.ids, records, groups, served)

    def enter(self, ledger: Ledger, rows: slice, batch: int | None = None) -> list[Standing]:
        """Gives the rows that already had a prediction, if any did. Erased ids are answered, and not kept."""
        records, entries = self.records[rows], ledger.entries
        data, size = records.tobytes(), records.itemsize
        standing: dict[int, bytes] = {}
        columns = zip(self.ids[rows], records["time"].tolist(), self.groups[rows], strict=True)
        for row, (key, time, groups) in enumerate(columns):
            record = data[row * size : (row + 1) * size]
            entry = entries.get(key)
            if entry is None:
                entries[key] = Entry(ledger.calibrator.id, key, time, record, groups, self.model, batch)
            elif entry.record is not None:
                standing[rows.start + row] = entry.record
                if batch is None and entry.batch is not None:  # now served too, so undoing the upload must keep it
                    entries[key] = replace(entry, batch=None)
            elif not entry.is_erased:
                entries[key] = replace(entry, time=time, record=record, groups=groups, model=self.model, batch=batch)
        return [self._checked(standing)] if standing else []

    def _checked(self, standing: dict[int, bytes]) -> Standing:
        rows = np.fromiter(standing, np.intp)
        earlier = np.frombuffer(b"".join(standing.values()), self.records.dtype)
        differs = (earlier["score"] != self.records["score"][rows]).reshape(len(rows), -1).any(axis=1)
        if differs.any():
            row = int(rows[differs.argmax()])
            detail = f"Id {self.ids[row]!r} already has a prediction, with another score. Nothing was stored."
            raise Conflict("id_conflict", detail, "ids", row)
        return rows, earlier

    def answer(self, standing: list[Standing]) -> Answer:
        if not standing:
            return Answer(self.served, None)
        records = self.records.copy()
        for rows, earlier in standing:
            records[rows] = earlier
        versions = records["version"]
        served = Calibrated._make(None if c is None else np.ascontiguousarray(c) for c in served_of(records))
        if (versions == self.version.number).all():
            return Answer(served._replace(lower=self.served.lower, upper=self.served.upper), None)
        return Answer(served, versions)


def log_together(database: Database, requests: Sequence[Predictions]) -> list[Answer]:
    """One transaction for one calibrator's requests: all are stored, or none."""
    version = requests[0].version
    with database.write() as connection:
        calibrator = lock_same_calibrator(connection, version.name, version.calibrator_id)
        standing: list[list[Standing]] = [[] for _ in requests]
        for rows, ledger in Ledger.in_slices(connection, calibrator, [key for each in requests for key in each.ids]):
            first = 0
            for request, found in zip(requests, standing, strict=True):
                found += request.enter(ledger, slice(max(rows.start - first, 0), max(rows.stop - first, 0)))
                first += len(request.ids)
    return [request.answer(found) for request, found in zip(requests, standing, strict=True)]
