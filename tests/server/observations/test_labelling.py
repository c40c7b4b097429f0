"""Labels in the store, with segments, slices and the backlog so small that every edge is crossed."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import sqlalchemy as sa

from benchmarks.traffic import draw
from calibrd.clock import MINUTE
from calibrd.data.sample import UNLABELLED
from calibrd.server.db.tables.rows import label_deliveries, relabellings
from calibrd.server.schemas.events import Author
from calibrd.server.services.labels import erase_prediction
from calibrd.server.services.lifecycle import delete_calibrator
from calibrd.server.store.rollups.updates import label_counts
from calibrd.server.store.rows import labelling, ledger, records, segments
from calibrd.server.store.rows.removal import purge_deleted


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch, traffic):
    monkeypatch.setattr(segments, "_SEGMENT_ROWS", 8)
    monkeypatch.setattr(segments, "SEGMENTS_PER_QUERY", 5)
    monkeypatch.setattr(records, "_SLICE_ROWS", 100)
    monkeypatch.setattr(ledger, "WORK_PER_WRITE", 1)
    traffic.fit(draw(np.random.default_rng(0), 100))


def stored_labels(connection, calibrator, _now):
    held = segments.Segments(connection, calibrator.id, calibrator.signature, {0: 2**40}, with_ids=True).rows
    return dict(zip(held.ids, held.entries[["label", "weight"]].tolist(), strict=True))


def rows_of(traffic, table, calibrator_id):
    with traffic.database.read() as connection:
        return connection.execute(sa.select(table).where(table.c.calibrator_id == calibrator_id)).all()


@pytest.mark.parametrize("seed", range(3))
def test_any_deliveries_end_as_one_label_after_another_would(traffic, seed):
    random, logged, erased, expected = np.random.default_rng(seed), set(), set(), {}
    for _ in range(25):
        ids = [str(key) for key in random.integers(400, size=random.choice([1, 20, 250]))]
        if random.random() < 0.3:
            traffic.log(ids, np.zeros(len(ids)))
            logged.update(ids)
            erase_prediction(traffic.database, traffic.name, ids[0])
            erased.add(ids[0])
            continue
        labels, counts = random.choice([0, 1, 1, UNLABELLED], len(ids)), Counter()
        weights = random.choice([1.0, 2.0], len(ids)) if random.random() < 0.5 else None
        times = random.integers(1, 6, len(ids)) if random.random() < 0.5 else None
        for row, key in enumerate(ids):
            if labels[row] == UNLABELLED or key in erased:
                counts["skipped" if labels[row] == UNLABELLED else "erased"] += 1
                continue
            before, newest = expected.get(key, (None, 0))
            after = labels[row], (before[1] if before else -1) if weights is None else weights[row]
            if times is not None and times[row] < newest:
                after = before
            expected[key] = after, newest if times is None else max(newest, times[row])
            outcome = "matched" if before is None else "repeated" if after == before else "corrected"
            counts[outcome if key in logged else "waiting"] += 1
        assert +Counter(traffic.label(ids, labels, weights, times)) == counts
        stored = {key: expected.get(key, [(UNLABELLED, -1)])[0] for key in logged - erased}
        assert traffic.ask(stored_labels) == stored
        tallied = traffic.ask(lambda connection, row, now: label_counts(connection, row, 0, now + 1))
        assert tallied.labelled == sum(label != UNLABELLED for label, _ in stored.values())


def test_a_shuffled_delivery_of_many_slices_passes_over_the_segments_once(traffic, monkeypatch):
    ids, written, save = list(map(str, range(400))), [], labelling.save_entries
    traffic.log(ids, np.zeros(400))
    monkeypatch.setattr(labelling, "save_entries", lambda *call: written.append(call[2].last_row) or save(*call))
    assert traffic.label(np.random.default_rng(0).permutation(ids).tolist(), np.ones(400, int))["matched"] == 400
    assert written == sorted(written)


def test_runs_hold_every_number_once_and_keep_to_one_sign():
    numbers = sorted(np.random.default_rng(0).integers(-300, 900, 150).tolist())
    stretches = list(segments.runs_holding(numbers, 8))
    assert [number for stretch, _ in stretches for number in numbers[stretch]] == numbers
    for stretch, runs in stretches:
        assert len({number < 0 for number in numbers[stretch]}) == 1
        assert all(any(low <= number <= high for low, high in runs.items()) for number in numbers[stretch])
        assert all(high < low for (_, high), (low, _) in pairwise(runs.items()))
        assert len(runs) <= 5


def test_the_feed_is_noted_once_a_minute(traffic):
    owner, start = traffic.ask(lambda _, row, now: (row.id, now // MINUTE * MINUTE))
    for offset, noted in ((0, 0), (MINUTE - 1, 0), (MINUTE, MINUTE)):
        traffic.now = start + offset
        traffic.label([str(offset)], [1])
        assert [row.time for row in rows_of(traffic, label_deliveries, owner)] == [start + noted]


def test_a_deleted_calibrator_leaves_no_copy_of_a_relabelled_row(traffic):
    owner = traffic.ask(lambda _, row, now: row.id)
    traffic.log(list(map(str, range(100))), np.zeros(100))
    traffic.label(["0"], [1])
    assert len(rows_of(traffic, relabellings, owner)) == 1
    delete_calibrator(traffic.database, traffic.name, Author())
    purge_deleted(traffic.database)
    assert rows_of(traffic, relabellings, owner) == []
