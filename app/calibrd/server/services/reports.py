"""The report on stored predictions: exact from the rows while they are few, otherwise from the roll-ups."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from calibrd.clock import HOUR
from calibrd.data.kind import TRAITS
from calibrd.data.sample import EXCLUDED, UNLABELLED, Calibrated, Sample
from calibrd.data.stored import StoredRows
from calibrd.decisions.decision import Decision
from calibrd.decisions.expected import expected_figures
from calibrd.decisions.rates import Weights
from calibrd.decisions.reference import Reference
from calibrd.decisions.verdicts import confidence_alone, expected_of_verdicts, shown_threshold, verdict_figures
from calibrd.evaluation import OWN_ROWS, check_threshold, decision_figures, judged_kind
from calibrd.metrics.binned import DEFAULT_BINNING, Binning
from calibrd.metrics.figures import Analysis, Figures, TopLabel, group_figures, overall_figures
from calibrd.metrics.forecasts import uncalibrated
from calibrd.metrics.own_rows import OWN_SHARE, own_shares
from calibrd.metrics.report import comparison, empty_report, evaluate, standard_error
from calibrd.server.services.judged_rows import are_few, as_sample, counted, judged_sample, newest_rows, with_clusters
from calibrd.server.services.maturity import mature_window, silence_is_negative
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rollups.group_register import registered_numbers, untracked_attributes
from calibrd.server.store.rollups.reading import LabelCounts, Pools, count_labels, labelled, pools_of, sums_by_cell
from calibrd.server.store.rollups.tally import Part, Tally, Total, View
from calibrd.server.store.rollups.tallying import Scheme, as_judged, scheme_of, verdicts_by_version
from calibrd.server.store.rollups.updates import label_counts
from calibrd.server.store.rollups.windows import read_window
from calibrd.server.store.rows.reading import read_rows
from calibrd.server.store.versions import get_version, load_calibrator


class _Stored(NamedTuple):
    """A window's predictions, as rows if they are few."""

    source: StoredRows | Tally
    versions: set[int]


def stored_report(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    now: int,
    *,
    start: int | None = None,
    end: int | None = None,
    version: int | None = None,
    binning: Binning = DEFAULT_BINNING,
    threshold: float | None = None,
) -> Figures:
    """Judges the probabilities served in [start, end), by `version` or by any. Its fields are `StoredReport`'s."""
    check_threshold(threshold, calibrator.signature)
    if version is not None:
        get_version(connection, calibrator, version)
    start, mature_end = mature_window(calibrator, start, end, now)
    negative = silence_is_negative(connection, calibrator, now)
    source, versions = stored = _read(connection, calibrator, start, mature_end, version, list(Part))
    scheme = scheme_of(connection, calibrator, versions, {})
    asked = None if threshold is None else Decision(threshold)
    if isinstance(source, StoredRows):
        counts, report = _count_rows(source, scheme), _report_on_rows(source, scheme, negative, binning, asked)
    else:
        [counts], clustered = count_labels(source, View.SERVED, 1), None
        if View.CLUSTERED in source.views:
            rows = newest_rows(connection, calibrator, start, mature_end, versions)
            clustered = judged_sample(counted(rows, scheme.score_type, negative), scheme.score_type)
        names = {number: name for name, number in registered_numbers(connection, calibrator.id).items()}
        found = report_on_tally(labelled(source, negative), binning, names, clustered, asked)
        report = found or empty_report(judged_kind(calibrator.signature), scheme.score_type, binning, with_raw=True)
    if (end := now + 1 if end is None else end) > mature_end:
        stored = _read(connection, calibrator, start, end, version, [Part.OVERALL])
    if decision := asked or (scheme.decisions.get(min(versions)) if len(versions) == 1 else None):
        report["threshold"] = shown_threshold(decision)
    return {
        "name": calibrator.name,
        "version": min(versions) if len(versions) == 1 else version,
        "source": "rows" if isinstance(source, StoredRows) else "rollups",
        "coverage": counts.coverage(negative),
        "unlabelled_rows": counts.unlabelled,
        "excluded_rows": counts.excluded,
        "groups": [],  # a dashboard's table needs its array even where there are no groups
        "warnings": [],
        **report,
        "expected": _expected(connection, calibrator, stored, asked),
    }


def report_on_tally(
    tally: Tally,
    binning: Binning,
    group_names: dict[int, str],
    clustered: tuple[Sample, Calibrated] | None = None,
    asked: Decision | None = None,
) -> Figures | None:
    """As `metrics.report.evaluate` with `with_raw`, from one slot's `labelled` entries; None if there are none.

    `clustered` holds some of the same rows, from which the effect of their clusters is estimated.
    """
    served, raw, groups = (pools_of(tally.of_view(view)) for view in (View.SERVED, View.RAW, View.FIRST_GROUP))
    if served is None:
        return None
    names = [] if groups is None else [group_names[view - View.FIRST_GROUP] for view in groups.subsets.tolist()]
    if clustered is not None:
        sample, answer = clustered
        share, claimed = len(sample) / served.cells.rows.sum(), uncalibrated(sample.scores, sample.score_type)
        served = served._replace(cells=with_clusters(served.cells, sample, answer, share))
        groups = groups and groups._replace(cells=with_clusters(groups.cells, sample, answer, share, names))
        if raw is not None and claimed is not None:
            raw = raw._replace(cells=with_clusters(raw.cells, sample, claimed, share))
    analysis = Analysis(served.evidence, binning)
    cluster_effect = float(served.cells.cluster_effects(served.cells.firsts)[0])
    report = overall_figures(analysis, _top_label(served)) | _decisions_on_tally(tally, served, asked, cluster_effect)
    if groups is not None:
        report |= group_figures([(names, groups.evidence)], analysis)
    if raw is None:
        return report | comparison(None)
    raw_report = overall_figures(Analysis(raw.evidence, binning), _top_label(raw))
    return report | comparison(raw_report, *_gain(served, raw, cluster_effect))


def _read(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    start: int,
    end: int,
    version: int | None,
    parts: list[Part],
) -> _Stored:
    # Whole hours give a bound without reading any row.
    bound = sum(label_counts(connection, calibrator, start // HOUR * HOUR, -(-end // HOUR) * HOUR))
    if not are_few(bound, calibrator.signature):
        tally, versions = read_window(connection, calibrator, [start, end], parts, version)
        if version is not None or not are_few(sum(count_labels(tally, View.SERVED, 1)[0]), calibrator.signature):
            return _Stored(tally, versions)
    rows = read_rows(connection, calibrator, start, end)
    untracked = untracked_attributes(connection, calibrator.id) if rows.groups else []
    rows = replace(rows, groups={name: each for name, each in rows.groups.items() if name not in untracked})
    if version is not None:
        rows = rows.take(rows.versions == version)
    return _Stored(rows, set(np.unique(rows.versions).tolist()))


def _count_rows(rows: StoredRows, scheme: Scheme) -> LabelCounts:
    labels = as_judged(rows, scheme.score_type).labels
    excluded = (labels == EXCLUDED) | (rows.weights == 0)
    unlabelled = (labels == UNLABELLED) & ~excluded
    return LabelCounts(int((~excluded & ~unlabelled).sum()), int(unlabelled.sum()), int(excluded.sum()))


def _report_on_rows(
    rows: StoredRows, scheme: Scheme, negative: bool, binning: Binning, asked: Decision | None
) -> Figures:
    rows = counted(rows, scheme.score_type, negative)
    sent, (sample, answer) = as_sample(rows, scheme.score_type), judged_sample(rows, scheme.score_type)
    report = evaluate(sample, answer, bins=binning.bins, strategy=binning.strategy, with_raw=True)
    if asked is not None:
        report |= decision_figures(asked, sample, answer)
    elif scheme.decisions:
        report |= verdict_figures(*verdicts_by_version(rows, scheme.decisions), Weights.of(sent))
    own_rows = 0.0
    for version, reference in scheme.references.items():
        its = np.flatnonzero(rows.versions == version)
        own_rows += len(its) * own_shares(reference.get("sketch"), sent.take(its))[0]
    if own_rows and own_rows >= OWN_SHARE * len(rows):
        report["warnings"] = [dict(zip(("code", "detail"), OWN_ROWS, strict=True))]
    return report


def _top_label(pools: Pools) -> TopLabel | None:
    confidence, known = pools.totals[Total.CONFIDENCE_BRIER], pools.totals[Total.BRIER]
    if not confidence.rows[0]:
        return None
    return TopLabel(max(float(confidence.means[0]), 0.0), float(confidence.rows[0] - known.rows[0]), None)


def _gain(served: Pools, raw: Pools, cluster_effect: float) -> tuple[float | None, float | None]:
    gain = float(raw.evidence.brier[0] - served.evidence.brier[0])
    if math.isnan(gain):
        return None, None
    _, weight, squares, first = map(float, np.ravel(served.totals[Total.WEIGHTED_GAIN]))
    scatter = float(served.totals[Total.WEIGHTED_SQUARED_GAIN].moments[0]) - 2 * gain * first + gain**2 * squares
    return gain, standard_error(scatter * cluster_effect, weight, weight**2 / squares)


def _decisions_on_tally(tally: Tally, served: Pools, asked: Decision | None, cluster_effect: float) -> Figures:
    if asked is None:
        _, verdicts, sums = sums_by_cell(tally.of_view(View.DECISIONS))
        return verdict_figures(verdicts, sums.means, Weights(sums.weights, sums.squares * cluster_effect))
    cells = served.cells  # each becomes two rows, one for each label
    weights = Weights(
        np.append(cells.negatives, cells.positives), cells.sampling_or_counts()[2:].ravel() * cluster_effect
    )
    return asked.figures(Calibrated(np.tile(cells.probabilities, 2)), np.repeat([0, 1], len(cells)), weights)


def _expected(
    connection: sa.Connection, calibrator: StoredCalibrator, stored: _Stored, asked: Decision | None
) -> Figures | None:
    """What all the predictions will show if they are right. The map's own error is that of the newest version."""
    (source, versions), signature = stored, calibrator.signature
    if not versions:
        return None
    params = load_calibrator(connection, calibrator, max(versions)).params
    decision, reference = Decision.load(params), Reference.load(params)
    decisions = scheme_of(connection, calibrator, versions, {}).decisions
    if judged_kind(signature) != signature.kind:  # judged as binary, which none of these describes
        decision, reference, decisions = None, None, {}
    # Where several versions decided, each row counts as its own version decided it.
    are_several = asked is None and len(versions) > 1 and bool(decisions)
    if isinstance(source, StoredRows):
        rows = as_judged(source, signature.score_type)
        answer, weights = rows.served, Weights.of(as_sample(rows, signature.score_type))
        made = (*verdicts_by_version(rows, decisions), weights) if are_several else None
    else:
        _, _, sums = sums_by_cell(source.of_view(View.SERVED))
        _, verdicts, decided = sums_by_cell(source.of_view(View.DECISIONS))
        answer, weights = Calibrated(sums.means.clip(0, 1)), sums.as_weights()
        made = (verdicts, decided.means, decided.as_weights()) if are_several else None
        if TRAITS[judged_kind(signature)].picks_class:
            answer, reference = confidence_alone(answer.probabilities, reference)
            decision = None if decision is None or decision.gives_sets else decision
    figures = expected_figures(answer, weights, asked or decision, reference)
    return figures if made is None else figures | expected_of_verdicts(*made, reference)
