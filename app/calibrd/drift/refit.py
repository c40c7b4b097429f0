"""One refit, as a pure function of the live version and the rows. The service's jobs and the backtest both call it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from calibrd.calibrator import Calibrator
from calibrd.clock import DAY, iso
from calibrd.corrections import Correction
from calibrd.data.sample import UNLABELLED, Sample, Selection
from calibrd.data.weights import row_weights
from calibrd.decisions.rules import rule_of
from calibrd.decisions.versions import complete_fit
from calibrd.drift.gate import judge_refit
from calibrd.drift.history import (
    History,
    Unfit,
    check_lost_labels,
    count_silence_as_zero,
    labelled,
    not_excluded,
    sketch_of_fit,
    sound_rows,
    well_covered,
)
from calibrd.drift.promotion import describe_change, expected_gain
from calibrd.drift.renewal import budget_rows, describe_flips, reason_to_renew, renew
from calibrd.drift.timeline import thin_by_age
from calibrd.drift.tracking import Origin, forecast_map
from calibrd.errors import BadData
from calibrd.fits import fit_sample
from calibrd.fitting.curve import plot_curve
from calibrd.fitting.pipeline import fit_params, parse_options
from calibrd.maps import is_seasonal, load_map
from calibrd.methods.table import find_method
from calibrd.metrics.score_shift import reference_of
from calibrd.numerics.threads import one_blas_thread

# Tracking weighs old rows by how much they still tell. A whole fit weighs all alike, so it is given fewer.
TRACKING_WINDOW, FIT_WINDOW = 120 * DAY, 30 * DAY
RECENT = 28 * DAY  # the rows on which a tracked version is described, and its decision renewed
COMPARED_ROWS, COMPARED_VALUES = 10_000, 500_000  # enough to compare two maps on
GATE_VALUES = 25_000_000  # beyond this many scores, the older days are thinned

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
    history
        It may reach beyond `policy.span`, whose labels are the only ones that are read.
    serves
        The span of time from now to the next refit.
    silence_until
        Rows before this time that have no label count as 0.
    source
        The calibrator that a transfer method starts from.
    """
    span = policy.span(live, serves.start)
    history = _with_fitted_attributes(history.between(span.start, serves.start), live, policy)
    attempt = _Attempt(live, created_at, policy, span, serves, source, budget_rows(live, history))
    try:
        result = attempt.decide(not_excluded(history.between(span.start, span.stop)), silence_until)
    except Unfit as unfit:
        result = Refitted("skipped", str(unfit))
    except BadData as problem:
        result = Refitted("skipped", f"The rows cannot be fitted. {problem.detail}")
    return result._replace(reason=" ".join([result.reason, *attempt.notes]))


@dataclass(frozen=True)
class _Attempt:
    """What the steps of one refit share."""

    live: Calibrator
    created_at: int
    policy: Policy
    span: range
    serves: range
    source: Calibrator | None
    budget: Sample | None
    notes: list[str] = field(default_factory=list)  # sentences on the rows that were left out

    def decide(self, history: History, silence_until: int | None) -> Refitted:
        live, policy = self.live, self.policy
        if silence_until is not None:
            history = count_silence_as_zero(history, live, silence_until, self.notes)
        if (history.sample.labels == UNLABELLED).all():
            raise Unfit(self._describe_empty_window())
        history = well_covered(history, policy.min_coverage, self.notes)
        rows = labelled(history)
        if policy.promote != "if_better":
            return self._fit_whole(rows.sample, f"`promote` is {policy.promote}.")
        has_new_setting = policy.tracks(live) and policy.seasonal != live.details.get("seasonal")
        if rows.seen_by(self.created_at, live.fitted_through).all() and not has_new_setting and self.budget is None:
            raise Unfit("The live version has seen all of the rows.")
        result = self._track(rows) if policy.tracks(live) else self._try_method(rows)
        if result.outcome == "promoted":
            check_lost_labels(history, live)
        return result

    def _describe_empty_window(self) -> str:
        of_model = f" of model {self.live.model!r}" if self.live.model else ""
        if self.span.start == self.live.findings.get("adjusted_at"):
            return f"There are no mature, labelled rows{of_model} since the adjustment at {iso(self.span.start)}."
        return f"The window holds no mature, labelled rows{of_model}."

    def _track(self, rows: History) -> Refitted:
        live, seasonal = self.live, self.policy.seasonal
        origin = Origin.of(live, self.created_at)
        params, sample, fitted, least_gain = forecast_map(
            live, origin, rows, self.span, self.serves, seasonal, self.notes
        )
        assert sample.times is not None
        newest = slice(sample.times.searchsorted(sample.times[-1] - RECENT, side="right"), None)
        recent, calibrate = sample.take(newest), load_map(params)
        some = recent.take(compared := _compared_rows(recent))
        if fitted.predicted is None:
            before, after = (answer(some.scores, some.groups, some.times) for answer in (live.apply, calibrate))
        else:  # the two versions share their method's map, which may cost many times what a correction does
            fitted = fitted.take(newest).take(compared)
            before, after = (Correction.from_params(each)(fitted, {}, some.times) for each in (live.params, params))
        gain = expected_gain(before, after, row_weights(some), least_gain)
        if gain.expected > gain.needed:
            change = describe_change(live, Correction.from_params(params), some, before, after)
            reason = f"{change} The new map is {gain}."
        elif is_seasonal(live.params) and seasonal != live.params["correction.timezone"]:
            reason = "The setting `seasonal` has changed."
        elif (reason := reason_to_renew(live, recent, self.budget) or "") == "":
            return Refitted("kept", f"The live version still holds: a map from {len(sample):,} rows is {gain}.")

        rule = rule_of(live.decision)
        completed = (
            complete_fit(params, some, answer=after) if rule is None else renew(params, rule, recent, self.budget)
        )
        new = live.derive(
            completed.params,
            rows=len(sample),
            fitted_through=int(sample.times[-1]),
            validation=None,
            warnings=[notice._asdict() for notice in completed.warnings],
            details={"expected_gain": gain.expected, "seasonal": seasonal},
            curve=plot_curve(some, calibrate),
            decision=completed.decision,
            score_reference=reference_of(some),
        )
        sentences = [reason, f"Learnt from {len(sample):,} rows.", *describe_flips(live, new, self.budget or some)]
        return Refitted("promoted", " ".join(sentences), new, sample)

    def _try_method(self, rows: History) -> Refitted:
        """Another method, or other options, must beat the live version on rows that neither has seen."""
        live = self.live
        name, options = self.policy.method_for(live.method, live.options)
        method = find_method(name, rows.sample.kind)
        parsed, start = parse_options(method, options), self.source.params if self.source else None
        rows = rows.take(thin_by_age(rows.times, GATE_VALUES // rows.sample.scores[0].size))
        answer = live.apply(rows.sample.scores, rows.sample.groups, rows.times)
        rows = rows.take(sound_rows(rows, answer, self.notes)[0])
        seen = rows.seen_by(self.created_at, live.fitted_through) | rows.repeat_fit(sketch_of_fit(live))
        verdict = judge_refit(
            rows.sample, ~seen, live.apply, lambda fitted: load_map(fit_params(fitted, method, parsed, start).params)
        )
        if verdict.outcome != "better":
            return Refitted(verdict.outcome, verdict.reason)
        return self._fit_whole(rows.sample.take(verdict.rows), verdict.reason)

    def _fit_whole(self, sample: Sample, reason: str) -> Refitted:
        live, rule = self.live, rule_of(self.live.decision)
        name, options = self.policy.method_for(live.method, live.options)
        new = fit_sample(
            sample, live.signature, name, options, source=self.source, model=live.model, rule=rule
        ).calibrator
        if self.budget is not None:
            renewed = renew(new.params, rule, sample, self.budget)
            new = new.derive(renewed.params, decision=renewed.decision)
        if adjusted_at := live.findings.get("adjusted_at"):
            new = new.derive(new.params, adjusted_at=adjusted_at)
        flips = describe_flips(live, new, self.budget or sample.take(_compared_rows(sample)))
        reason = " ".join([reason, f"Fitted by {name} on {len(sample):,} rows.", *flips])
        return Refitted("stored" if self.policy.promote == "never" else "promoted", reason, new, sample)


def _with_fitted_attributes(history: History, live: Calibrator, policy: Policy) -> History:
    """Attributes that were logged only for reports must not begin to change probabilities, or be asked of callers."""
    groups = history.sample.groups
    if find_method(live.method, live.signature.kind).uses_groups:
        groups = {name: attribute for name, attribute in groups.items() if name in live.params["attributes"]}
    elif policy.tracks(live):
        groups = {}
    return replace(history, sample=replace(history.sample, groups=groups))


def _compared_rows(sample: Sample) -> Selection:
    most_rows = min(COMPARED_ROWS, COMPARED_VALUES // sample.class_count)
    if len(sample) <= most_rows:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(len(sample), most_rows, replace=False))
