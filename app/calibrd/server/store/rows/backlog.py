"""What the roll-ups do not hold yet: the newest rows with ids, and changes to the labels of older ones.

Updating the roll-ups costs many times what a small write does, so writes leave a bounded backlog, and whichever
write fills it tallies it all. Readers add the backlog, and so always see what a recount would give.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from calibrd.data.signature import Signature
from calibrd.data.stored import StoredRows
from calibrd.server.db.dialects import Statement
from calibrd.server.store.rows.records import record_dtype, slice_rows
from calibrd.server.store.rows.row_numbers import UNKNOWN
from calibrd.server.store.rows.segments import (
    ENTRY,
    LoggedRows,
    Segment,
    Segments,
    Texts,
    join_packed_texts,
    join_texts,
    pack_texts,
    unpack_texts,
)

Change = tuple[int, StoredRows]  # 1 for rows that came, −1 for rows that went
PackedChanges = tuple[bytes, bytes, bytes, bytes | None]  # old entries, new entries, records and groups

# Work is counted in rows. A write counts as some more, since each is a segment or a change for readers to fetch.
WORK_PER_WRITE = 64
MOST_WORK = 16_384

_NOTE = Statement(
    "INSERT INTO relabellings (calibrator_id, revision, position, old_entries, entries, records, groups) "
    "VALUES (:owner, :revision, :position, :old_entries, :entries, :records, :groups)"
)
_CHANGES = Statement("SELECT old_entries, entries, records, groups FROM relabellings WHERE calibrator_id = :owner")
_CLEAR = Statement("DELETE FROM relabellings WHERE calibrator_id = :owner")
_COUNTERS = Statement("SELECT tallied_rows, untallied_work FROM calibrators WHERE id = :owner")


class Backlog(NamedTuple):
    newest: Segments
    changes: list[Change]


def most_work(signature: Signature) -> int:
    return min(MOST_WORK, slice_rows(signature))


class LabelChanges:
    """Rows that the roll-ups hold with other labels than they have now, gathered as bytes."""

    def __init__(self) -> None:
        self.count = 0
        self._old_entries: list[bytes] = []
        self._entries: list[bytes] = []
        self._records: list[bytes] = []
        self._groups: list[tuple[int, Texts]] = []

    def add(self, old: Segment, entries: bytes, places: list[int]) -> None:
        """Takes a segment as it was, its entries as they are now, and the ascending places of the changed rows."""
        length = old.length
        self.count += len(places)
        self._old_entries.append(_take(old.entries, length, places))
        self._entries.append(_take(entries, length, places))
        self._records.append(_take(old.records, length, places))
        groups = unpack_texts(old.groups, length)
        self._groups.append(
            (len(places), groups and {name: [v[place] for place in places] for name, v in groups.items()})
        )

    def packed(self) -> PackedChanges:
        groups = pack_texts(join_texts(self._groups))
        return b"".join(self._old_entries), b"".join(self._entries), b"".join(self._records), groups


def _take(data: bytes, length: int, places: list[int]) -> bytes:
    size = len(data) // length
    if places[-1] - places[0] < len(places):
        return data[places[0] * size : (places[-1] + 1) * size]
    return b"".join([data[place * size : (place + 1) * size] for place in places])


def unpack_label_changes(noted: Sequence[PackedChanges], signature: Signature) -> list[Change]:
    if not noted:
        return []
    old, new, records, groups = zip(*noted, strict=True)
    texts = join_packed_texts([(len(data) // ENTRY.itemsize, packed) for data, packed in zip(new, groups, strict=True)])
    unpacked = np.frombuffer(b"".join(records), record_dtype(signature.class_count))
    return [
        (sign, LoggedRows(unpacked, np.frombuffer(b"".join(entries), ENTRY), texts, [], {}).as_piece().as_rows())
        for sign, entries in ((-1, old), (1, new))
    ]


def note_label_changes(
    connection: sa.Connection, calibrator_id: int, revision: int, position: int, changes: PackedChanges
) -> None:
    old, new, records, groups = changes
    _NOTE.send(
        connection,
        owner=calibrator_id,
        revision=revision,
        position=position,
        old_entries=old,
        entries=new,
        records=records,
        groups=groups,
    )


def clear_label_changes(connection: sa.Connection, calibrator_id: int) -> None:
    _CLEAR.send(connection, owner=calibrator_id)


def read_backlog(
    connection: sa.Connection, calibrator_id: int, signature: Signature, tallied_rows: int, *, with_ids: bool
) -> Backlog:
    newest = Segments(connection, calibrator_id, signature, {tallied_rows: UNKNOWN}, with_ids=with_ids)
    changes = [(1, newest.rows.as_piece().as_rows())] if newest.keys else []
    return Backlog(newest, changes + unpack_label_changes(_CHANGES.fetch(connection, owner=calibrator_id), signature))


def pending_changes(connection: sa.Connection, calibrator_id: int, signature: Signature) -> list[Change]:
    """For readers."""
    [(tallied_rows, work)] = _COUNTERS.fetch(connection, owner=calibrator_id) or [(0, 0)]
    return read_backlog(connection, calibrator_id, signature, tallied_rows, with_ids=False).changes if work else []
