"""Rows that are not independent: finding copies among them, and counting clusters for what they tell.

Equal scores alone prove nothing, since a tree gives one score to thousands of independent rows. What marks copies is
that their labels agree too.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calibrd.data.sample import UNKNOWN_CLASS, Sample
from calibrd.data.weights import row_counts, row_weights, with_count_scale
from calibrd.fitting.kinds import RULES
from calibrd.methods.method import Notice
from calibrd.methods.table import find_method
from calibrd.numerics.ties import Hashes, Ties, find_ties, input_hashes, mix

# These four are set by judgement, so that tied scores of trees and forests are not taken for copies.
FEWEST_COPIED_ROWS = 10
MOST_DISAGREEMENT = 0.75  # among rows with one score, as a share of that among neighbouring scores
SIGNIFICANT_ERRORS = 2.5
SCREENED_ROWS = 100_000  # a larger sample is searched in full only if so many of its rows show copies


class Deduplicated(NamedTuple):
    """`warnings` is empty if there were no copies, and `sample` is then unchanged."""

    sample: Sample
    warnings: tuple[Notice, ...]


def allow_for_copies(sample: Sample) -> Deduplicated:
    """Undoes a repetition of the whole sample, and makes a cluster of the copies of each row that is left.

    A sample that has clusters already is left as it is. No weight may be 0.
    """
    if sample.clusters is not None or len(sample) < FEWEST_COPIED_ROWS:
        return Deduplicated(sample, ())
    hashes = input_hashes(sample)
    if len(sample) > 2 * SCREENED_ROWS:
        # Choosing by the hash takes all of a row's copies or none.
        part = sample.take(np.flatnonzero(hashes < 2**64 * SCREENED_ROWS // len(sample)))
        if len(part) < len(sample) and not allow_for_copies(part).warnings:
            return Deduplicated(sample, ())
    ties, rows = find_ties(hashes), float(row_counts(sample).sum())
    if len(ties.first_rows) == rows:
        return Deduplicated(sample, ())
    if (once := _without_repetition(sample, hashes, ties)) is not None:
        sample = allow_for_copies(once).sample
    elif _labels_agree(sample, ties):
        sample = replace(sample, clusters=ties.of_row.astype(np.int64))
    else:
        return Deduplicated(sample, ())
    detail = (
        f"The {rows:,.0f} rows hold only {len(ties.first_rows):,} different scores, and rows with the same score "
        "share their label as copies do, so they tell less than their number. Check for a join that multiplied the "
        "rows. If many come from one user, patient or game, send `clusters`."
    )
    return Deduplicated(sample, (Notice("repeated_rows", detail),))


def group_copies(sample: Sample) -> Sample:
    """The same rows, with `clusters` that join the copies of each if there are copies."""
    if not allow_for_copies(with_count_scale(sample)).warnings:
        return sample
    return replace(sample, clusters=find_ties(input_hashes(sample)).of_row.astype(np.int64))


def _without_repetition(sample: Sample, hashes: Hashes, ties: Ties) -> Sample | None:
    """The rows as they were before all were sent the same number of times, or None if that did not happen."""
    if sample.weights is not None and sample.weight_type == "sampling":
        return None
    copies = find_ties(mix(hashes) + sample.labels.astype(np.uint64))
    counts = np.bincount(copies.of_row, row_counts(sample))
    if counts.min() < 2 or counts.max() > 2**53 or (counts % 1).any():
        return None
    times = int(np.gcd.reduce(counts.astype(np.int64)))
    # A table of round counts has a common divisor too, but hardly a score with just that many rows.
    if times < 2 or np.count_nonzero(np.bincount(ties.of_row, row_counts(sample)) == times) < FEWEST_COPIED_ROWS:
        return None
    weights = None if (counts == times).all() else counts / times
    return replace(sample.take(copies.first_rows), weights=weights, weight_type="count")


def _labels_agree(sample: Sample, ties: Ties) -> bool:
    """Whether rows with one score differ in outcome clearly less often than rows with neighbouring scores do."""
    counts = row_counts(sample)
    outcomes, confidences = RULES[sample.kind].outcomes(sample)
    sizes = np.bincount(ties.of_row, counts)
    order = np.argsort(confidences[ties.first_rows], kind="stable")
    rates, is_tied = (np.bincount(ties.of_row, counts * outcomes) / sizes)[order], sizes[order] >= 2
    across = rates[1:] * (1 - rates[:-1]) + rates[:-1] * (1 - rates[1:])
    expected = float(across @ is_tied[1:] + across @ is_tied[:-1]) / 2
    mixed = np.count_nonzero((rates > 0) & (rates < 1))
    return bool(
        mixed < MOST_DISAGREEMENT * expected and expected - mixed > SIGNIFICANT_ERRORS * math.sqrt(expected + mixed)
    )


def discount_clusters(sample: Sample) -> Sample:
    """Divides weights that act as counts by the design effect of the clusters (Kish 1965), so that priors hold back.

    Every row is discounted alike. Weights of 1/size would tell as much, but would fit the map to a typical cluster,
    whereas it is asked about a typical row.
    """
    if sample.clusters is None:
        return sample
    known = sample if (sample.labels != UNKNOWN_CLASS).all() else sample.take(sample.labels != UNKNOWN_CLASS)
    assert known.clusters is not None
    clusters = find_ties(known.clusters)
    count = len(clusters.first_rows)
    if count < 2 or (count == len(known) and row_counts(known).max() <= 1) or np.ptp(known.labels) == 0:
        return sample
    rules = RULES[sample.kind]
    pilot = find_method(rules.pilot_method, sample.kind)
    calibrate = pilot.load(pilot.fit(known, pilot.options()).params, sample.score_type)
    weights, residuals = row_weights(known), rules.residuals(known, calibrate)
    residuals -= (residuals @ weights / weights.sum())[:, None]
    sums = np.array([np.bincount(clusters.of_row, weights * column) for column in residuals])
    variance, squares = float(np.vdot(sums, sums)) * count / (count - 1), np.vecdot(residuals.T, residuals.T)
    if variance <= max((weights**2 / row_counts(known)) @ squares, weights @ squares):  # as if independent
        return sample
    return replace(sample, weights=row_weights(sample) * (weights @ squares / variance), weight_type="count")
