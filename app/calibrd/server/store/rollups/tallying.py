"""From stored rows to a tally."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import sqlalchemy as sa

from calibrd.data.clusters import NO_CLUSTER
from calibrd.data.kind import positive_scores
from calibrd.data.sample import EXCLUDED, UNKNOWN_CLASS, UNLABELLED, Bools, Calibrated, Floats, Ints, ScoreType
from calibrd.data.stored import StoredRows
from calibrd.decisions.decision import Decision
from calibrd.decisions.verdicts import NO_VERDICT, verdicts_of
from calibrd.metrics.forecasts import Forecasts, clipped_logit, forecasts_of, uncalibrated
from calibrd.metrics.score_shift import Reference, bands_of, watched
from calibrd.server.db.tables.calibrators import versions
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rollups.tally import (
    CELL_SHIFT,
    SCALE_BITS,
    SLOT_SHIFT,
    STATE_SHIFT,
    VIEW_SHIFT,
    LabelState,
    Part,
    Tally,
    Total,
    View,
    distinct,
    joined,
)

# Cells per unit of log-odds, and per unit of probability so that none straddles the edge of a usual uniform bin.
FINE, COARSE = (16, 20), (4, 10)

_LOWEST_LOG_ODDS = -35  # just under that of the clipped probability 0
_LARGEST_SCORE = 1e280  # sums of larger ones could overflow
_SCORE_CELL_BITS = 24  # scores within a factor of 2**24 share a cell

_VERSIONS = sa.select(versions.c.number, versions.c.score_reference, versions.c.decision).where(
    versions.c.calibrator_id == sa.bindparam("owner"), versions.c.number.in_(sa.bindparam("numbers", expanding=True))
)


@dataclass(frozen=True, slots=True)
class Scheme:
    """What tallying needs to know of a calibrator."""

    score_type: ScoreType
    references: Mapping[int, Reference]  # by version; if empty, score bands are not tallied
    group_numbers: Mapping[str, int]  # by `attribute=value`
    decisions: Mapping[int, Decision] = field(default_factory=dict)  # of the versions that have one


def scheme_of(
    connection: sa.Connection, calibrator: StoredCalibrator, numbers: Collection[int], group_numbers: Mapping[str, int]
) -> Scheme:
    """The scheme for rows that the versions with these `numbers` served."""
    rows = connection.execute(_VERSIONS, {"owner": calibrator.id, "numbers": list(numbers)}).all()
    references = {row.number: row.score_reference for row in rows if row.score_reference}
    decisions = {row.number: decision for row in rows if (decision := Decision.of(row.decision)) is not None}
    return Scheme(calibrator.signature.score_type, references, group_numbers, decisions)


def tally_rows(rows: StoredRows, slots: Ints, scheme: Scheme, parts: Collection[Part] = tuple(Part)) -> Tally:
    """Row i goes in `slots[i]`. The result is not yet pooled: a key may come more than once."""
    judged = as_judged(rows, scheme.score_type)
    labels = filled_labels(judged)
    probabilities = np.ascontiguousarray(judged.served.probabilities)
    served = forecasts_of(judged.served._replace(probabilities=probabilities), labels)
    strata = _Strata.of(judged, served, slots)
    log_odds = clipped_logit(served.probabilities)
    coarse = grid_cells(served.probabilities, log_odds, *COARSE)
    wants_scores = Part.OVERALL in parts or scheme.references
    scores = np.ascontiguousarray(judged.scores)
    claimed = uncalibrated(scores, scheme.score_type) if wants_scores else None
    tallies: list[Tally] = []
    if Part.OVERALL in parts:
        totals = _totals(served)
        if claimed is not None:
            raw = forecasts_of(claimed, labels)
            gains = raw.briers - served.briers
            weighted = gains if strata.weights is None else gains * strata.weights
            totals |= {Total.WEIGHTED_GAIN: weighted, Total.WEIGHTED_SQUARED_GAIN: weighted * gains}
            # A multiclass map may change the predicted class, and with it whether the event happened.
            raw_strata = strata if raw.known is None else _Strata.of(judged, raw, slots)
            cells = grid_cells(raw.probabilities, clipped_logit(raw.probabilities), *FINE)
            tallies += raw_strata.by_cell(View.RAW, cells, raw.probabilities), raw_strata.totals(View.RAW, _totals(raw))
        cells = grid_cells(served.probabilities, log_odds, *FINE)
        tallies += strata.by_cell(View.SERVED, cells, served.probabilities), strata.totals(View.SERVED, totals)
        values = watched(scores, claimed).clip(-_LARGEST_SCORE, _LARGEST_SCORE)
        tallies.append(strata.by_cell(View.SCORES, np.frexp(values)[1].clip(0) // _SCORE_CELL_BITS, values))
        if scheme.decisions:
            verdicts, values = verdicts_by_version(rows, scheme.decisions)
            tallies += strata.by_cell_among(verdicts != NO_VERDICT, View.DECISIONS, verdicts, values)
    if Part.WATCH in parts:
        tallies.append(strata.by_cell(View.ALARM, coarse, served.probabilities))
        zeros = np.zeros(len(rows))
        if scheme.references:
            # A reference describes the scores as they were sent, also those of two classes.
            sent = (scores, claimed) if judged is rows else (rows.scores, uncalibrated(rows.scores, scheme.score_type))
            bands = _bands(watched(*sent), rows.versions, scheme.references)
            tallies.append(strata.by_cell(View.SCORE_BANDS, bands, zeros))
        if rows.clusters is not None:
            tallies += strata.by_cell_among(
                rows.clusters != NO_CLUSTER, View.CLUSTERED, np.zeros(len(rows), np.int8), zeros
            )
    if Part.GROUPS in parts:
        tallies += _group_tallies(rows, served, coarse, strata, scheme.group_numbers)
    return joined(tallies)


def as_judged(rows: StoredRows, score_type: ScoreType) -> StoredRows:
    """Rows of two classes as binary ones, with column 1 positive and an unknown class excluded; others unchanged."""
    if rows.scores.shape[1:] != (2,):
        return rows
    served = Calibrated(rows.served.probabilities[:, 1].astype(np.float64))
    labels = np.where(rows.labels == UNKNOWN_CLASS, EXCLUDED, rows.labels)
    return replace(rows, scores=positive_scores(rows.scores, score_type), served=served, labels=labels)


def filled_labels(rows: StoredRows) -> Ints:
    """With 0 for the rows that have none."""
    return rows.labels if rows.labels.min(initial=0) >= UNKNOWN_CLASS else rows.labels * (rows.labels >= UNKNOWN_CLASS)


def verdicts_by_version(rows: StoredRows, decisions: Mapping[int, Decision]) -> tuple[Ints, Floats]:
    """`verdicts_of` each row by the decision of the version that served it, or `NO_VERDICT` if that has none."""
    verdicts, values, labels = np.full(len(rows), NO_VERDICT), np.zeros(len(rows)), filled_labels(rows)
    for version, decision in decisions.items():
        its = np.flatnonzero(rows.versions == version)
        verdicts[its], values[its] = verdicts_of(decision, rows.served.take(its), labels[its])
    return verdicts, values


@dataclass(frozen=True, slots=True)
class _Strata:
    """Rows that share every field of a key but the cell."""

    keys: Ints
    of_row: Ints
    weights: Floats | None  # within their scale; None if all are 1

    @classmethod
    def of(cls, rows: StoredRows, forecasts: Forecasts, slots: Ints) -> "_Strata":
        states = forecasts.outcomes.astype(np.int8)
        if rows.labels.min() < 0:
            states[rows.labels == UNKNOWN_CLASS] = LabelState.UNKNOWN_CLASS
            states[rows.labels == UNLABELLED] = LabelState.UNLABELLED
            states[rows.labels == EXCLUDED] = LabelState.EXCLUDED
        if (rows.weights == 1).all():
            codes, of_row = distinct(slots * 8 + states)
            return cls(codes >> 3 << SLOT_SHIFT | (codes & 7) << STATE_SHIFT, of_row, None)
        states[rows.weights == 0] = LabelState.EXCLUDED
        scales = np.maximum((np.frexp(rows.weights)[1] + 3) // SCALE_BITS, -128)
        used_scales, scale_of_row = distinct(scales)
        codes, of_row = distinct((slots * 8 + states) * len(used_scales) + scale_of_row)
        codes, scale_places = np.divmod(codes, len(used_scales))
        keys = codes >> 3 << SLOT_SHIFT | (codes & 7) << STATE_SHIFT | used_scales[scale_places] & 255
        return cls(keys, of_row, np.ldexp(rows.weights, -SCALE_BITS * scales))

    def by_cell(self, view: int, cells: Ints, values: Floats) -> Tally:
        keys, moments = self.keys | view << VIEW_SHIFT, values if self.weights is None else values * self.weights
        low = int(cells.min())
        width = int(cells.max()) - low + 1
        if len(keys) * width > 8 * len(cells):  # too sparse to count in a table: an entry per row
            weights = np.ones(len(cells)) if self.weights is None else self.weights
            sums = np.array([np.ones(len(cells)), weights, weights**2, moments])
            return Tally(keys[self.of_row] | cells.astype(np.int64) << CELL_SHIFT, sums)
        places = self.of_row * width
        places += cells
        places -= low
        counts = np.bincount(places)
        filled = np.flatnonzero(counts)
        sums = np.array([*self._weight_sums(places, counts, filled), np.bincount(places, moments)[filled]])
        strata, offsets = np.divmod(filled, width)
        return Tally(keys[strata] | (offsets + low) << CELL_SHIFT, sums)

    def by_cell_among(self, members: Bools, view: int, cells: Ints, values: Floats) -> Iterator[Tally]:
        if members.any():
            within = _Strata(self.keys, self.of_row[members], None if self.weights is None else self.weights[members])
            yield within.by_cell(view, cells[members], values[members])

    def totals(self, view: int, quantities: Mapping[Total, Floats]) -> Tally:
        sums = np.empty((4, len(quantities), len(self.keys)))
        sums[:3] = np.array(self._weight_sums(self.of_row, np.bincount(self.of_row), slice(None)))[:, None]
        for place, values in enumerate(quantities.values()):
            sums[3, place] = np.bincount(self.of_row, values if self.weights is None else values * self.weights)
        cells = np.array([view << VIEW_SHIFT | total << CELL_SHIFT for total in quantities])
        return Tally((cells[:, None] | self.keys).ravel(), sums.reshape(4, -1))

    def _weight_sums(self, places: Ints, counts: Ints, filled: Ints | slice) -> list[Floats]:
        rows = counts[filled].astype(np.float64)
        if self.weights is None:
            return [rows] * 3
        return [rows, *(np.bincount(places, w)[filled].astype(np.float64) for w in (self.weights, self.weights**2))]


def grid_cells(probabilities: Floats, log_odds: Floats, per_log_odds: int, per_probability: int) -> Ints:
    """Both terms rise with the probability, so their sum has a step wherever either has."""
    cells = (log_odds * per_log_odds - _LOWEST_LOG_ODDS * per_log_odds).astype(np.int16)
    cells += (probabilities * per_probability).astype(np.int16)
    return cells


def _totals(forecasts: Forecasts) -> dict[Total, Floats]:
    totals = {Total.BRIER: forecasts.briers, Total.LOG_LOSS: forecasts.log_losses}
    if forecasts.known is not None:
        totals[Total.CONFIDENCE_BRIER] = (forecasts.probabilities - forecasts.outcomes) ** 2
    return totals


def _bands(values: Floats, versions: Ints, references: Mapping[int, Reference]) -> Ints:
    if len(references) == 1:
        return bands_of(values, *references.values())
    bands = np.zeros(len(values), np.int8)
    for version, reference in references.items():
        served_by = versions == version
        bands[served_by] = bands_of(values[served_by], reference)
    return bands


def _group_tallies(
    rows: StoredRows, served: Forecasts, cells: Ints, strata: _Strata, numbers: Mapping[str, int]
) -> Iterator[Tally]:
    for name, (values, codes) in rows.groups.items():
        if codes.max() < 0:
            continue
        members = slice(None) if codes.min() >= 0 else np.flatnonzero(codes >= 0)
        pairs, of_row = distinct(strata.of_row[members] * len(values) + codes[members])
        stratum, code = np.divmod(pairs, len(values))
        # An attribute may list values that none of these rows has, and that therefore have no number.
        views = np.array([numbers.get(f"{name}={value}", 0) for value in values])
        weights = None if strata.weights is None else strata.weights[members]
        within = _Strata(strata.keys[stratum] | views[code] << VIEW_SHIFT, of_row, weights)
        yield within.by_cell(View.FIRST_GROUP, cells[members], served.probabilities[members])
        losses = {Total.BRIER: served.briers[members], Total.LOG_LOSS: served.log_losses[members]}
        yield within.totals(View.FIRST_GROUP, losses)
