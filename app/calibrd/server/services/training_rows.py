"""The stored rows of a refit's window, as `drift.refit` takes them."""

from collections import defaultdict
from itertools import chain
from typing import Any

import numpy as np
import sqlalchemy as sa

from calibrd.data.clusters import NO_CLUSTER, separate_unclustered
from calibrd.data.sample import UNLABELLED, Sample, take_groups
from calibrd.drift.history import History
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rows.reading import read_pieces
from calibrd.server.store.rows.records import join_groups, join_pieces


def read_history(
    connection: sa.Connection, calibrator: StoredCalibrator, span: range, model: str | None, share: float
) -> History:
    """One upstream model's rows. If all would not fit in memory, `share` of them are drawn at random."""
    columns: dict[str, list[Any]] = defaultdict(list)
    groups, random = [], np.random.default_rng(0)
    pieces = read_pieces(connection, calibrator, span.start, span.stop, model)
    for piece in chain([join_pieces(calibrator.signature, [])], pieces):  # an empty one gives the columns their types
        rows = piece.as_rows()
        kept = rows.weights > 0
        if share < 1:
            kept &= random.random(len(rows)) < share
        assert rows.stored_at is not None
        assert rows.labelled_at is not None
        # Silence is known only once its row is mature.
        matured_at = np.maximum(rows.stored_at, rows.times + calibrator.label_delay_ms)
        values = {
            "times": rows.times,
            "scores": rows.scores,
            "labels": rows.labels,
            "weights": rows.weights,
            "clusters": np.full(len(rows), NO_CLUSTER) if rows.clusters is None else rows.clusters,
            "known_at": np.maximum(matured_at, np.where(rows.labels == UNLABELLED, 0, rows.labelled_at)),
        }
        for name, column in values.items():
            columns[name].append(column[kept])
        groups.append((int(kept.sum()), take_groups(rows.groups, kept)))
    order = np.argsort(np.concatenate(columns["times"]), kind="stable")
    # One column at a time, letting go of its parts, so that the rows are never held twice.
    times, scores, labels, weights, clusters, known_at = (
        np.concatenate(columns.pop(name))[order] for name in list(columns)
    )
    sample = Sample(
        scores,
        labels,
        calibrator.signature.score_type,
        None if (weights == 1).all() else weights,
        groups=take_groups(join_groups(groups), order),
        clusters=separate_unclustered(clusters),
        times=times,
    )
    return History(sample, known_at)
