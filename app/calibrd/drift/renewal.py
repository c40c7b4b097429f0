"""A refit keeps the live version's decision rule, and renews its threshold."""

import math

import numpy as np

from calibrd.calibrator import Calibrator
from calibrd.clock import DAY
from calibrd.data.sample import UNLABELLED, Sample
from calibrd.decisions.comparison import compare_answers
from calibrd.decisions.decision import Decision
from calibrd.decisions.learning import Evidence, describe, learn_decision
from calibrd.decisions.rates import Weights
from calibrd.decisions.rules import Rule, rule_of
from calibrd.decisions.versions import Completed, complete_fit
from calibrd.drift.history import History
from calibrd.maps import load_map
from calibrd.methods.method import Params

BUDGET_TOLERANCE = 0.1  # of a budget; beyond it, and beyond chance, the threshold alone is worth a version
BUDGET_VALUES = 2_000_000


def budget_rows(live: Calibrator, history: History) -> Sample | None:
    """The newest predictions, if the rule is a budget: a week's, or as many as it takes to place the threshold.

    Those without a label count too. They may be the very rows that were selected, and blocked.
    """
    rule = rule_of(live.decision)
    if rule is None or rule.top_share is None or not len(history):
        return None
    in_week = len(history) - int(history.times.searchsorted(history.times[-1] - 7 * DAY, side="right"))
    rows = max(min(in_week, BUDGET_VALUES // history.sample.class_count), round(BUDGET_TOLERANCE**-2 / rule.top_share))
    return history.sample.take(slice(-rows, None))


def renew(params: Params, rule: Rule | None, recent: Sample, budget: Sample | None) -> Completed:
    """Completes a forecast map from `recent` labelled rows."""
    if rule is None or budget is None:
        return complete_fit(params, recent, rule, is_forecast=True)
    if (budget.labels > UNLABELLED).all():
        return complete_fit(params, budget, rule, is_forecast=True)
    params = complete_fit(params, recent).params
    answer = load_map(params)(budget.scores, budget.groups, budget.times)
    decision, warnings = learn_decision(rule, Evidence(answer, budget.labels, Weights.of(budget)))
    expected = {"selected": float(np.average(decision.selects(answer), weights=budget.weights))}
    return Completed(params | decision.params(), describe(rule, decision, None) | {"expected": expected}, warnings, {})


def reason_to_renew(live: Calibrator, recent: Sample, budget: Sample | None) -> str | None:
    """Why the threshold needs a new version although the map does not."""
    rule = rule_of(live.decision)
    if rule is None or live.decision is None:
        return None
    if budget is None or rule.top_share is None:
        was_unreachable = any(warning.code == "target_unreachable" for warning in live.warnings)
        if was_unreachable and not renew(live.params, rule, recent, None).warnings:
            return f"The rows now support a {rule.name} of {rule.target:g}."
        return None
    # With few distinct scores no threshold meets the budget, so the live one is compared with the best that there is.
    answer = live.apply(budget.scores, budget.groups, budget.times)
    best = learn_decision(rule, Evidence(answer, budget.labels, Weights.of(budget))).decision
    live_share, best_share = (
        np.average(decision.selects(answer), weights=budget.weights)
        for decision in (Decision.load(live.params) or best, best)
    )
    if abs(live_share - best_share) <= max(
        BUDGET_TOLERANCE * rule.top_share, 3 * math.sqrt(rule.top_share / len(budget))
    ):
        return None
    return f"The threshold selects {100 * live_share:.3g}% of recent rows, for a budget of {100 * rule.top_share:.3g}%."


def describe_flips(live: Calibrator, new: Calibrator, rows: Sample) -> list[str]:
    """A sentence, if there is a decision."""
    if live.decision is None:
        return []
    before, after = (version.apply(rows.scores, rows.groups, rows.times) for version in (live, new))
    compared = compare_answers((before, after), (Decision.load(live.params), Decision.load(new.params)), rows.weights)
    return [f"The decision flips for {100 * compared['flipped']:.2g}% of recent rows."]
