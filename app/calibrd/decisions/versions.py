"""What a version holds beside its map: a reference, a decision, and any change of prevalence."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Ints, Sample
from calibrd.decisions.decision import SELECTS_NOTHING, Decision
from calibrd.decisions.learning import (
    Evidence,
    Learnt,
    as_forecast,
    describe,
    learn_decision,
    more_cautious,
    unreachable,
)
from calibrd.decisions.prevalence import as_answered
from calibrd.decisions.rates import Weights, totals_by
from calibrd.decisions.reference import Reference, reweighted
from calibrd.decisions.rules import Rule
from calibrd.decisions.thresholds import ScoreOrder
from calibrd.maps import load_map, shifted
from calibrd.methods.method import Notice, Params
from calibrd.numerics.division import quotient

# Larger samples are thinned, which bounds the time and memory that a reference, or a threshold, adds to a fit.
REFERENCE_ROWS, REFERENCE_VALUES = 50_000, 2_000_000
THRESHOLD_ROWS = 2_000_000

HeldOutRows = Callable[[], tuple[Sample, Calibrated] | None]


class Completed(NamedTuple):
    params: Params
    decision: dict[str, Any] | None  # as a version's answer shows it
    warnings: tuple[Notice, ...]
    details: dict[str, Any]


def complete_fit(
    params: Params,
    sample: Sample,
    rule: Rule | None = None,
    *,
    prevalence: Floats | None = None,
    held_out: HeldOutRows | None = None,
    is_forecast: bool = False,
    answer: Calibrated | None = None,
) -> Completed:
    """Adds to a map's `params` all that its labelled rows say of decisions, in place of any that they hold.

    `prevalence` (K,) is for rows that were sampled by label. `held_out` gives the rows with answers from maps that
    were not fitted on them. It is called only where a rule needs that: a binary map that keeps the scores' order
    does not, since the order owes nothing to the labels. Without it, the map must owe little to these rows' labels.
    `is_forecast` says that the map is for the days to come, whose rate may differ from that of these rows.
    `answer` is the map's own for these rows, if the caller has it.
    """
    params = {key: value for key, value in params.items() if not key.startswith(("decision.", "reference."))}
    most = min(REFERENCE_ROWS, REFERENCE_VALUES // sample.class_count) if rule is None else THRESHOLD_ROWS
    rows, weights = _thinned(sample, most)
    answer = answer if rows is sample else None
    needs_rows = rule is not None and rule.needs_held_out
    evidence = None
    if sample.kind == "binary":
        evidence = _evidence(params, rows, weights, answer, with_ranking=needs_rows)
    has_rows = True
    if needs_rows and held_out is not None and (evidence is None or evidence.ranking is None):
        unseen = held_out()
        has_rows = unseen is not None
        if unseen is not None:
            rows, evidence = unseen[0], Evidence(unseen[1], unseen[0].labels, Weights.of(unseen[0]))
    evidence = evidence or _evidence(params, rows, weights, answer)
    reference = Reference.of(rows.scores, evidence.answer, evidence.labels, evidence.weights)
    details = {}
    if prevalence is not None:
        reference = reference._replace(log_ratios=np.log(prevalence / reference.prior))
        params, details = _shifted(params, reference.log_ratios), {"prevalence": as_answered(prevalence)}
        evidence = _at_prevalence(evidence, reference)
    if rule is None:
        return Completed(params | reference.params(), None, (), details)
    decision, warnings = learn_decision(rule, evidence) if has_rows else unreachable(rule)
    if is_forecast:
        evidence = as_forecast(evidence)
    if is_forecast and rule.needs_held_out:
        decision, warnings = more_cautious(rule, Learnt(decision, warnings), learn_decision(rule, evidence))
    params |= reference.params() | decision.params()
    return Completed(params, describe(rule, decision, evidence), warnings, details)


def change_prevalence(
    params: Params, rule: Rule | None, log_ratios: Floats, new_rows: tuple[Calibrated, Weights] | None = None
) -> Completed:
    """Multiplies each class's probability by exp(`log_ratios`), and renews the decision as far as that can be done.

    `new_rows` are unlabelled, with the answers from before the change. A budget is renewed on them if there are any.
    """
    reference, decision = Reference.load(params), Decision.load(params)
    params = _shifted(params, log_ratios)
    if reference is None:
        return Completed(params, None, (), {})
    reference = reference._replace(log_ratios=reference.log_ratios + log_ratios)
    params |= reference.params()
    if rule is None or decision is None:
        return Completed(params, None, (), {})
    if len(log_ratios) > 2 or rule.name in ("error_rate", "coverage"):
        detail = f"The threshold is as it was, and its {rule.name} is not assured until a refit on new labels."
        return Completed(params, describe(rule, decision, None), (Notice("decision_not_renewed", detail),), {})
    evidence = _at_prevalence(_as_rows(reference), reference)
    if rule.top_share is not None and new_rows is not None:
        unlabelled = Evidence(reweighted(new_rows[0], log_ratios), np.empty(0, np.int8), new_rows[1])
        decision, warnings = learn_decision(rule, unlabelled)
    else:
        decision, warnings = _renewed(rule, decision, evidence, log_ratios)
    return Completed(params | decision.params(), describe(rule, decision, evidence), warnings, {})


def _renewed(rule: Rule, decision: Decision, evidence: Evidence, log_ratios: Floats) -> Learnt:
    if rule.name in ("recall", "false_positive_rate"):  # each is a share of one class, so the same scores still meet it
        if decision.threshold == SELECTS_NOTHING:
            return unreachable(rule)
        moved = reweighted(Calibrated(np.atleast_1d(decision.threshold)), log_ratios)
        return Learnt(Decision(float(moved.probabilities[0])))
    decision, warnings = learn_decision(rule, evidence)
    if rule.costs is not None:
        return Learnt(decision)
    edges = evidence.answer.probabilities  # a cell is selected whole or not at all
    return Learnt(Decision(float(edges.min(where=edges >= decision.threshold, initial=SELECTS_NOTHING))), warnings)


def _as_rows(reference: Reference) -> Evidence:
    """A row for each class in each cell, at the cell's lower edge."""
    cells, labels = np.nonzero(reference.sizes)
    weights = Weights(reference.sizes[cells, labels], reference.squares[cells, labels] * reference.design_effect)
    return Evidence(Calibrated(np.append(0, reference.edges)[cells]), labels, weights)


def _at_prevalence(evidence: Evidence, reference: Reference) -> Evidence:
    """The fit's rows as they would be at the reference's present prevalence. An unknown class keeps its share."""
    class_sizes = reference.sizes.sum(axis=0)
    factors = np.append(quotient(reference.prevalence * class_sizes.sum(), class_sizes), 1)
    return evidence._replace(
        answer=reweighted(evidence.answer, reference.log_ratios),
        weights=evidence.weights.times(factors[evidence.labels]),
    )


def _shifted(params: Params, log_ratios: Floats) -> Params:
    return shifted(params, float(log_ratios[1] - log_ratios[0]) if params["kind"] == "binary" else log_ratios)


def _evidence(
    params: Params, rows: Sample, weights: Weights, answer: Calibrated | None, *, with_ranking: bool = False
) -> Evidence:
    """The map's own answers. They get a ranking only if the map keeps the scores' order."""
    evidence = Evidence(answer or load_map(params)(rows.scores, rows.groups, rows.times), rows.labels, weights)
    if not with_ranking:
        return evidence
    ranking = ScoreOrder.of(rows.scores)
    ordered = evidence.answer.probabilities[ranking.order]
    # By rounding, a rising curve can dip between two nearly equal scores.
    return evidence._replace(ranking=ranking) if (ordered[1:] - ordered[:-1] < 1e-14).all() else evidence


def _thinned(sample: Sample, most: int) -> tuple[Sample, Weights]:
    """Keeps about equally many random rows of each class, at more weight, so that a rare class stays whole."""
    if len(sample) <= most:
        return sample, Weights.of(sample)
    places: Ints = sample.labels + np.intp(1)
    counts = totals_by(places, None)
    chances = np.minimum(quotient(most / np.count_nonzero(counts), counts), 1)
    is_kept = np.random.default_rng(0).random(len(sample), np.float32) < chances.astype(np.float32)[places]
    rows = np.flatnonzero(is_kept)
    kept, factors = sample.take(rows), quotient(counts, totals_by(places[rows], None, len(counts)))
    return kept, Weights.of(kept).times(factors[places[rows]])
