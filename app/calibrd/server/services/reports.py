"""The report on stored predictions: exact from the rows while they are few, otherwise from the roll-ups."""

import numpy as np
import sqlalchemy as sa

from calibrd.clock import HOUR
from calibrd.data.sample import EXCLUDED, UNLABELLED, Sample
from calibrd.metrics.binned import DEFAULT_BINNING, Binning
from calibrd.metrics.figures import Figures
from calibrd.metrics.report import empty_report, evaluate
from calibrd.server.services.maturity import mature_window, silence_is_negative
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rollups.group_register import registered_numbers
from calibrd.server.store.rollups.reading import LabelCounts, count_labels, evidence_of, report_of
from calibrd.server.store.rollups.tally import Part, View
from calibrd.server.store.rollups.updates import label_counts
from calibrd.server.store.rollups.windows import read_window
from calibrd.server.store.rows.reading import read_rows
from calibrd.server.store.versions import get_version

EXACT_ROWS = 50_000
EXACT_VALUES = 1_000_000  # rows times classes


def stored_report(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    now: int,
    *,
    start: int | None = None,
    end: int | None = None,
    version: int | None = None,
    binning: Binning = DEFAULT_BINNING,
) -> Figures:
    """Judges the probabilities served in [start, end), by `version` or by any. Its fields are `StoredReport`'s."""
    if version is not None:
        get_version(connection, calibrator, version)
    start, end = mature_window(calibrator, start, end, now)
    negative = silence_is_negative(connection, calibrator, now)
    signature = calibrator.signature
    few = min(EXACT_ROWS, EXACT_VALUES // (signature.class_count or 1))
    # Whole hours give a bound without reading any row.
    if sum(label_counts(connection, calibrator, start // HOUR * HOUR, -(-end // HOUR) * HOUR)) > few:
        tally, versions = read_window(connection, calibrator, [start, end], [Part.OVERALL, Part.GROUPS], version)
        [counts] = count_labels(tally, View.SERVED, 1)
        if version is not None or sum(counts) > few:
            views = {view: evidence for (_, view), evidence in evidence_of(tally, negative).items()}
            if View.SERVED in views:
                names = {number: name for name, number in registered_numbers(connection, calibrator.id).items()}
                report = report_of(views, binning, names)
            else:
                report = empty_report(signature.kind, signature.score_type, binning, with_raw=True)
            return _described(calibrator, version, versions, counts, negative, "rollups") | report
    rows = read_rows(connection, calibrator, start, end)
    if version is not None:
        rows = rows.take(rows.versions == version)
    excluded = (rows.labels == EXCLUDED) | (rows.weights == 0)
    unlabelled = (rows.labels == UNLABELLED) & ~excluded
    counts = LabelCounts(int((~excluded & ~unlabelled).sum()), int(unlabelled.sum()), int(excluded.sum()))
    versions = set(np.unique(rows.versions).tolist())
    rows = rows.take(np.flatnonzero(~excluded if negative else ~excluded & ~unlabelled))
    labels = np.where(rows.labels == UNLABELLED, 0, rows.labels)
    sample = Sample(rows.scores, labels, signature.score_type, rows.weights, "sampling", rows.groups)
    report = evaluate(sample, rows.served, bins=binning.bins, strategy=binning.strategy, with_raw=True)
    return _described(calibrator, version, versions, counts, negative, "rows") | report


def _described(
    calibrator: StoredCalibrator,
    version: int | None,
    served_by: set[int],
    counts: LabelCounts,
    negative: bool,
    source: str,
) -> Figures:
    return {
        "name": calibrator.name,
        "version": min(served_by) if len(served_by) == 1 else version,
        "source": source,
        "coverage": counts.coverage(negative),
        "unlabelled_rows": counts.unlabelled,
        "excluded_rows": counts.excluded,
        "groups": [],  # a dashboard's table needs its array even where there are no groups
    }
