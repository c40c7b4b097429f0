"""Which stored rows are judged: those old enough, what a missing label means, and how many are read one by one."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import sqlalchemy as sa

from calibrd.clock import HOUR
from calibrd.data.clusters import separate_unclustered
from calibrd.data.sample import EXCLUDED, UNLABELLED, Bools, Calibrated, Ints, Sample, ScoreType
from calibrd.data.signature import Signature
from calibrd.data.stored import StoredRows
from calibrd.metrics.cells import Cells
from calibrd.metrics.clustering import Clustering
from calibrd.metrics.forecasts import Forecasts, forecasts_of, weighed
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rollups.tallying import as_judged, filled_labels
from calibrd.server.store.rows.reading import read_pieces
from calibrd.server.store.rows.records import Piece, join_pieces

EXACT_ROWS = 50_000
EXACT_VALUES = 1_000_000  # rows times classes

_SAMPLED_PER_EXACT = 4  # where only a sample of a window's rows is read, it may be this much larger
_READ_PER_SAMPLED = 5  # and this many more are looked through, to find those of some versions


def are_few(rows: int, signature: Signature) -> bool:
    """Whether so many rows are read one by one, and not from the roll-ups."""
    return rows <= _exact_rows(signature)


def sampled_rows(signature: Signature) -> int:
    """About the most rows that `newest_rows` gives."""
    return _SAMPLED_PER_EXACT * _exact_rows(signature)


def newest_rows(
    connection: sa.Connection, calibrator: StoredCalibrator, start: int, end: int, versions: Collection[int] | None
) -> StoredRows:
    """The rows that these versions, or any, served in [start, end); only some of the newest if there are many."""
    pieces: list[Piece] = []
    kept = read = 0
    for piece in _pieces_backwards(connection, calibrator, start, end):
        read += len(piece)
        if versions is not None:
            piece = piece.take(np.flatnonzero(np.isin(piece.as_rows().versions, list(versions))))
        pieces.append(piece)
        kept += len(piece)
        if max(kept, read / _READ_PER_SAMPLED) >= sampled_rows(calibrator.signature):
            break
    return join_pieces(calibrator.signature, pieces).as_rows()


def counted(rows: StoredRows, score_type: ScoreType, silence_is_negative: bool) -> StoredRows:
    """The rows that figures rest on."""
    labels = as_judged(rows, score_type).labels
    is_counted: Bools = (labels != EXCLUDED) & (rows.weights > 0) & (silence_is_negative | (labels != UNLABELLED))
    return rows.take(np.flatnonzero(is_counted))


def as_sample(rows: StoredRows, score_type: ScoreType) -> Sample:
    """With 0 for a missing label."""
    clusters = None if rows.clusters is None else separate_unclustered(rows.clusters)
    return Sample(
        rows.scores, filled_labels(rows), score_type, rows.weights, "sampling", rows.groups, clusters, rows.times
    )


def judged_sample(rows: StoredRows, score_type: ScoreType) -> tuple[Sample, Calibrated]:
    """`counted` rows and what they were served, `weighed`."""
    rows = as_judged(rows, score_type)
    return weighed(as_sample(rows, score_type), rows.served)


def with_clusters(
    cells: Cells, sample: Sample, answer: Calibrated, share: float, names: list[str] | None = None
) -> Cells:
    """Cells from the roll-ups, which know no clusters, with those of a `share` of their rows.

    `names` are those of the cells' subsets, if these are groups.
    """
    rows, subsets = (
        (np.arange(len(sample)), np.zeros(len(sample), np.intp)) if names is None else _members(sample, names)
    )
    if sample.clusters is None or not len(rows):
        return cells
    forecasts: Forecasts = forecasts_of(answer, sample.labels).take(rows)
    places = np.searchsorted(cells.subsets + cells.probabilities / 2, subsets + forecasts.probabilities / 2)
    places = np.clip(places, cells.firsts[subsets], (cells.firsts + cells.sizes - 1)[subsets])
    weights = np.ones(len(rows)) if sample.weights is None else sample.weights[rows]
    clustering = Clustering.of(places, sample.clusters[rows], *forecasts[:2], weights, weights**2)
    return replace(cells, clustering=clustering._replace(share=min(share, 1.0)))


def _exact_rows(signature: Signature) -> int:
    return min(EXACT_ROWS, EXACT_VALUES // (signature.class_count or 1))


def _pieces_backwards(connection: sa.Connection, calibrator: StoredCalibrator, start: int, end: int) -> Iterator[Piece]:
    span = HOUR
    while start < end:
        yield from read_pieces(connection, calibrator, max(start, end - span), end)
        end, span = end - span, 3 * span


def _members(sample: Sample, names: list[str]) -> tuple[Ints, Ints]:
    """Each pair of a row and a named group that it is in, as the row and the group's place among `names`."""
    places = {name: place for place, name in enumerate(names)}
    by_attribute = [
        np.array([*(places.get(f"{attribute}={value}", -1) for value in values), -1])[codes]
        for attribute, (values, codes) in sample.groups.items()
    ]
    subsets = np.array(by_attribute, np.intp).reshape(-1, len(sample))
    return np.nonzero(subsets >= 0)[1], subsets[subsets >= 0]
