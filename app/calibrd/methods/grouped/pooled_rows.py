"""Rows pooled by their groups and a narrow cell of log-odds, in an order that no request can change."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from calibrd.data.sample import Floats, Ints, Sample
from calibrd.data.weights import as_counts, class_totals, row_weights
from calibrd.methods.grouped.catalogue import Catalogue
from calibrd.methods.grouped.packing import Packing
from calibrd.numerics.links import clip_to_open_interval
from calibrd.numerics.pooling import pool, quantile_starts, run_means

CELL_WIDTH = 0.25  # in log-odds
QUANTILE_CELLS = 32
LOG_ODDS_REACH = 12  # rows beyond it share a cell


class PooledRows(NamedTuple):
    """Each field but `knots` has an entry per pool."""

    columns: Ints  # as `Catalogue.columns`
    cells: Ints
    log_odds: Floats
    weights: Floats
    positives: Floats
    knots: Floats  # the mean log-odds of each cell, increasing


def weigh_by_evidence(sample: Sample, catalogue: Catalogue) -> Sample:
    """Divides out the part of sampling weights that depends only on the groups.

    A group that was sampled 1 in 20 has the weight of many rows, but the evidence of few. A map that knows each row's
    groups aims at the same probabilities without that factor. The part that depends on the label stays.
    """
    if sample.weights is None or sample.weight_type == "count":
        return sample
    weights, labels = sample.weights, sample.labels
    for column in catalogue.columns(sample.groups, len(sample)):
        relative = weights / (class_totals(labels, weights, 2) / class_totals(labels, None, 2)).take(labels)
        weights = weights * (np.bincount(column, relative).take(column) / np.bincount(column, relative**2).take(column))
    return as_counts(replace(sample, weights=weights))


def pool_rows(sample: Sample, probabilities: Floats, catalogue: Catalogue) -> PooledRows:
    """Pools the rows that share all their groups and a cell of `probabilities` (n,), the plain map's answers."""
    weights = row_weights(sample)
    cells, knots = _cells(scipy.special.logit(probabilities).clip(-LOG_ODDS_REACH, LOG_ODDS_REACH), sample)
    columns = catalogue.columns(sample.groups, len(sample))
    packing = Packing(catalogue.sizes)
    keys, span = cells, len(knots)
    for codes, code_count in zip(packing.pack(columns), packing.code_counts, strict=True):
        if span * code_count >= 2**63:
            keys, span = np.unique(keys, return_inverse=True)[1], len(keys)
        keys, span = keys * code_count + codes, span * code_count
    pools = np.unique(keys, return_inverse=True)[1]
    totals = np.bincount(pools, weights).astype(np.float64)
    examples = np.empty(len(totals), dtype=np.intp)
    examples[pools] = np.arange(len(pools))
    return PooledRows(
        columns.take(examples, axis=1),
        cells.take(examples),
        scipy.special.logit(clip_to_open_interval(np.bincount(pools, weights * probabilities) / totals)),
        totals,
        np.bincount(pools, weights * sample.labels).astype(np.float64),
        knots,
    )


def _cells(log_odds: Floats, sample: Sample) -> tuple[Ints, Floats]:
    """Each row's cell, and each cell's mean. Cells are both narrow and, as far as ties allow, light.

    So rows stay apart where the plain map is nearly level, as it is if the groups' trends cancel.
    """
    distinct, weights, _ = pool(log_odds, sample.labels, sample.weights)
    starts = np.union1d(
        np.flatnonzero(np.diff(np.floor(distinct / CELL_WIDTH))) + 1,
        quantile_starts(weights.cumsum(), np.arange(1, QUANTILE_CELLS) / QUANTILE_CELLS),
    )
    lows, highs = distinct[starts], distinct[np.append(starts[1:], 0) - 1]
    # Rounding must not make two cells' means meet.
    return lows.searchsorted(log_odds, side="right") - 1, run_means(distinct, weights, starts).clip(lows, highs)
