"""Which stored rows a refit may learn from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa
from scipy.special import rel_entr

from calibrd.data.sample import EXCLUDED, UNLABELLED, Bools, Ints, Sample, take_groups
from calibrd.drift.lost_labels import lost_class
from calibrd.methods.method import Map
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rows.reading import read_pieces
from calibrd.server.store.rows.records import join_groups

_TIME_SLICES = 2**14
_MOST_GAPS = 16
# Log-likelihood ratios beyond which a stretch is no chance run. The newest rows are the suspects, and are one stretch.
_SURPRISE, _SURPRISE_AT_THE_END = 15, 5


@dataclass(frozen=True)
class Window:
    start: int
    end: int
    model: str | None
    silence_means_zero_before: int  # unlabelled predictions older than this count as negative
    share: float  # of the rows to keep, drawn at random, where all would not fit in memory


@dataclass(frozen=True)
class TrainingRows:
    sample: Sample
    times: Ints
    unseen: Bools  # by the version that the refit is compared with
    coverage: float
    unlabelled: Sample
    unlabelled_times: Ints
    left_out: int  # labelled rows in stretches of time that lack too many labels


def read_training_rows(
    connection: sa.Connection, calibrator: StoredCalibrator, window: Window, version: sa.Row[Any]
) -> TrainingRows | None:
    """None if the window holds no labelled row."""
    columns: dict[str, list[Any]] = {name: [] for name in ("scores", "labels", "weights", "times", "unseen")}
    groups, unlabelled_times, unlabelled_scores, unlabelled_groups = [], [], [], []
    random = np.random.default_rng(0)
    for piece in read_pieces(connection, calibrator, window.start, window.end, window.model):
        times = piece.records["time"]
        silent = piece.labels == UNLABELLED
        labels = np.where(silent & (times < window.silence_means_zero_before), 0, piece.labels)
        counted = (labels != EXCLUDED) & (piece.weights > 0)
        if window.share < 1:
            counted &= random.random(len(piece)) < window.share
        waiting = counted & (labels == UNLABELLED)
        unlabelled_times.append(times[waiting])
        unlabelled_scores.append(piece.records["score"][waiting])
        unlabelled_groups.append((len(unlabelled_times[-1]), take_groups(piece.groups, waiting)))
        kept = counted & (labels != UNLABELLED)
        # By when the prediction was stored, never by when its label came: late labels are no fair sample.
        unseen = piece.records["stored_at"] >= version.created_at
        if version.fitted_through is not None:
            unseen |= times > version.fitted_through
        values = (piece.records["score"], labels, piece.weights, times, unseen)
        for parts, column in zip(columns.values(), values, strict=True):
            parts.append(column[kept])
        groups.append((len(columns["times"][-1]), take_groups(piece.groups, kept)))
    if not any(length for length, _ in groups):
        return None
    # One column at a time, letting go of its parts, so that the rows are never held twice.
    scores, labels, weights, times, unseen = (np.concatenate(columns.pop(name)) for name in list(columns))
    sample = Sample(
        scores,
        labels,
        calibrator.signature.score_type,
        None if (weights == 1).all() else weights,
        groups=join_groups(groups),
    )
    missing = np.concatenate(unlabelled_times)
    unlabelled = Sample(
        np.concatenate(unlabelled_scores),
        np.full(len(missing), UNLABELLED, np.int8),
        sample.score_type,
        groups=join_groups(unlabelled_groups),
    )
    coverage = len(times) / (len(times) + len(missing))
    covered = outside_label_gaps(times, missing, calibrator.min_coverage)
    if left_out := int((~covered).sum()):
        sample, times, unseen = sample.take(covered), times[covered], unseen[covered]
    return TrainingRows(sample, times, unseen, coverage, unlabelled, missing, left_out)


def lost_label(rows: TrainingRows, span_times: Ints, live: Map) -> int | None:
    """The label whose loss would explain what changed in a span's time. Weights may already make up for a loss."""
    first, last = span_times.min(), span_times.max()
    unlabelled = rows.unlabelled.take((rows.unlabelled_times >= first) & (rows.unlabelled_times <= last))
    if rows.sample.kind != "binary" or rows.sample.weights is not None or not len(unlabelled):
        return None
    labelled = rows.sample.take((rows.times >= first) & (rows.times <= last))
    known, unknown = (live(part.scores, part.groups).probabilities for part in (labelled, unlabelled))
    return lost_class(known, labelled.labels, unknown)


def outside_label_gaps(labelled_times: Ints, unlabelled_times: Ints, min_coverage: float) -> Bools:
    """Marks the labelled rows that lie outside the stretches of time whose coverage is under `min_coverage`.

    The window as a whole can be well covered while its newest days hold only the labels that come fast, often all of
    one class. Those days would look like drift.
    """
    if not len(unlabelled_times):
        return np.ones(len(labelled_times), bool)
    first = min(labelled_times.min(), unlabelled_times.min())
    width = (max(labelled_times.max(), unlabelled_times.max()) - first) // _TIME_SLICES + 1
    slices = (labelled_times - first) // width
    labelled = np.bincount(slices, minlength=_TIME_SLICES)
    total = labelled + np.bincount((unlabelled_times - first) // width, minlength=_TIME_SLICES)
    shortfall = min_coverage * total - labelled
    covered = np.ones(_TIME_SLICES, bool)
    overall = len(labelled_times) / total.sum()
    newest = np.flatnonzero(total)[-1]
    for _ in range(_MOST_GAPS):
        running = np.concatenate([[0], np.cumsum(shortfall)])
        rise = running - np.minimum.accumulate(running)
        end = int(rise.argmax())
        if rise[end] < 1:
            break
        gap = slice(int(running[:end].argmin()), end)
        rows, found = total[gap].sum(), labelled[gap].sum()
        surprise = rel_entr(found, rows * overall) + rel_entr(rows - found, rows * (1 - overall))
        covered[gap] = surprise < (_SURPRISE_AT_THE_END if end > newest else _SURPRISE)
        shortfall[gap] = 0
    outside: Bools = covered[slices]
    return outside
