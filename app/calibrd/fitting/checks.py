"""What is wrong with a sample or a fit, whatever the method: refusals, and warnings. Weights here act as counts."""

import math

import numpy as np

from calibrd.data.sample import Sample
from calibrd.data.weights import class_counts, row_counts, row_weights, with_count_scale
from calibrd.errors import BadData
from calibrd.fitting.dependence import allow_for_copies, discount_clusters
from calibrd.fitting.kinds import CLEAR_LEAD, RULES
from calibrd.methods.method import Notice
from calibrd.metrics.forecasts import forecasts_of, uncalibrated
from calibrd.metrics.report import Summary
from calibrd.numerics.ties import find_ties

FEW_DISTINCT_SCORES = 5
GLANCED_ROWS = 1_000  # these nearly always hold an error, which spares a pass over the others
# In standard errors. Of 1,000 samples whose scores say nothing, one is refused, and six escape the warning.
SIGNIFICANTLY_WORSE = 3.1
SIGNIFICANTLY_BETTER = 2.5
# The rest are set by judgement.
FLAWLESS_CHANCE = 0.25  # labels are suspect if they always agree with scores that give that less chance than this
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
    counts, rules = class_counts(sample), RULES[sample.kind]
    if np.count_nonzero(counts) < 2:
        found = rules.describe_counts(counts)
        detail = f"A fit needs more than one class, but got {found} (rows of weight 0 do not count)."
        raise BadData("one_class", detail, "labels")
    return rules.check_counts(counts)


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
    ranking, reversal, mismatch, found = RULES[sample.kind].rank(sample)
    warnings = [*found]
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


def check_flawless(sample: Sample) -> list[Notice]:
    """Warns if the labels follow from the scores without an exception, although the scores expect some."""
    rules, glanced = RULES[sample.kind], sample.take(slice(None, None, len(sample) // GLANCED_ROWS + 1))
    if not (rules.is_flawless(glanced) and rules.is_flawless(sample)):
        return []
    claimed = uncalibrated(sample.scores, "logit" if sample.score_type == "margin" else sample.score_type)
    assert claimed is not None
    losses = forecasts_of(claimed, sample.labels).log_losses
    if row_counts(sample) @ losses <= -math.log(FLAWLESS_CHANCE) or not rules.is_remarkably_flawless(sample, losses):
        return []
    detail = (
        "Every label is what the scores predict, although they expect some errors. Check that the labels are the true "
        "outcomes, not the model's own predictions, and that the model was not trained on these rows."
    )
    return [Notice("label_is_prediction", detail)]


def check_gain(before: Summary | None, after: Summary | None) -> list[Notice]:
    """Warns if the held-out log-loss is noticeably above the raw scores', and by more than a standard error."""
    if before is None or after is None:
        return []
    sample, raw = after.sample, before.forecasts.log_losses
    shares, rises = row_weights(sample) / row_weights(sample).sum(), after.forecasts.log_losses - raw
    rise = float(shares @ rises)
    if rise <= NOTICEABLE_LOSS * (shares @ raw):
        return []
    deviations = shares * (rises - rise)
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
