"""From a rule and labelled rows to a decision, with what to expect of it."""

from typing import Any, NamedTuple

import numpy as np

from calibrd.data.sample import Calibrated, Ints
from calibrd.decisions import thresholds
from calibrd.decisions.decision import SELECTS_NOTHING, Decision
from calibrd.decisions.rates import Weights, totals_by
from calibrd.decisions.reference import is_hit_of, matching_ratios, watched
from calibrd.decisions.rules import Rule
from calibrd.methods.method import Notice
from calibrd.numerics.links import clip_to_open_interval


class Evidence(NamedTuple):
    """Labelled rows, with answers that do not rest on their own labels."""

    answer: Calibrated
    labels: Ints
    weights: Weights
    ranking: thresholds.ScoreOrder | None = None  # binary: by the scores, if the probabilities never fall as they rise


class Learnt(NamedTuple):
    decision: Decision
    warnings: tuple[Notice, ...] = ()


def learn_decision(rule: Rule, evidence: Evidence) -> Learnt:
    if rule.coverage is not None:
        return _learn_sets(rule, evidence)
    threshold = _threshold(rule, evidence)
    if rule.costs is None and (threshold is None or threshold > watched(evidence.answer).max()):
        return unreachable(rule)
    assert threshold is not None
    return Learnt(Decision(threshold))


def unreachable(rule: Rule) -> Learnt:
    """The decision that commits to nothing: it selects no row, or rules out no class."""
    if rule.coverage is not None:
        outcome = "so every set holds every class. Send more rows, or ask for less"
    elif rule.top_share is not None:
        outcome = "as they are too few or too many share the top probability, so nothing is selected"
    else:
        outcome = f"with confidence {rule.confidence:g}, so nothing is selected. Send more rows, or ask for less"
    notice = Notice("target_unreachable", f"These rows cannot support a {rule.name} of {rule.target:g}, {outcome}.")
    return Learnt(Decision(SELECTS_NOTHING) if rule.coverage is None else Decision(0.0, gives_sets=True), (notice,))


def as_forecast(evidence: Evidence) -> Evidence:
    """The rows reweighted so that they are hits as often as their probabilities say, at each score.

    After a drift most of a window's labels are from before it. Their log-odds are taken to be the forecast's plus
    one shift, and each row is weighted by how much likelier its outcome is without that shift.
    """
    answer, labels, weights, _ = evidence
    chances, is_hit = clip_to_open_interval(watched(answer)), is_hit_of(answer, labels)
    outcomes = np.column_stack([1 - chances, chances])
    ratios = matching_ratios(outcomes, weights, totals_by(is_hit.astype(np.intp), weights.sizes, 2))
    return evidence._replace(weights=weights.times(outcomes @ ratios / ratios[is_hit.astype(np.intp)]))


def more_cautious(rule: Rule, first: Learnt, second: Learnt) -> Learnt:
    """The decision that meets the target on both sets of rows."""
    for learnt in (first, second):
        if learnt.warnings:
            return learnt
    pick = np.minimum if rule.name in ("recall", "coverage") else np.maximum
    return Learnt(first.decision._replace(threshold=pick(first.decision.threshold, second.decision.threshold)))


def describe(rule: Rule, decision: Decision, evidence: Evidence | None) -> dict[str, Any]:
    """A version's `decision`: the rule, its threshold (null if it selects nothing), and its figures on the rows."""
    threshold = np.asarray(decision.threshold).tolist()
    expected = None if evidence is None else decision.figures(evidence.answer, evidence.labels, evidence.weights)
    return {**rule.as_json(), "threshold": None if threshold == SELECTS_NOTHING else threshold, "expected": expected}


def _threshold(rule: Rule, evidence: Evidence) -> float | None:
    answer, labels, weights, ranking = evidence
    values = watched(answer)
    if rule.costs is not None:
        return rule.costs.false_positive / (rule.costs.false_positive + rule.costs.false_negative)
    if rule.top_share is not None:
        return thresholds.budget_threshold(values, weights, rule.top_share)
    is_hit = is_hit_of(answer, labels)
    if rule.name in ("precision", "error_rate"):
        precision = rule.precision or 1 - rule.target
        return thresholds.precision_threshold(values, is_hit, weights, precision, rule.confidence, ranking)
    find = thresholds.recall_threshold if rule.recall is not None else thresholds.false_positive_threshold
    return find(values, is_hit, weights, rule.target, rule.confidence)


def _learn_sets(rule: Rule, evidence: Evidence) -> Learnt:
    probabilities, labels, weights = evidence.answer.probabilities, evidence.labels, evidence.weights
    of_truth = np.where(labels >= 0, probabilities[np.arange(len(labels)), labels], -1.0)
    if not rule.per_class:
        threshold = thresholds.coverage_threshold(of_truth, weights, rule.target)
        return unreachable(rule) if threshold is None else Learnt(Decision(threshold, gives_sets=True))
    order = np.argsort(labels)
    by_class = np.split(order, np.searchsorted(labels[order], np.arange(probabilities.shape[1])))[1:]
    found = [thresholds.coverage_threshold(of_truth[rows], weights.take(rows), rule.target) for rows in by_class]
    decision = Decision(np.array([threshold or 0.0 for threshold in found]), gives_sets=True)
    if None not in found:
        return Learnt(decision)
    detail = (
        f"{found.count(None)} of the {len(found)} classes have too few rows for a coverage of {rule.target:g}, "
        "so every set holds them. Their thresholds are 0."
    )
    return Learnt(decision, (Notice("target_unreachable", detail),))
