"""From a rule and labelled rows to a decision, with what to expect of it."""

from typing import Any, NamedTuple

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Ints
from calibrd.decisions import thresholds
from calibrd.decisions.decision import SELECTS_NOTHING, Decision
from calibrd.decisions.rates import Weights
from calibrd.decisions.reference import watched
from calibrd.decisions.rules import Rule
from calibrd.methods.method import Notice


class Evidence(NamedTuple):
    """Labelled rows, with answers that do not rest on their own labels."""

    answer: Calibrated
    labels: Ints
    weights: Weights
    ranking: Floats | None = None  # binary: the scores, if the probabilities never fall as they rise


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
    if rule.error_rate is not None:
        is_right = labels == answer.predicted
        return thresholds.precision_threshold(values, is_right, weights, 1 - rule.error_rate, rule.confidence)
    if rule.precision is not None:
        return thresholds.precision_threshold(values, labels == 1, weights, rule.precision, rule.confidence, ranking)
    find = thresholds.recall_threshold if rule.recall is not None else thresholds.false_positive_threshold
    return find(values, labels == 1, weights, rule.target, rule.confidence)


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
