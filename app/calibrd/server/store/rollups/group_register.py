"""The numbers by which roll-ups know a calibrator's groups. A group is forgotten along with its last row."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Self

import numpy as np
import orjson
import sqlalchemy as sa

from calibrd.data.stored import StoredRows
from calibrd.server.db.dialects import Statement
from calibrd.server.db.tables.rows import rollups
from calibrd.server.store.calibrators import find_calibrator
from calibrd.server.store.rollups.buckets import PART_NAMES, delete_blobs, write_blobs
from calibrd.server.store.rollups.packing import pack, rows_in, unpack
from calibrd.server.store.rollups.tally import Part, Tally, View
from calibrd.server.store.rows.backlog import Change, pending_changes

MAX_STORED_GROUPS = 10_000

_KEY = ("group_register", 0, 0, 0)  # part, span, start, version
_READ = Statement(f"SELECT data FROM rollups WHERE calibrator_id = :owner AND part = '{_KEY[0]}'")


@dataclass
class GroupRegister:
    """When the groups pass their limit, the attribute with the most values is untracked until its last row has gone."""

    numbers: dict[str, int] = field(default_factory=dict)  # by `attribute=value`, those just emptied included
    rows: Counter[str] = field(default_factory=Counter)  # of each group
    untracked: Counter[str] = field(default_factory=Counter)  # each such attribute's rows
    _dropped: list[int] = field(default_factory=list)  # numbers that stored blobs may still hold
    _has_changed: bool = False

    @classmethod
    def read(cls, connection: sa.Connection, calibrator_id: int) -> Self:
        found = _READ.fetch(connection, owner=calibrator_id)
        if not found:
            return cls()
        stored = orjson.loads(found[0][0])
        return cls(stored["numbers"], Counter(stored["rows"]), Counter(stored["untracked"]))

    def count(self, changes: Sequence[Change]) -> None:
        change: dict[str, Counter[str]] = {}
        for sign, rows in changes:
            for name, (values, codes) in rows.groups.items():
                members = np.bincount(codes.astype(np.intp) + 1)[1:].tolist()
                counts = {value: sign * held for value, held in zip(values, members, strict=False) if held}
                change.setdefault(name, Counter()).update(counts)
        for name, values_change in change.items():
            self._has_changed = self._has_changed or any(values_change.values())
            if name in self.untracked:
                self.untracked[name] += values_change.total()
            else:
                self.rows.update({f"{name}={value}": held for value, held in values_change.items()})
        taken = set(self.numbers.values())
        free = (number for number in count() if number not in taken)
        while len(+self.rows) > MAX_STORED_GROUPS:
            self._untrack(Counter(group.partition("=")[0] for group in +self.rows).most_common(1)[0][0])
        for group in sorted(self.rows.keys() - self.numbers.keys()):
            self.numbers[group] = next(free)

    def _untrack(self, attribute: str) -> None:
        for group in [group for group in self.rows if group.partition("=")[0] == attribute]:
            self.untracked[attribute] += self.rows.pop(group)
            if group in self.numbers:
                self._dropped.append(self.numbers.pop(group))

    def tracked(self, rows: StoredRows) -> StoredRows:
        """The rows without the attributes that are not tracked."""
        return replace(rows, groups={name: each for name, each in rows.groups.items() if name not in self.untracked})

    def without_dropped(self, tally: Tally) -> Tally:
        return tally.take(~np.isin(tally.views - View.FIRST_GROUP, self._dropped)) if self._dropped else tally

    def save(self, connection: sa.Connection, calibrator_id: int) -> None:
        if self._dropped:
            self._purge_dropped(connection, calibrator_id)
        if not self._has_changed:
            return
        rows, untracked = +self.rows, +self.untracked
        if rows or untracked:
            stored = {"numbers": {group: self.numbers[group] for group in rows}, "rows": rows, "untracked": untracked}
            write_blobs(connection, calibrator_id, {_KEY: orjson.dumps(stored)})
        else:
            delete_blobs(connection, calibrator_id, [_KEY])

    def _purge_dropped(self, connection: sa.Connection, calibrator_id: int) -> None:
        c, part = rollups.c, PART_NAMES[Part.GROUPS]
        ours = (c.calibrator_id == calibrator_id) & (c.part == part)
        for span, start, version in connection.execute(sa.select(c.span, c.start, c.version).where(ours)).all():
            blob = sa.select(c.data).where(ours, c.span == span, c.start == start, c.version == version)
            data, key = connection.scalars(blob).one(), (part, span, start, version)
            if kept := list(pack(self.without_dropped(unpack([(0, data)])).pooled(), [rows_in(data)])):
                write_blobs(connection, calibrator_id, {key: kept[0][2]})
            else:
                delete_blobs(connection, calibrator_id, [key])


def _with_backlog(connection: sa.Connection, calibrator_id: int) -> GroupRegister:
    register = GroupRegister.read(connection, calibrator_id)
    if calibrator := find_calibrator(connection, calibrator_id):
        register.count(pending_changes(connection, calibrator_id, calibrator.signature))
    return register


def registered_numbers(connection: sa.Connection, calibrator_id: int) -> dict[str, int]:
    return _with_backlog(connection, calibrator_id).numbers


def untracked_attributes(connection: sa.Connection, calibrator_id: int) -> list[str]:
    return sorted(+_with_backlog(connection, calibrator_id).untracked)


def stored_attributes(connection: sa.Connection, calibrator_id: int) -> list[str]:
    register = _with_backlog(connection, calibrator_id)
    return sorted({group.partition("=")[0] for group in +register.rows} | set(+register.untracked))
