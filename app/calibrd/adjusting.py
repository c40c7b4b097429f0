"""Work on versions that needs no labels: a new version for a new prevalence, and a preview of what one would change."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from msgspec import Meta, field

from calibrd.calibrator import Calibrator
from calibrd.data.batch import Batch
from calibrd.data.conform import conform_scores, infer_signature
from calibrd.data.forms import Form, Share, Version
from calibrd.data.sample import UNLABELLED, Calibrated, Floats, Sample
from calibrd.decisions.comparison import compare_answers
from calibrd.decisions.decision import Decision
from calibrd.decisions.prevalence import as_answered, estimate_shares, stated_shares
from calibrd.decisions.rates import Weights
from calibrd.decisions.reference import Reference, reweighted
from calibrd.decisions.rules import rule_of
from calibrd.decisions.versions import change_prevalence
from calibrd.errors import BadData, Conflict
from calibrd.methods.method import Notice

Shares = Share | list[Share] | dict[str, Share]
Moment = Annotated[str, Meta(max_length=64)] | int


class UnlabelledForm(Form, frozen=True, kw_only=True):
    """Takes scores or, in the service, a window of the stored rows."""

    required_columns = ("scores",)
    optional_columns = ("weights", "groups", "timestamps")
    unused_columns = ("labels", "ids", "clusters")
    rows_may_be_absent = True

    start: Annotated[Moment | None, Meta(description="The stored rows from this time.")] = field(
        default=None, name="from"
    )
    end: Annotated[Moment | None, Meta(description="The stored rows before this time.")] = field(
        default=None, name="to"
    )
    window: Annotated[str | None, Meta(description="The stored rows of this long, such as P7D, up to `to`.")] = None

    @property
    def names_window(self) -> bool:
        return (self.start, self.end, self.window) != (None, None, None)


class CompareForm(UnlabelledForm, frozen=True, kw_only=True):
    example: ClassVar[dict[str, Any]] = {"versions": [1, 2], "scores": [0.05, 0.8]}

    versions: Annotated[tuple[Version, ...], Meta(min_length=2, max_length=2, description="The old and the new.")]
    threshold: Annotated[Share | None, Meta(description="For both versions, in place of their decisions.")] = None


class AdjustForm(UnlabelledForm, frozen=True, kw_only=True):
    example: ClassVar[dict[str, Any]] = {"scores": [0.05, 0.1, 0.8], "promote": "never"}

    prevalence: Annotated[Shares | None, Meta(description="The event rate, or each class's share, from now on.")] = None
    odds_ratio: Annotated[float, Meta(ge=1e-9, le=1e9, description="Binary: multiplies every row's odds.")] | None = (
        None
    )
    fitted_prevalence: Annotated[
        Shares | None, Meta(description="That of the fit's rows, for a version of release 0.1.0, which kept none.")
    ] = None
    promote: Literal["always", "never", "model"] | None = None
    reason: Annotated[str, Meta(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")] | None = None


def unlabelled_rows(calibrator: Calibrator, form: UnlabelledForm, batch: Batch | None) -> Sample | None:
    """The scores that were sent, if any were."""
    if batch is None or batch.scores is None:
        return None
    if form.names_window:
        raise BadData("conflicting_fields", "Send `scores` or a window of stored rows, not both.", "scores")
    if batch.weights is not None and not batch.weights.any():
        raise BadData("bad_weight", "Every weight is 0, which leaves no rows.", "weights")
    signature = infer_signature(form, batch, calibrator.signature)
    scores, labels = conform_scores(batch, signature), np.full(len(batch), UNLABELLED, np.int8)
    return Sample(
        scores, labels, signature.score_type, batch.weights, form.weight_type, batch.groups, times=batch.timestamps
    )


def compare(old: Calibrator, new: Calibrator, rows: Sample, threshold: float | None = None) -> dict[str, Any]:
    """What `new` would change on these rows. `threshold` takes the place of both calibrators' decisions."""
    if replace(old.signature, score_names=new.signature.score_names) != new.signature:
        raise Conflict("signature_mismatch", "The two calibrators take different scores or classes.", "versions")
    answers = _answer(old, rows), _answer(new, rows)
    if threshold is not None:
        return compare_answers(answers, (Decision(threshold), Decision(threshold)), rows.weights)
    return compare_answers(answers, (Decision.load(old.params), Decision.load(new.params)), rows.weights)


def check_one_source(form: AdjustForm, has_rows: bool) -> None:
    given = {"`prevalence`": form.prevalence is not None, "`odds_ratio`": form.odds_ratio is not None, "rows": has_rows}
    if sum(given.values()) != 1:
        found = " and ".join(name for name, is_given in given.items() if is_given) or "none of them"
        detail = (
            "An adjustment takes `prevalence`, `odds_ratio`, or rows to estimate the prevalence from (`scores`, or a "
            f"`window` of stored rows). It got {found}."
        )
        raise BadData("conflicting_fields" if any(given.values()) else "missing_field", detail, "prevalence")


def adjust(calibrator: Calibrator, form: AdjustForm, rows: Sample | None, now: int) -> Calibrator:
    """The calibrator for a new prevalence. Refits will learn from no row that is older than `now`."""
    check_one_source(form, rows is not None)
    reference, answer = _reference(calibrator, form), None if rows is None else _answer(calibrator, rows)
    details: dict[str, Any] = {}
    warnings: tuple[Notice, ...] = ()
    new_rows = None
    if form.odds_ratio is not None:
        log_ratios = _of_odds_ratio(form.odds_ratio, calibrator)
    elif reference is None:
        detail = (
            "This version was fitted by release 0.1.0, which kept no record of its prevalence. Send that as "
            "`fitted_prevalence`, or send `odds_ratio`."
        )
        raise BadData("missing_field", detail, "fitted_prevalence")
    else:
        shares = stated_shares(form.prevalence, calibrator.signature)
        if shares is None:
            assert rows is not None
            assert answer is not None
            new_rows = answer, Weights.of(rows)
            shares, low, high, warnings = estimate_shares(rows.scores, *new_rows, reference)
            details = {"prevalence_low": as_answered(low), "prevalence_high": as_answered(high), "rows": len(rows)}
        details["prevalence"] = as_answered(shares)
        log_ratios = np.log(shares / reference.prevalence)
    params = calibrator.params
    if reference is not None:
        params = params | reference.params()
        after = reference._replace(log_ratios=reference.log_ratios + log_ratios).prevalence
        details = {"prevalence": as_answered(after), **details, "prevalence_before": as_answered(reference.prevalence)}
    if len(log_ratios) == 2:
        details["odds_ratio"] = form.odds_ratio or float(np.exp(log_ratios[1] - log_ratios[0]))
    changed = change_prevalence(params, rule_of(calibrator.decision), log_ratios, new_rows)
    return calibrator.derive(
        changed.params,
        decision=changed.decision,
        details=details,
        warnings=[notice._asdict() for notice in (*warnings, *changed.warnings)],
        validation=None,  # it was measured at the old prevalence
        curve=_moved_curve(calibrator, log_ratios),
        adjusted_at=now,
    )


def _answer(calibrator: Calibrator, rows: Sample) -> Calibrated:
    return calibrator.apply(rows.scores, rows.groups, rows.times)


def _reference(calibrator: Calibrator, form: AdjustForm) -> Reference | None:
    reference = Reference.load(calibrator.params)
    fitted = stated_shares(form.fitted_prevalence, calibrator.signature, "fitted_prevalence")
    if fitted is None:
        return reference
    if reference is not None:
        detail = "This version knows the prevalence of its rows. Leave `fitted_prevalence` out."
        raise BadData("conflicting_fields", detail, "fitted_prevalence")
    return Reference.of_counts(fitted * (calibrator.rows or 1))


def _of_odds_ratio(odds_ratio: float, calibrator: Calibrator) -> Floats:
    if calibrator.signature.class_count not in (None, 2):
        detail = "`odds_ratio` is for binary calibrators. Send `prevalence`, with a share for each class."
        raise BadData("conflicting_fields", detail, "odds_ratio")
    return np.log([1, odds_ratio])


def _moved_curve(calibrator: Calibrator, log_ratios: Floats) -> list[Any]:
    """A multiclass curve is a mean over the fit's rows, which are gone, so it stays as it was."""
    if not calibrator.signature.traits.has_event or not calibrator.curve:
        return calibrator.curve
    moved = reweighted(Calibrated(np.array([point["probability"] for point in calibrator.curve])), log_ratios)
    return [
        {"score": point["score"], "probability": probability}
        for point, probability in zip(calibrator.curve, moved.probabilities.tolist(), strict=True)
    ]
