"""Reads the tally of any stretch of time: whole buckets where they fit, and the rows themselves where none does."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from calibrd.data.sample import Bools
from calibrd.data.stored import StoredRows
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rollups.buckets import SPANS, blobs_between, is_split, rows_by_start
from calibrd.server.store.rollups.group_register import GroupRegister
from calibrd.server.store.rollups.packing import unpack
from calibrd.server.store.rollups.tally import Part, Tally, joined
from calibrd.server.store.rollups.tallying import scheme_of, tally_rows
from calibrd.server.store.rows.backlog import Change, pending_changes
from calibrd.server.store.rows.reading import read_rows

Stretch = tuple[int, int]


class Window(NamedTuple):
    tally: Tally  # not pooled
    versions: set[int]  # those that served its rows


def read_window(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    boundaries: Sequence[int],
    parts: Sequence[Part],
    version: int | Collection[int] | None = None,
) -> Window:
    """Slot i holds the predictions made in [boundaries[i], boundaries[i + 1]), by these versions or by any.

    The first of `parts` must not be the groups'.
    """
    wanted = [version] if isinstance(version, int) else None if version is None else list(version)
    whole, served_by, leaves = _cover(connection, calibrator, boundaries, parts, wanted)
    pending = pending_changes(connection, calibrator.id, calibrator.signature)
    register = GroupRegister()
    if Part.GROUPS in parts:
        register = GroupRegister.read(connection, calibrator.id)
        register.count(pending)
    # Rows that are read already show the backlog.
    changes: list[Change] = [(1, read_rows(connection, calibrator, *leaf)) for leaf in leaves]
    for sign, rows in pending:
        counted = _within(rows, (boundaries[0], boundaries[-1]))
        for leaf in leaves:
            counted &= ~_within(rows, leaf)
        changes.append((sign, rows.take(counted)))
    if wanted is not None:
        changes = [(sign, rows.take(np.isin(rows.versions, wanted))) for sign, rows in changes]
    tally = register.without_dropped(unpack(whole))
    if changes := [(sign, register.tracked(rows)) for sign, rows in changes if len(rows)]:
        versions = {number for _, rows in changes for number in np.unique(rows.versions).tolist()}
        served_by |= versions
        scheme, tallies = scheme_of(connection, calibrator, versions, register.numbers), [tally]
        for sign, rows in changes:
            part = tally_rows(rows, np.searchsorted(boundaries, rows.times, side="right") - 1, scheme, parts)
            tallies.append(Tally(part.keys, sign * part.sums))
        tally = joined(tallies)
        if any(sign < 0 for sign, _ in changes):
            tally = tally.pooled().without_empty()
    return Window(tally, served_by)


def _within(rows: StoredRows, stretch: Stretch) -> Bools:
    return (rows.times >= stretch[0]) & (rows.times < stretch[1])


def _cover(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    boundaries: Sequence[int],
    parts: Sequence[Part],
    versions: list[int] | None,
) -> tuple[list[tuple[int, bytes]], set[int], list[Stretch]]:
    """The blobs that lie within one slot, each with that slot; their versions; and the stretches left over."""
    start, end = boundaries[0], boundaries[-1]
    whole: list[tuple[int, bytes]] = []
    served_by: set[int] = set()
    stretches = [(start, end)] if start < end else []
    leaves: list[Stretch] = []
    for span in SPANS:
        blobs = [
            blob for stretch in stretches for blob in blobs_between(connection, calibrator.id, parts, span, *stretch)
        ]
        cut = set()
        for blob in blobs:
            if versions is None or blob.version in versions:
                slot = bisect_right(boundaries, blob.start) - 1
                if slot >= 0 and blob.start + span <= boundaries[slot + 1]:
                    whole.append((slot, blob.data))
                    served_by.add(blob.version)
                else:
                    cut.add(blob.start)
        rows = rows_by_start((blob for blob in blobs if blob.start in cut), parts[0])
        overlaps = [
            (max(first, start), min(first + span, end), is_split(span, rows[first], calibrator.signature))
            for first in sorted(cut)
        ]
        stretches = _joined_up((first, last) for first, last, split in overlaps if split)
        leaves += [(first, last) for first, last, split in overlaps if not split]
    return whole, served_by, leaves


def _joined_up(stretches: Iterable[Stretch]) -> list[Stretch]:
    """Neighbours become one, and so take one query."""
    merged: list[Stretch] = []
    for start, end in stretches:
        merged.append((merged.pop()[0] if merged and merged[-1][1] == start else start, end))
    return merged
