"""Reads the tally of any stretch of time: whole buckets where they fit, and the rows themselves where none does."""

from bisect import bisect_right
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from calibrd.metrics.score_shift import Reference
from calibrd.server.db.tables.calibrators import versions
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rollups.buckets import SPANS, blobs_between, is_split, rows_by_start
from calibrd.server.store.rollups.group_register import registered_numbers
from calibrd.server.store.rollups.packing import unpack
from calibrd.server.store.rollups.tally import Part, Tally, joined
from calibrd.server.store.rollups.tallying import Scheme, tally_rows
from calibrd.server.store.rows.reading import read_rows

_REFERENCES = sa.select(versions.c.number, versions.c.score_reference).where(
    versions.c.calibrator_id == sa.bindparam("owner"), versions.c.number.in_(sa.bindparam("numbers", expanding=True))
)


class Window(NamedTuple):
    tally: Tally  # not pooled
    versions: set[int]  # those that served its rows


def score_references(
    connection: sa.Connection, calibrator: StoredCalibrator, numbers: Collection[int]
) -> dict[int, Reference]:
    rows = connection.execute(_REFERENCES, {"owner": calibrator.id, "numbers": list(numbers)})
    return {row.number: row.score_reference for row in rows}


def read_window(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    boundaries: Sequence[int],
    parts: Sequence[Part],
    version: int | None = None,
) -> Window:
    """Slot i holds the predictions made in [boundaries[i], boundaries[i + 1]), by `version` or by any.

    The first of `parts` must not be the groups'. Score bands are left out of rows at an edge that cuts an hour.
    """
    start, end = boundaries[0], boundaries[-1]
    whole: list[tuple[int, bytes]] = []
    served_by: set[int] = set()
    stretches = [(start, end)] if start < end else []
    leaves: list[tuple[int, int]] = []
    for span in SPANS:
        blobs = [
            blob for stretch in stretches for blob in blobs_between(connection, calibrator.id, parts, span, *stretch)
        ]
        cut = set()
        for blob in blobs:
            if version in (None, blob.version):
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
    tallies = [unpack(whole)]
    numbers = registered_numbers(connection, calibrator.id) if leaves and Part.GROUPS in parts else {}
    for leaf in leaves:
        held = read_rows(connection, calibrator, *leaf)
        if version is not None:
            held = held.take(held.versions == version)
        if len(held):
            slots = np.searchsorted(boundaries, held.times, side="right") - 1
            tallies.append(tally_rows(held, slots, Scheme(calibrator.signature.score_type, {}, numbers), parts))
            served_by.update(np.unique(held.versions).tolist())
    return Window(joined(tallies) if leaves else tallies[0], served_by)


def _joined_up(stretches: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Neighbours become one, and so take one query."""
    merged: list[tuple[int, int]] = []
    for start, end in stretches:
        merged.append((merged.pop()[0] if merged and merged[-1][1] == start else start, end))
    return merged
