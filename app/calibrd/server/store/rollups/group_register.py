"""The numbers by which roll-ups know a calibrator's groups. A group is forgotten along with its last row."""

from collections import Counter
from collections.abc import Sequence
from itertools import count

import numpy as np
import orjson
import sqlalchemy as sa

from calibrd.data.sample import Groups
from calibrd.errors import TooLarge
from calibrd.server.db.dialects import upsert_rows
from calibrd.server.db.tables.rows import rollups
from calibrd.server.store.rollups.buckets import delete_blobs

MAX_STORED_GROUPS = 10_000

_FORMAT = 1
_KEY = ("group_register", 0, 0, 0)  # part, span, start, version
_READ = sa.select(rollups.c.data).where(rollups.c.calibrator_id == sa.bindparam("owner"), rollups.c.part == _KEY[0])


def registered_numbers(connection: sa.Connection, calibrator_id: int) -> dict[str, int]:
    return {name: number for name, (number, _) in _read(connection, calibrator_id).items()}


def register_groups(
    connection: sa.Connection, calibrator_id: int, changes: Sequence[tuple[int, Groups]]
) -> dict[str, int]:
    """Counts rows in (sign 1) and out (sign −1). Returns the numbers of all groups, those just emptied included."""
    change: Counter[str] = Counter()
    for sign, groups in changes:
        for name, (values, codes) in groups.items():
            members = np.bincount(codes.astype(np.intp) + 1)[1:].tolist()
            change.update(
                {f"{name}={value}": sign * rows for value, rows in zip(values, members, strict=False) if rows}
            )
    register = _read(connection, calibrator_id)
    taken = {number for number, _ in register.values()}
    free = (number for number in count() if number not in taken)
    for group, rows in change.items():
        number, before = register.get(group) or (next(free), 0)
        register[group] = number, before + rows
    kept = {group: entry for group, entry in register.items() if entry[1]}
    if len(kept) > MAX_STORED_GROUPS:
        attribute, values_held = Counter(group.partition("=")[0] for group in kept).most_common(1)[0]
        detail = (
            f"The stored rows would span {len(kept):,} groups, over the limit of {MAX_STORED_GROUPS:,}; "
            f"{attribute!r} alone has {values_held:,} values. An attribute should name a segment, not an individual."
        )
        raise TooLarge("too_many_groups", detail, f"groups.{attribute}")
    if not kept:
        delete_blobs(connection, calibrator_id, [_KEY])
    elif any(change.values()):
        upsert_rows(connection, rollups, [(calibrator_id, *_KEY, orjson.dumps({"format": _FORMAT, "groups": kept}))])
    return {group: number for group, (number, _) in register.items()}


def _read(connection: sa.Connection, calibrator_id: int) -> dict[str, tuple[int, int]]:
    """Each group's number and its stored rows."""
    data = connection.scalar(_READ, {"owner": calibrator_id})
    return {} if data is None else orjson.loads(data)["groups"]
