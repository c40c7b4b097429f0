"""What the roll-ups do not hold yet: the newest rows with ids, and changes to the labels of older ones.

Updating the roll-ups costs many times what a small write does, so writes leave a bounded backlog, and whichever
write fills it tallies it all. Readers add the backlog, and so always see what a recount would give.
"""

from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from calibrd.data.signature import Signature
from calibrd.data.stored import StoredRows
from calibrd.server.db.dialects import Statement
from calibrd.server.store.rows.records import Records, record_dtype, slice_rows
from calibrd.server.store.rows.row_numbers import UNKNOWN
from calibrd.server.store.rows.segments import ENTRY, LoggedRows, Segments, join_texts, pack_texts, unpack_texts

Change = tuple[int, StoredRows]  # 1 for rows that came, −1 for rows that went

# Work is counted in rows. A write counts as some more, since each is a segment or a change for readers to fetch.
WORK_PER_WRITE = 64
MOST_WORK = 16_384

_NOTE = Statement(
    "INSERT INTO label_changes (calibrator_id, old_entries, entries, records, groups) "
    "VALUES (:owner, :old_entries, :entries, :records, :groups)"
)
_CHANGES = Statement("SELECT old_entries, entries, records, groups FROM label_changes WHERE calibrator_id = :owner")
_CLEAR = Statement("DELETE FROM label_changes WHERE calibrator_id = :owner")
_COUNTERS = Statement("SELECT tallied_rows, untallied_work FROM calibrators WHERE id = :owner")


class Backlog(NamedTuple):
    newest: Segments
    changes: list[Change]


def most_work(signature: Signature) -> int:
    return min(MOST_WORK, slice_rows(signature))


def note_label_change(connection: sa.Connection, calibrator_id: int, rows: LoggedRows, old_entries: Records) -> None:
    packed = {"entries": rows.entries.tobytes(), "records": rows.records.tobytes(), "groups": pack_texts(rows.groups)}
    _NOTE.run(connection, owner=calibrator_id, old_entries=old_entries.tobytes(), **packed)


def clear_label_changes(connection: sa.Connection, calibrator_id: int) -> None:
    _CLEAR.run(connection, owner=calibrator_id)


def read_backlog(
    connection: sa.Connection, calibrator_id: int, signature: Signature, tallied_rows: int, *, with_ids: bool
) -> Backlog:
    newest = Segments(connection, calibrator_id, signature, [[tallied_rows, UNKNOWN]], with_ids=with_ids)
    changes = [(1, newest.rows.as_piece().as_rows())] if newest.keys else []
    if noted := _CHANGES.run(connection, owner=calibrator_id).fetchall():
        old, new, records, groups = zip(*noted, strict=True)
        lengths = [len(data) // ENTRY.itemsize for data in new]
        texts = join_texts([(n, unpack_texts(data, n)) for n, data in zip(lengths, groups, strict=True)])
        unpacked = np.frombuffer(b"".join(records), record_dtype(signature.class_count))
        for sign, entries in ((-1, old), (1, new)):
            rows = LoggedRows(unpacked, np.frombuffer(b"".join(entries), ENTRY), texts, [], {})
            changes.append((sign, rows.as_piece().as_rows()))
    return Backlog(newest, changes)


def pending_changes(connection: sa.Connection, calibrator_id: int, signature: Signature) -> list[Change]:
    """For readers."""
    tallied_rows, work = _COUNTERS.run(connection, owner=calibrator_id).fetchone() or (0, 0)
    return read_backlog(connection, calibrator_id, signature, tallied_rows, with_ids=False).changes if work else []
