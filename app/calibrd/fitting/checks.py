"""What is wrong with a sample whatever the method: refusals, and warnings. Weights here act as counts."""

import numpy as np

from calibrd.data.sample import Sample
from calibrd.data.weights import class_counts
from calibrd.errors import BadData
from calibrd.methods.method import Notice
from calibrd.numerics.ranking import accuracy, auroc

FEW_OF_A_CLASS = 30
FEW_DISTINCT_SCORES = 5
SIGNIFICANT = 3.1  # standard errors: one sample in 1,000 of scores that say nothing is refused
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
        ranking = auroc(sample)
        cause = "this is the negative class's column"
    else:
        thinned = sample.take(slice(None, None, sample.scores.size // RANKED_VALUES + 1))
        ranking = accuracy(thinned.scores.argmax(axis=1), thinned)
        cause = "the columns are not in the order of the classes"
    if ranking.lead < -SIGNIFICANT * ranking.error:
        detail = f"The scores rank the labels significantly worse than chance ({ranking}). "
        raise BadData("worse_than_chance", f"{detail}Probably the labels are swapped, or {cause}.", "labels")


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
