"""Logging predictions by id. The first for an id stands."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from calibrd.data.batch import Batch
from calibrd.data.forms import Form
from calibrd.data.sample import EXCLUDED, Calibrated, Floats, Ints, take_groups
from calibrd.data.validate import check_not_ahead
from calibrd.errors import Conflict
from calibrd.server.db.engine import Database
from calibrd.server.store.loaded_versions import LoadedVersion, StoredVersion
from calibrd.server.store.rows.ledger import Ledger, open_ledger
from calibrd.server.store.rows.records import MODEL, Records, make_records, served_of
from calibrd.server.store.rows.row_numbers import claim_numbers, find_numbers, move_numbers
from calibrd.server.store.rows.segments import LABEL_FIELDS, NO_BATCH, LoggedRows, as_texts, blank_entries

_COLUMNS = ("ids", "whole_ids", "timestamps", "weights", "clusters", "excluded")  # of a batch, beside its groups


class Answer(NamedTuple):
    served: Calibrated
    versions: Ints | None  # each row's, if they are not all the version that was asked


class Entered(NamedTuple):
    """The places of the rows that were not stored as they were given."""

    erased: list[int]
    known: list[int]  # its id had a prediction, or a label that waited


class Predictions(NamedTuple):
    """One request's rows. `now` stands in for the database's clock."""

    version: StoredVersion
    model: str | None
    batch: Batch  # only what storing needs of it
    scores: Floats
    served: Calibrated
    now: int | None

    @classmethod
    def of(
        cls,
        version: LoadedVersion,
        form: Form,
        batch: Batch,
        scores: Floats,
        served: Calibrated,
        now: int | None = None,
    ) -> Self:
        batch.certain_timestamps()  # refuses a table whose times were not read
        kept = Batch(batch.rows, groups=batch.groups, **{name: getattr(batch, name) for name in _COLUMNS})
        return cls(version.stored, form.model, kept, scores, served, now)

    def take(self, rows: Ints) -> "Predictions":
        batch, places = self.batch, rows.tolist()
        columns: dict[str, Any] = {"groups": take_groups(batch.groups, rows)}
        for name in _COLUMNS:
            if (column := getattr(batch, name)) is not None:
                columns[name] = [column[place] for place in places] if isinstance(column, list) else column[rows]
        some = Batch(len(rows), **columns)
        return self._replace(batch=some, scores=self.scores[rows], served=self.served.take(rows))

    def records(self, now: int) -> Records:
        check_not_ahead(self.batch, now)
        version, batch = self.version, self.batch
        return make_records(
            version.signature, version.number, self.scores, self.served, batch.timestamps, batch.weights, now
        )

    def as_logged(self, ledger: Ledger) -> LoggedRows:
        batch, entries = self.batch, blank_entries(self.batch.rows)
        if batch.clusters is not None:
            entries["cluster"] = batch.clusters
        if batch.excluded is not None:
            entries["label"][batch.excluded] = EXCLUDED
            entries["labelled_at"][batch.excluded] = ledger.now
        groups = {name: as_texts(attribute) for name, attribute in batch.groups.items()}
        if self.model is not None:
            groups[MODEL] = [self.model] * batch.rows
        return LoggedRows(self.records(ledger.now), entries, groups, ledger.ids_of(batch), {})

    def answer(self, records: Records) -> Answer:
        """From the records that stand for its ids."""
        versions = records["version"]
        is_same_version = (versions == self.version.number).all()
        if is_same_version and np.array_equal(records["probability"], self.served.probabilities):
            return Answer(self.served, None)
        served = Calibrated._make(None if c is None else np.ascontiguousarray(c) for c in served_of(records))
        if is_same_version:
            return Answer(served._replace(lower=self.served.lower, upper=self.served.upper), None)
        return Answer(served, np.ascontiguousarray(versions))


def log_together(database: Database, requests: Sequence[Predictions]) -> list[Answer]:
    """One transaction for one calibrator's requests: all are stored, or none."""
    version, count = requests[0].version, sum(request.batch.rows for request in requests)
    with open_ledger(
        database,
        version.name,
        calibrator_id=version.calibrator_id,
        new_rows=count,
        touched_rows=count,
        now=requests[0].now,
    ) as ledger:
        rows = LoggedRows.join([request.as_logged(ledger) for request in requests])
        any_known = [enter(ledger, rows, part).known for part in ledger.slices(count)]
    if not any(any_known):
        return [Answer(request.served, None) for request in requests]
    ends = np.cumsum([request.batch.rows for request in requests]).tolist()
    return [each.answer(rows.records[end - each.batch.rows : end]) for each, end in zip(requests, ends, strict=True)]


def enter(ledger: Ledger, all_rows: LoggedRows, part: slice) -> Entered:
    """Stores a slice of the rows. Where an id has a prediction, that record replaces the one in `all_rows`."""
    rows = all_rows if part.stop - part.start >= len(all_rows.ids) else all_rows.take(part)
    erased, known = ledger.erased(rows.ids), []
    times = rows.records["time"].tolist()
    places: Sequence[int] = range(len(times))
    if erased or len(set(rows.ids)) < len(times):
        places = sorted(set(places) - set(erased))
        first_place_of = {rows.ids[place]: place for place in reversed(places)}
        known = [place for place in places if first_place_of[rows.ids[place]] < place]
        places = sorted(first_place_of.values())
    if times != sorted(times):  # in time order, a segment spans little time
        places = sorted(places, key=times.__getitem__)
    had_number = _insert_new(ledger, rows if isinstance(places, range) else rows.take(np.array(places, np.intp)))
    if known := sorted(known + [places[row] for row in had_number]):
        _meet_standing(ledger, rows, np.array(known), part.start)
    return Entered(erased, known)


def _insert_new(ledger: Ledger, rows: LoggedRows) -> list[int]:
    """Inserts those whose ids, which all differ, have no prediction. Gives the places of the ids that had a number."""
    count = len(rows.ids)
    first = ledger.take_numbers(count)
    rows.entries["number"] = offered = np.arange(first, first + count)
    if claim_numbers(ledger.connection, ledger.id, rows.ids, first) == count:
        ledger.insert(rows)
        return []
    numbers = np.array(find_numbers(ledger.connection, ledger.id, rows.ids))
    waited = (numbers < 0).nonzero()[0]
    for segments, positions, places in ledger.load(numbers[waited], with_ids=True):
        waiting, joined = segments.rows, waited[positions]
        for field in LABEL_FIELDS:
            rows.entries[field][joined] = waiting.entries[field][places]
        for old, number in zip(numbers[joined].tolist(), offered[joined].tolist(), strict=True):
            if old in waiting.earlier_labels:
                rows.earlier_labels[number] = waiting.earlier_labels[old]
        segments.save(gone=np.isin(np.arange(len(waiting)), places))
    move_numbers(ledger.connection, ledger.id, [rows.ids[row] for row in waited.tolist()], offered[waited])
    ledger.insert(rows.take(((numbers == offered) | (numbers < 0)).nonzero()[0]))
    had_number: list[int] = np.flatnonzero(numbers != offered).tolist()
    return had_number


def _meet_standing(ledger: Ledger, rows: LoggedRows, known: Ints, first_row: int) -> None:
    numbers = np.array(find_numbers(ledger.connection, ledger.id, [rows.ids[row] for row in known.tolist()]))
    differs = np.zeros(len(rows), bool)
    for segments, positions, places in ledger.load(numbers):
        sent, standing = known[positions], segments.rows.records.take(places)
        differs[sent] = (standing["score"] != rows.records["score"][sent]).reshape(len(sent), -1).any(axis=1)
        rows.records[sent] = standing
        # A row that an upload brought is now served too, so undoing the upload must keep it.
        segments.rows.entries["batch"][places[rows.entries["batch"][sent] == NO_BATCH]] = NO_BATCH
        segments.save()
    if differs.any():
        row = int(differs.argmax())
        detail = f"Id {rows.ids[row]!r} already has a prediction, with another score. Nothing was stored."
        raise Conflict("id_conflict", detail, "ids", first_row + row)
