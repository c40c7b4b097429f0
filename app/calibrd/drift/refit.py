"""One refit, as a pure function of the live version and the rows. The service's jobs and the backtest both call it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from calibrd.calibrator import Calibrator
from calibrd.clock import DAY, iso
from calibrd.corrections import Correction
from calibrd.data.sample import UNLABELLED, Calibrated, Sample
from calibrd.data.weights import row_weights
from calibrd.decisions.comparison import compare_answers
from calibrd.decisions.decision import Decision
from calibrd.decisions.rules import Rule, rule_of
from calibrd.decisions.versions import complete_fit
from calibrd.drift.gate import judge_refit
from calibrd.drift.history import (
    History,
    Unfit,
    check_lost_labels,
    count_silence_as_zero,
    labelled,
    sound_rows,
    well_covered,
)
from calibrd.drift.promotion import describe_change, expected_gain
from calibrd.drift.timeline import thin_by_age
from calibrd.drift.tracking import Origin, forecast_map
from calibrd.errors import BadData
from calibrd.fits import fit_sample
from calibrd.fitting.curve import plot_curve
from calibrd.fitting.pipeline import fit_params, parse_options
from calibrd.maps import load_map
from calibrd.methods.table import find_method
from calibrd.metrics.score_shift import reference_of
from calibrd.numerics.threads import one_blas_thread

# Tracking weighs old rows by how much they still tell. A whole fit weighs all alike, so it is given fewer.
TRACKING_WINDOW, FIT_WINDOW = 120 * DAY, 30 * DAY
RECENT = 28 * DAY  # the rows on which a tracked version is described, and its decision renewed
RECENT_ROWS, RECENT_VALUES = 10_000, 500_000  # enough of them to compare two maps on
BUDGET_TOLERANCE = 0.1  # of a review budget; beyond it, and beyond chance, the threshold alone is worth a version

Promote = Literal["if_better", "always", "never"]


@dataclass(frozen=True)
class Policy:
    """A refit's fields, and the calibrator's settings that bear on it. Times and durations are in milliseconds."""

    window: int | None = None
    method: str | None = None
    options: Mapping[str, Any] | None = None
    promote: Promote = "if_better"
    label_delay: int = 0
    min_coverage: float = 0.8
    seasonal: str | None = None

    def method_for(self, method: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """The method and options to fit by, given the live version's."""
        name = self.method or method
        return name, dict(self.options if self.options is not None else options if name == method else {})

    def tracks(self, live: Calibrator) -> bool:
        unchanged = self.method_for(live.method, live.options) == (live.method, live.options)
        return self.promote == "if_better" and unchanged

    def span(self, live: Calibrator, now: int) -> range:
        """The prediction times to learn from. Rows from before an adjustment would undo it."""
        end = now - self.label_delay
        start = end - (self.window or (TRACKING_WINDOW if self.tracks(live) else FIT_WINDOW))
        return range(max(start, live.findings.get("adjusted_at") or start), end)


class Refitted(NamedTuple):
    outcome: Literal["promoted", "stored", "kept", "skipped"]
    reason: str
    calibrator: Calibrator | None = None
    sample: Sample | None = None  # the rows that it learnt from


@one_blas_thread()
def refit(
    live: Calibrator,
    history: History,
    policy: Policy,
    *,
    created_at: int,
    serves: range,
    silence_until: int | None = None,
    source: Calibrator | None = None,
) -> Refitted:
    """Decides what should follow the `live` version, which was made at `created_at`.

    Parameters
    ----------
    serves
        The span of time from now to the next refit.
    silence_until
        Rows before this time that have no label count as 0.
    source
        The calibrator that a transfer method starts from.
    """
    span, notes = policy.span(live, serves.start), list[str]()
    history = _with_fitted_attributes(history.between(span.start, span.stop), live, policy)
    try:
        if silence_until is not None:
            history = count_silence_as_zero(history, live, silence_until, notes)
        if (history.sample.labels == UNLABELLED).all():
            adjusted = ", when the live version was adjusted," if span.start == live.findings.get("adjusted_at") else ""
            raise Unfit(
                f"There are no labelled rows from {iso(max(span.start, 0))}{adjusted} to {iso(max(span.stop, 0))}."
            )
        history = well_covered(history, policy.min_coverage, notes)
        rows = labelled(history)
        if policy.promote != "if_better":
            result = _fit_whole(live, rows.sample, policy, source, f"`promote` is {policy.promote}.")
        elif rows.seen_by(created_at, live.fitted_through).all() and not _seasons_changed(live, policy):
            raise Unfit("The live version has seen all of the rows.")
        elif policy.tracks(live):
            result = _track(live, Origin.of(live, created_at), rows, span, serves, policy, notes)
        else:
            result = _try_method(live, created_at, rows, policy, source, notes)
        if policy.promote == "if_better" and result.outcome == "promoted":
            check_lost_labels(history, live)
    except Unfit as unfit:
        result = Refitted("skipped", str(unfit))
    except BadData as problem:
        result = Refitted("skipped", f"The rows cannot be fitted. {problem.detail}")
    return result._replace(reason=" ".join([result.reason, *notes]))


def _with_fitted_attributes(history: History, live: Calibrator, policy: Policy) -> History:
    """Attributes that were logged only for reports must not begin to change probabilities, or be asked of callers."""
    groups = history.sample.groups
    if find_method(live.method, live.signature.kind).uses_groups:
        groups = {name: attribute for name, attribute in groups.items() if name in live.params["attributes"]}
    elif policy.tracks(live):
        groups = {}
    return replace(history, sample=replace(history.sample, groups=groups))


def _seasons_changed(live: Calibrator, policy: Policy) -> bool:
    return policy.tracks(live) and policy.seasonal != live.details.get("seasonal")


def _track(
    live: Calibrator, origin: Origin, rows: History, span: range, serves: range, policy: Policy, notes: list[str]
) -> Refitted:
    params, sample, evidence, at_rest = forecast_map(live, origin, rows, span, serves, policy.seasonal, notes)
    assert sample.times is not None
    recent = sample.take(slice(sample.times.searchsorted(sample.times[-1] - RECENT, side="right"), None))
    some = _some_of(recent, min(RECENT_ROWS, RECENT_VALUES // sample.class_count))
    calibrate = load_map(params)
    before, after = live.apply(some.scores, some.groups, some.times), calibrate(some.scores, some.groups, some.times)
    gain, rule = expected_gain(before, after, row_weights(some), evidence, at_rest), rule_of(live.decision)
    correction = Correction.from_params(params)
    in_budget = _newest_for_budget(recent, rule)
    if gain.expected > gain.needed:
        reason = f"{describe_change(live, correction, some, before, after)} The new map is {gain}."
    elif Correction.from_params(live.params).weekly is not None and correction.timezone != live.details.get("seasonal"):
        reason = "The setting `seasonal` has changed."
    elif (reason := _missed_budget(live, in_budget, rule)) == "":
        return Refitted("kept", f"The live version still holds: a map from {len(sample):,} rows is {gain}.")

    completed = complete_fit(params, some if rule is None else in_budget, rule, is_forecast=True)
    new = live.derive(
        completed.params,
        rows=len(sample),
        fitted_through=int(sample.times[-1]),
        validation=None,
        warnings=[notice._asdict() for notice in completed.warnings],
        details={"expected_gain": gain.expected, "seasonal": policy.seasonal},
        curve=plot_curve(some, calibrate),
        decision=completed.decision,
        score_reference=reference_of(some),
    )
    return Refitted("promoted", f"{reason} Learnt from {len(sample):,} rows.{_flips(live, new, some)}", new, sample)


def _some_of(sample: Sample, most_rows: int) -> Sample:
    if len(sample) <= most_rows:
        return sample
    return sample.take(np.sort(np.random.default_rng(0).choice(len(sample), most_rows, replace=False)))


def _newest_for_budget(recent: Sample, rule: Rule | None) -> Sample:
    """A budget follows the scores of the last week, if those are enough to place it. Other rules need every row."""
    if rule is None or rule.top_share is None:
        return recent
    assert recent.times is not None
    in_week = len(recent) - int(recent.times.searchsorted(recent.times[-1] - 7 * DAY, side="right"))
    return recent.take(slice(-max(in_week, round(BUDGET_TOLERANCE**-2 / rule.top_share)), None))


def _missed_budget(live: Calibrator, rows: Sample, rule: Rule | None) -> str:
    """A sentence if a new threshold would come clearly nearer to a review budget than the live one, or else none."""
    if rule is None or rule.top_share is None:
        return ""
    answer = live.apply(rows.scores, rows.groups, rows.times)
    # With few distinct scores no threshold meets the budget, so the live one is compared with the best that there is.
    live_share, best_share = (
        _selected(Decision.load(params), answer, rows)
        for params in (live.params, complete_fit(live.params, rows, rule).params)
    )
    allowed = max(BUDGET_TOLERANCE * rule.top_share, 3 * np.sqrt(rule.top_share / len(rows)))
    if abs(live_share - best_share) <= allowed:
        return ""
    return f"The threshold selects {100 * live_share:.3g}% of recent rows, for a budget of {100 * rule.top_share:.3g}%."


def _selected(decision: Decision | None, answer: Calibrated, rows: Sample) -> float:
    return float(np.average(decision.selects(answer), weights=rows.weights)) if decision else 0.0


def _flips(live: Calibrator, new: Calibrator, rows: Sample) -> str:
    if new.decision is None:
        return ""
    before, after = (version.apply(rows.scores, rows.groups, rows.times) for version in (live, new))
    compared = compare_answers((before, after), (Decision.load(live.params), Decision.load(new.params)), rows.weights)
    return f" The decision flips for {100 * compared['flipped']:.2g}% of recent rows."


def _try_method(
    live: Calibrator, created_at: int, rows: History, policy: Policy, source: Calibrator | None, notes: list[str]
) -> Refitted:
    """Another method, or other options, must beat the live version on rows that neither has seen."""
    name, options = policy.method_for(live.method, live.options)
    method = find_method(name, rows.sample.kind)
    parsed, start = parse_options(method, options), source.params if source else None
    rows = rows.take(thin_by_age(rows.times, 50 * RECENT_VALUES // rows.sample.scores[0].size))
    answer = live.apply(rows.sample.scores, rows.sample.groups, rows.times)
    rows = rows.take(sound_rows(rows, answer, notes)[0])
    unseen = ~rows.seen_by(created_at, live.fitted_through)
    verdict = judge_refit(
        rows.sample, unseen, live.apply, lambda seen: load_map(fit_params(seen, method, parsed, start).params)
    )
    if verdict.outcome != "better":
        return Refitted(verdict.outcome, verdict.reason)
    return _fit_whole(live, rows.sample.take(verdict.rows), policy, source, verdict.reason)


def _fit_whole(live: Calibrator, sample: Sample, policy: Policy, source: Calibrator | None, reason: str) -> Refitted:
    name, options = policy.method_for(live.method, live.options)
    new = fit_sample(
        sample, live.signature, name, options, source=source, model=live.model, rule=rule_of(live.decision)
    ).calibrator
    if adjusted_at := live.findings.get("adjusted_at"):
        new = new.derive(new.params, adjusted_at=adjusted_at)
    flips = _flips(live, new, _some_of(sample, min(RECENT_ROWS, RECENT_VALUES // sample.class_count)))
    outcome: Literal["stored", "promoted"] = "stored" if policy.promote == "never" else "promoted"
    return Refitted(outcome, f"{reason} Fitted by {name} on {len(sample):,} rows.{flips}", new, sample)
