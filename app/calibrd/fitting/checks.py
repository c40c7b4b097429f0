"""What is wrong with a sample or a fit, whatever the method: refusals, and warnings. Weights here act as counts."""

import math
from dataclasses import replace

import numpy as np

from calibrd.data.sample import UNKNOWN_CLASS, Sample
from calibrd.data.weights import class_counts, row_counts, row_weights, with_count_scale
from calibrd.errors import BadData
from calibrd.fitting.dependence import allow_for_copies, discount_clusters
from calibrd.fitting.validation import HeldOut
from calibrd.methods.method import Notice
from calibrd.methods.multiclass.scarcity import scarce_classes
from calibrd.metrics.forecasts import forecasts_of, uncalibrated
from calibrd.numerics.ranking import Ranking, accuracy, auroc
from calibrd.numerics.ties import find_ties

FEW_OF_A_CLASS = 30
FEW_DISTINCT_SCORES = 5
LISTED_CLASSES = 10
GLANCED_ROWS = 1_000  # these nearly always hold an error, which spares a pass over the others
RANKED_VALUES = 2_000_000  # more scores than this are thinned to find the accuracy
# In standard errors. Of 1,000 samples whose scores say nothing, one is refused, and six escape the warning.
SIGNIFICANTLY_WORSE = 3.1
SIGNIFICANTLY_BETTER = 2.5
# The rest are set by judgement.
CLEAR_LEAD = 0.25  # over chance; a handful of rows can show it, though they can prove nothing
FLAWLESS_CHANCE = 0.25  # labels are suspect if they always agree with scores that give that less chance than this
FLAWLESS_OF_EACH_LABEL = 10  # what it takes to suspect a threshold other than one half
NOTICEABLE_LOSS = 0.01  # as a share of the raw scores' log-loss


def data_warnings(sample: Sample) -> list[Notice]:
    """The doubts about labelled scores that hold for an evaluation as for a fit. Nothing is refused."""
    sample = with_count_scale(sample)
    if np.count_nonzero(class_counts(sample)) < 2:
        return []
    sample, warnings = allow_for_copies(sample)
    return [*warnings, *check_ranking(discount_clusters(sample)), *check_flawless(sample)]


def check_labels(sample: Sample) -> list[Notice]:
    """Refuses labels of one class, and warns of a class with few rows or none."""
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
    absent = [str(label) for label in np.flatnonzero(totals == 0)]
    detail = f"{len(absent)} of {len(totals)} classes have no rows ({_listed(absent)}), so little is known about them."
    return [Notice("classes_without_rows", detail)] if absent else []


def check_class_shares(sample: Sample) -> list[Notice]:
    """Warns of classes that the labels hold far less often than the model predicts them."""
    if sample.kind == "binary":
        return []
    counts = class_counts(sample)
    scarce = [
        f"class {label} has {counts[label]:.0f}" for label in np.flatnonzero(scarce_classes(sample) & (counts > 0))
    ]
    detail = (
        f"Some classes have few rows, and far fewer than the model predicts for them ({_listed(scarce)}). auto does "
        "not learn from so little that a class is rare; other methods may. Send `prevalence`, each class's share in "
        "production, or more rows."
    )
    return [Notice("scarce_class", detail)] if scarce else []


def _listed(items: list[str]) -> str:
    return ", ".join(items if len(items) <= LISTED_CLASSES else [*items[:LISTED_CLASSES], "…"])


def check_scores(sample: Sample) -> list[Notice]:
    """Warns of scores that take so few values that they may be predicted labels."""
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


def check_ranking(sample: Sample) -> list[Notice]:
    """Warns if the scores rank the labels worse than chance, or no better, or if the labels count from 1."""
    if sample.kind == "binary":
        ranking, warnings = auroc(sample), []
        reversal = "this is the negative class's column"
        mismatch = "the scores are the confidence in the predicted class, and the labels should say if that was right"
    else:
        sample = sample.take(slice(None, None, sample.scores.size // RANKED_VALUES + 1))
        ranking = accuracy(sample.scores.argmax(axis=1), sample)
        warnings = _check_first_label(sample, ranking)
        reversal = mismatch = "the labels count from 1" if warnings else "the columns are not in the classes' order"
    if ranking.lead < -SIGNIFICANTLY_WORSE * ranking.error:
        detail = f"The scores rank the labels significantly worse than chance ({ranking}). "
        warnings.append(Notice("worse_than_chance", f"{detail}Probably the labels are swapped, or {reversal}."))
    elif ranking.lead < min(SIGNIFICANTLY_BETTER * ranking.error, CLEAR_LEAD):
        detail = (
            f"The scores show no ranking of the labels ({ranking}), so a map can give little but the base rate. "
            f"Perhaps the rows are too few, or scores and labels are not in the same order, or {mismatch}."
        )
        warnings.append(Notice("no_signal", detail))
    return warnings


def _check_first_label(sample: Sample, ranking: Ranking) -> list[Notice]:
    if (sample.labels == 0).any():
        return []
    lowered = replace(sample, labels=np.maximum(sample.labels - 1, UNKNOWN_CLASS))
    better = accuracy(sample.scores.argmax(axis=1), lowered)
    if better.lead <= max(ranking.lead, 0) + min(better.error, CLEAR_LEAD):
        return []
    detail = f"No label is 0, and the labels less 1 suit the scores better ({better}). Number the classes from 0."
    return [Notice("one_based_labels", detail)]


def check_flawless(sample: Sample) -> list[Notice]:
    """Warns if the labels follow from the scores without an exception, although the scores expect some."""
    if not (_is_flawless(sample.take(slice(None, None, len(sample) // GLANCED_ROWS + 1))) and _is_flawless(sample)):
        return []
    claimed = uncalibrated(sample.scores, "logit" if sample.score_type == "margin" else sample.score_type)
    assert claimed is not None
    losses = forecasts_of(claimed, sample.labels).log_losses
    is_at_other_threshold = sample.kind == "binary" and losses.max() > math.log(2)
    if is_at_other_threshold and class_counts(sample).min() < FLAWLESS_OF_EACH_LABEL:
        return []
    if row_counts(sample) @ losses <= -math.log(FLAWLESS_CHANCE):
        return []
    detail = (
        "Every label is what the scores predict, although they expect some errors. Check that the labels are the true "
        "outcomes, not the model's own predictions, and that the model was not trained on these rows."
    )
    return [Notice("label_is_prediction", detail)]


def _is_flawless(sample: Sample) -> bool:
    """Whether each label is the top class or, if binary, some threshold parts the labels."""
    if sample.kind == "multiclass":
        return bool((sample.scores.argmax(axis=1) == sample.labels).all())
    negatives, positives = (sample.scores[sample.labels == label] for label in (0, 1))
    return bool(negatives.max(initial=-np.inf) < positives.min(initial=np.inf))


def check_monotone(curve: list[dict[str, float]]) -> list[Notice]:
    """Warns if a binary map falls anywhere along its plotted curve."""
    probabilities = np.array([point["probability"] for point in curve])
    falls = np.maximum.accumulate(probabilities) - probabilities
    if falls.max() <= 1e-9:
        return []
    detail = (
        f"The probability falls by {falls.max():.2g} as the score rises to {curve[falls.argmax()]['score']:.4g}, "
        "so the map changes the order of some rows. auto keeps it, by default."
    )
    return [Notice("not_monotone", detail)]


def check_gain(held_out: HeldOut) -> list[Notice]:
    """Warns if the held-out log-loss is noticeably above the raw scores', and by more than a standard error."""
    sample, calibrated = held_out
    raw = uncalibrated(sample.scores, sample.score_type)
    if raw is None:
        return []
    before, after = (forecasts_of(answer, sample.labels).log_losses for answer in (raw, calibrated))
    shares = row_weights(sample) / row_weights(sample).sum()
    rise = float(shares @ (after - before))
    if rise <= NOTICEABLE_LOSS * (shares @ before):
        return []
    deviations = shares * (after - before - rise)
    if sample.clusters is None:
        deviations /= np.sqrt(row_counts(sample))
    else:
        deviations = np.bincount(find_ties(sample.clusters).of_row, deviations)
    if rise <= np.linalg.norm(deviations):
        return []
    detail = (
        f"On held-out rows the log-loss is {rise:.3g} higher than that of the scores as they are. They may need no "
        "calibration, or more rows than these. The method identity serves them unchanged."
    )
    return [Notice("worse_than_raw", detail)]
