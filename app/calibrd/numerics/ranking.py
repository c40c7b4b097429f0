"""Whether scores tell the labels apart better than chance does."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calibrd.data.sample import UNKNOWN_CLASS, Ints, Sample
from calibrd.data.weights import effective_count
from calibrd.numerics.pooling import Pooled, pool

ROWS_PER_CLASS = 20_000  # enough to tell an AUROC of 0.49 from chance; more are thinned evenly


class Ranking(NamedTuple):
    """How far a figure, such as AUROC, lies above what chance gives."""

    figure: str
    by_chance: float
    lead: float  # over chance
    error: float  # the lead's standard error if the scores say nothing; infinite if the rows cannot tell

    def __str__(self) -> str:
        return f"{self.figure} {self.by_chance + self.lead:.3f}, where chance gives {self.by_chance:.3f}"


def auroc(sample: Sample) -> Ranking:
    """The Mann–Whitney test, corrected for ties."""
    by_class = [(sample.labels == label).nonzero()[0] for label in (0, 1)]
    by_class = [rows[:: len(rows) // ROWS_PER_CLASS + 1] for rows in by_class]
    negatives, positives = (_effective_rows(sample, rows) for rows in by_class)
    if not negatives or not positives:
        return Ranking("AUROC", 0.5, 0, math.inf)
    rows = np.concatenate(by_class)
    pooled = pool(sample.scores[rows], sample.labels[rows], None if sample.weights is None else sample.weights[rows])
    shares = pooled.weights / pooled.weights.sum()
    ties = float(shares**2 @ shares)
    error = math.sqrt(max(1 - ties, 1e-9) * (1 / negatives + 1 / positives) / 12)
    return Ranking("AUROC", 0.5, auroc_lead(pooled), error)


def pooled_auroc(pooled: Pooled) -> float | None:
    """The chance that a row with the event outscores one without, ties counting half. None unless both occur."""
    negatives = np.maximum(pooled.weights - pooled.positives, 0)
    below = negatives.cumsum()
    pairs = below[-1] * pooled.positives.sum()
    if pairs == 0:
        return None
    return min(float((pooled.positives @ below - pooled.positives @ negatives / 2) / pairs), 1.0)


def auroc_lead(pooled: Pooled) -> float:
    """The AUROC less one half, or 0 if it is undefined."""
    area = pooled_auroc(pooled)
    return 0.0 if area is None else area - 0.5


def accuracy(predicted: Ints, sample: Sample) -> Ranking:
    """Against guessing each class as often, with no regard to the row. Rows of an unknown class are left out."""
    known = np.flatnonzero(sample.labels != UNKNOWN_CLASS)
    if not len(known):
        return Ranking("accuracy", 0, 0, math.inf)
    rows, predicted = replace(sample, groups={}).take(known), predicted[known]
    classes = int(max(predicted.max(), rows.labels.max())) + 1
    guessed, actual = (np.bincount(column, rows.weights, classes) for column in (predicted, rows.labels))
    by_chance = min(float(guessed @ actual / actual.sum() ** 2), 1.0)
    lead = float(np.average(predicted == rows.labels, weights=rows.weights)) - by_chance
    return Ranking(
        "accuracy", by_chance, lead, math.sqrt(max(by_chance * (1 - by_chance), 1e-9) / _effective_rows(sample, known))
    )


def _effective_rows(sample: Sample, rows: Ints) -> float:
    if sample.weights is None:
        return len(rows)
    weights = sample.weights[rows]
    return float(weights.sum()) if sample.weight_type == "count" else effective_count(weights)
