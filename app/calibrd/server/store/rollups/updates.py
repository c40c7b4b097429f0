"""Keeps the roll-ups equal to a recount of the stored rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import sqlalchemy as sa

from calibrd.clock import DAY, HOUR
from calibrd.data.sample import Ints
from calibrd.data.signature import Signature
from calibrd.server.db.tables.rows import rollups
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rollups.buckets import (
    PART_NAMES,
    SPANS,
    Blob,
    blobs_at,
    delete_blobs,
    delete_within,
    is_split,
    rows_by_start,
    write_blobs,
)
from calibrd.server.store.rollups.group_register import GroupRegister
from calibrd.server.store.rollups.packing import pack, rows_in, unpack
from calibrd.server.store.rollups.reading import LabelCounts, count_labels
from calibrd.server.store.rollups.tally import Part, Tally, View, distinct, joined
from calibrd.server.store.rollups.tallying import scheme_of, tally_rows
from calibrd.server.store.rollups.windows import read_window
from calibrd.server.store.rows.backlog import Change
from calibrd.server.store.rows.reading import read_rows, stored_days

_RECOUNT_BYTES = 2**27  # a day with more records than this is recounted an hour at a time


def update_rollups(connection: sa.Connection, calibrator: StoredCalibrator, changes: Sequence[Change]) -> None:
    """Call it under the calibrator's lock, with all that the stored rows show and the roll-ups do not."""
    changes = [(sign, rows) for sign, rows in changes if len(rows)]
    if not changes:
        return
    register = GroupRegister.read(connection, calibrator.id)
    register.count(changes)
    register.save(connection, calibrator.id)
    _apply(connection, calibrator, changes, SPANS, register)


def recount_rollups(connection: sa.Connection, calibrator: StoredCalibrator) -> None:
    """Builds them anew. Each step takes whole hours, since splitting a bucket reads all its rows."""
    connection.execute(rollups.delete().where(rollups.c.calibrator_id == calibrator.id))
    for day, size in stored_days(connection, calibrator).items():
        span = DAY if size <= _RECOUNT_BYTES else HOUR
        for start in range(day, day + DAY, span):
            update_rollups(connection, calibrator, [(1, read_rows(connection, calibrator, start, start + span))])


def label_counts(connection: sa.Connection, calibrator: StoredCalibrator, start: int, end: int) -> LabelCounts:
    """Exact counts of the predictions made in [start, end), by any version."""
    return count_labels(read_window(connection, calibrator, [start, end], [Part.WATCH]).tally, View.ALARM, 1)[0]


@dataclass
class _Plan:
    """The slots that a change touches. A slot is one version's share of one bucket."""

    signature: Signature
    leaves: Ints  # each row's narrowest slot
    slots: list[tuple[int, int, int]] = field(default_factory=list)  # span, start, version
    parents: list[int] = field(default_factory=list)  # −1 at the widest span
    rows: list[int] = field(default_factory=list)  # after the change
    stored: dict[tuple[int, str], bytes] = field(default_factory=dict)  # by slot and part
    outgrown: list[tuple[int, int]] = field(default_factory=list)  # buckets to split, as span and start
    merged: list[tuple[int, int]] = field(default_factory=list)  # buckets that are no longer split


def _apply(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    changes: Sequence[Change],
    spans: Sequence[int],
    register: GroupRegister,
) -> None:
    changes = [(sign, register.tracked(rows)) for sign, rows in changes]
    has_groups = any(rows.groups for _, rows in changes)
    parts = [part for part in Part if has_groups or part != Part.GROUPS]
    plan = _plan(connection, calibrator, changes, spans, parts)
    scheme = scheme_of(connection, calibrator, {version for _, _, version in plan.slots}, register.numbers)
    tallies, first = [], 0
    for sign, rows in changes:
        tally = tally_rows(rows, plan.leaves[first : first + len(rows)], scheme, parts)
        tallies.append(tally if sign > 0 else Tally(tally.keys, -tally.sums))
        first += len(rows)
    levels = [joined(tallies).pooled()]
    parents = np.array(plan.parents)
    while len((above := levels[-1].moved(parents)).keys):
        levels.append(above.pooled())
    stored = unpack([(slot, data) for (slot, _), data in plan.stored.items()])
    updated = joined([stored, *levels]).pooled().without_empty()
    written = {(slot, PART_NAMES[part]): data for slot, part, data in pack(updated, plan.rows)}
    write_blobs(connection, calibrator.id, {(part, *plan.slots[slot]): data for (slot, part), data in written.items()})
    emptied = plan.stored.keys() - written.keys()
    delete_blobs(connection, calibrator.id, [(part, *plan.slots[slot]) for slot, part in emptied])
    for span, start in plan.merged:
        delete_within(connection, calibrator.id, span, start)
    for span, start in plan.outgrown:
        held = read_rows(connection, calibrator, start, start + span)
        _apply(connection, calibrator, [(1, held)], SPANS[SPANS.index(span) + 1 :], register)


def _plan(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    changes: Sequence[Change],
    spans: Sequence[int],
    parts: Sequence[Part],
) -> _Plan:
    """Follows the rows down the tree, as far as the buckets are split both before and after the change."""
    times = np.concatenate([rows.times for _, rows in changes])
    versions = np.concatenate([rows.versions for _, rows in changes])
    signs = np.repeat([float(sign) for sign, _ in changes], [len(rows) for _, rows in changes])
    # The rows of one request mostly share their time and version, and go down the tree as one run.
    firsts = np.flatnonzero(np.concatenate([[True], (times[1:] != times[:-1]) | (versions[1:] != versions[:-1])]))
    lengths = np.diff(firsts, append=len(times))
    times, counts = times[firsts], np.add.reduceat(signs, firsts)
    versions, version_of_run = distinct(versions[firsts])
    plan = _Plan(calibrator.signature, np.full(len(times), -1))
    active: Ints | slice = slice(None)
    for span in spans:
        buckets, slot_of_run = distinct(times[active] // span)
        codes = np.arange(len(buckets))
        if len(versions) > 1:
            codes, slot_of_run = distinct(slot_of_run * len(versions) + version_of_run[active])
        starts = (buckets[codes // len(versions)] * span).tolist()
        net_rows = np.bincount(slot_of_run, counts[active]).astype(np.int64).tolist()
        parents = np.empty(len(codes), np.intp)
        parents[slot_of_run] = plan.leaves[active]
        plan.parents += parents.tolist()
        plan.leaves[active] = slot_of_run + len(plan.slots)
        slots = list(zip(starts, versions[codes % len(versions)].tolist(), strict=True))
        deeper = _add_level(
            plan, span, slots, net_rows, blobs_at(connection, calibrator.id, parts, span, (buckets * span).tolist())
        )
        if not any(deeper):
            break
        if not all(deeper):
            active = np.arange(len(times))[active][np.array(deeper)[slot_of_run]]
    plan.leaves = plan.leaves.repeat(lengths)
    return plan


def _add_level(
    plan: _Plan, span: int, slots: list[tuple[int, int]], net_rows: list[int], blobs: list[Blob]
) -> list[bool]:
    """Takes each slot's start and version. Returns whether its rows go on to the next span."""
    numbers = {slot: number for number, slot in enumerate(slots, len(plan.slots))}
    plan.slots += [(span, *slot) for slot in slots]
    plan.rows += net_rows
    for blob in blobs:
        if (number := numbers.get((blob.start, blob.version))) is not None:
            plan.stored[number, blob.part] = blob.data
            if blob.part == PART_NAMES[Part.WATCH]:
                plan.rows[number] += rows_in(blob.data)
    before = rows_by_start(blobs, Part.WATCH)
    after = before.copy()
    for (start, _), rows in zip(slots, net_rows, strict=True):
        after[start] += rows
    deeper = set()
    for start, rows in after.items():
        was_split = is_split(span, before[start], plan.signature)
        if not is_split(span, rows, plan.signature):
            if was_split:
                plan.merged.append((span, start))
        elif was_split or not before[start]:
            deeper.add(start)
        else:
            plan.outgrown.append((span, start))
    return [start in deeper for start, _ in slots]
