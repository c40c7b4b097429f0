"""What is wrong with a sample whatever the method: refusals, and warnings. Weights here act as counts."""

import math
from dataclasses import replace

import numpy as np

from app.calibration.methods.method import Notice
from app.calibration.pooling import pool
from app.calibration.sample import UNKNOWN_CLASS, Sample
from app.calibration.weights import class_counts, effective_count
from app.errors import BadData

FEW_OF_A_CLASS = 30
FEW_DISTINCT_SCORES = 5
SIGNIFICANT = 3.1  # standard errors: one sample in 1,000 of scores that say nothing is refused
RANKED_PER_CLASS = 20_000  # enough to tell an AUROC of 0.49 from chance
RANKED_VALUES = 2_000_000


def check_labels(sample: Sample) -> list[Notice]:
    totals = class_counts(sample)
    present = np.flatnonzero(totals)
    if len(present) < 2:
        if sample.kind == "binary":
            found = f"{totals[1]:.0f} positives and {totals[0]:.0f} negatives"
        else:
            found = "".join(f"{totals[label]:.0f} rows of class {label} and " for label in present)
            found += "0 rows of any other known class"
        detail = f"A fit needs more than one class, but got {found} (rows of weight 0 do not count)."
        raise BadData("one_class", detail, "labels")
    if sample.kind == "binary":
        return [
            Notice(f"few_{name}", f"Only {total:.0f} {name}, so the map is uncertain. Hundreds give a steady one.")
            for name, total in zip(("negatives", "positives"), totals, strict=True)
            if total < FEW_OF_A_CLASS
        ]
    absent = np.flatnonzero(totals == 0).tolist()
    listed = ", ".join(map(str, absent[:10])) + (", …" if len(absent) > 10 else "")
    detail = f"{len(absent)} of {len(totals)} classes have no rows ({listed}), so little is known about them."
    return [Notice("classes_without_rows", detail)] if absent else []


def check_scores(sample: Sample) -> list[Notice]:
    rows, distinct = sample.scores.reshape(len(sample), -1), 0
    for part in (rows[:50], rows):  # the first few rows nearly always settle it
        unseen, distinct = np.ones(len(part), dtype=np.bool_), 0
        while unseen.any() and distinct < FEW_DISTINCT_SCORES:
            unseen &= (part != part[unseen.argmax()]).any(axis=1)
            distinct += 1
        if distinct == FEW_DISTINCT_SCORES:
            return []
    detail = f"Distinct scores: only {distinct}. If these are predicted labels, send the model's scores instead."
    return [Notice("few_distinct_scores", detail)]


def check_ranking(sample: Sample) -> None:
    if sample.kind == "binary":
        figure, advice = "AUROC", "the labels are swapped, or this is the negative class's column"
    else:
        figure, advice = "accuracy", "the labels are swapped, or the columns are not in the order of the classes"
    found, by_chance, error = ranking(sample)
    if found < by_chance - SIGNIFICANT * error:
        detail = (
            f"The scores rank the labels significantly worse than chance ({figure} {found:.3f}, against "
            f"{by_chance:.3f}). Probably {advice}."
        )
        raise BadData("worse_than_chance", detail, "labels")


def ranking(sample: Sample) -> tuple[float, float, float]:
    """AUROC, or accuracy if multiclass; what it would be by chance; and its standard error by chance.

    A large sample is thinned evenly. The error is infinite if a class is missing.
    """
    return _auroc(sample) if sample.kind == "binary" else _accuracy(sample)


def _rows_worth(sample: Sample) -> float:
    if sample.weights is None:
        return len(sample)
    return float(sample.weights.sum()) if sample.weight_type == "count" else effective_count(sample.weights)


def _auroc(sample: Sample) -> tuple[float, float, float]:
    sample = replace(sample, groups={})
    by_class = [np.flatnonzero(sample.labels == label) for label in (0, 1)]
    by_class = [rows[:: len(rows) // RANKED_PER_CLASS + 1] for rows in by_class]
    negatives, positives = (_rows_worth(sample.take(rows)) for rows in by_class)
    if not negatives or not positives:
        return 0.5, 0.5, math.inf
    thinned = sample.take(np.concatenate(by_class))
    pooled = pool(thinned.scores, thinned.labels, thinned.weights)
    against = pooled.weights - pooled.positives
    beaten = np.cumsum(against) - against / 2
    auroc = float(pooled.positives @ beaten / max(pooled.positives.sum() * against.sum(), 1e-300))
    ties = float(((pooled.weights / pooled.weights.sum()) ** 3).sum())  # Mann and Whitney's correction
    return auroc, 0.5, math.sqrt(max(1 - ties, 1e-9) * (1 / negatives + 1 / positives) / 12)


def _accuracy(sample: Sample) -> tuple[float, float, float]:
    known, classes = np.flatnonzero(sample.labels != UNKNOWN_CLASS), sample.scores.shape[1]
    if not len(known):
        return 0.0, 0.0, math.inf
    thinned = sample.take(known[:: len(known) * classes // RANKED_VALUES + 1])
    predicted = thinned.scores.argmax(axis=1)
    guessed, actual = (np.bincount(column, thinned.weights, classes) for column in (predicted, thinned.labels))
    by_chance = min(float(guessed @ actual / actual.sum() ** 2), 1.0)
    accuracy = float(np.average(predicted == thinned.labels, weights=thinned.weights))
    return accuracy, by_chance, math.sqrt(max(by_chance * (1 - by_chance), 1e-9) / _rows_worth(thinned))


def check_monotone(curve: list[dict[str, float]]) -> list[Notice]:
    probabilities = np.array([point["probability"] for point in curve])
    falls = np.maximum.accumulate(probabilities) - probabilities
    if falls.max() <= 1e-9:
        return []
    detail = (
        f"The probability falls by {falls.max():.2g} as the score rises to {curve[falls.argmax()]['score']:.4g}, "
        "so the map changes the order of some rows. auto keeps it, by default."
    )
    return [Notice("not_monotone", detail)]
