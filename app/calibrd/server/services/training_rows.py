"""The stored rows of a refit's window, as `drift.refit` takes them."""

from collections import defaultdict
from itertools import chain
from typing import Any

import numpy as np
import sqlalchemy as sa

from calibrd.data.sample import EXCLUDED, Sample, take_groups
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
        kept = (piece.labels != EXCLUDED) & (piece.weights > 0)
        if share < 1:
            kept &= random.random(len(piece)) < share
        times = piece.records["time"]
        known_at = np.maximum(piece.records["stored_at"], times + calibrator.label_delay_ms)
        values = {"times": times, "scores": piece.records["score"], "labels": piece.labels, "weights": piece.weights}
        for name, column in (values | {"known_at": known_at}).items():
            columns[name].append(column[kept])
        groups.append((int(kept.sum()), take_groups(piece.groups, kept)))
    order = np.argsort(np.concatenate(columns["times"]), kind="stable")
    # One column at a time, letting go of its parts, so that the rows are never held twice.
    times, scores, labels, weights, known_at = (np.concatenate(columns.pop(name))[order] for name in list(columns))
    sample = Sample(
        scores,
        labels,
        calibrator.signature.score_type,
        None if (weights == 1).all() else weights,
        groups=take_groups(join_groups(groups), order),
        times=times,
    )
    return History(sample, known_at)
