"""The report on a batch: the one implementation behind `POST /evaluate`, `calibrd.evaluate` and the command."""

import numpy as np

from calibrd.calibrator import Calibrator
from calibrd.data.batch import Batch
from calibrd.data.conform import conform_scores, infer_signature, reading_warnings, to_sample
from calibrd.data.forms import EvaluateForm
from calibrd.data.kind import TRAITS
from calibrd.data.sample import UNKNOWN_CLASS, Calibrated, Kind, Sample
from calibrd.data.signature import Signature
from calibrd.decisions.decision import Decision
from calibrd.decisions.expected import expected_figures
from calibrd.decisions.rates import Weights
from calibrd.decisions.reference import Reference
from calibrd.decisions.verdicts import shown_threshold, verdict_figures, verdicts_of
from calibrd.errors import BadData
from calibrd.fitting.checks import data_warnings
from calibrd.metrics.binned import Binning
from calibrd.metrics.figures import Figures, empty_figures
from calibrd.metrics.forecasts import positive_class, uncalibrated, weighed
from calibrd.metrics.own_rows import OWN_SHARE, own_shares
from calibrd.metrics.report import evaluate
from calibrd.numerics.threads import one_blas_thread

OWN_ROWS = (
    "own_rows",
    "These are largely the rows that the version was fitted on, so the figures flatter it. Judge it on other rows, "
    "or read its `validation`.",
)


@one_blas_thread()
def evaluate_batch(form: EvaluateForm, batch: Batch, calibrator: Calibrator | None = None) -> Figures:
    """Judges the calibrator's answers for the batch's scores or, without one, the batch's own probabilities.

    Without labels, the report holds only what is `expected` if those probabilities are right.
    """
    signature = infer_signature(form, batch, None if calibrator is None else calibrator.signature)
    check_threshold(form.threshold, signature)
    sample = _unlabelled_sample(form, batch, signature) if batch.labels is None else to_sample(form, batch, signature)
    if calibrator is None:
        answer, decision = uncalibrated(sample.scores, sample.score_type), None
        assert answer is not None
    else:
        answer = calibrator.apply(sample.scores, sample.groups, sample.times)
        decision = Decision.load(calibrator.params)
    # A version's own decision acts on its answer as it stands, even if that has two classes.
    decided = positive_class(sample, answer) if decision is None or form.threshold is not None else (sample, answer)
    if form.threshold is not None:
        decision = Decision(form.threshold)
    if batch.labels is None:
        reference = Reference.load(calibrator.params) if calibrator and decided[0].kind == signature.kind else None
        report = empty_figures(decided[0].kind, Binning(form.strategy))
        report["expected"] = expected_figures(decided[1], Weights.of(sample), decision, reference)
        warnings = list(batch.warnings)
    else:
        judged = (sample, answer) if UNKNOWN_CLASS in sample.labels else positive_class(sample, answer)
        report = evaluate(*judged, bins=form.bins, strategy=form.strategy, with_raw=calibrator is not None)
        report |= {} if decision is None else decision_figures(decision, *decided)
        warnings = [*reading_warnings(batch, sample), *data_warnings(sample)]
        if calibrator is not None and own_shares((calibrator.score_reference or {}).get("sketch"), sample) >= OWN_SHARE:
            warnings.append(OWN_ROWS)
    if decision is not None:
        report["threshold"] = shown_threshold(decision)
    report["warnings"] = [{"code": code, "detail": detail} for code, detail in warnings]
    return report if batch.columns is None else report | {"columns": batch.columns}


def decision_figures(decision: Decision, sample: Sample, answer: Calibrated) -> Figures:
    """How one decision fares on labelled rows."""
    sample, answer = weighed(sample, answer)
    return verdict_figures(*verdicts_of(decision, answer, sample.labels), Weights.of(sample))


def judged_kind(signature: Signature) -> Kind:
    """Two classes are judged as binary, even if they were fitted as multiclass."""
    return "binary" if signature.class_count == 2 else signature.kind


def check_threshold(threshold: float | None, signature: Signature) -> None:
    """Refuses a `threshold` for more than two classes."""
    if threshold is not None and not TRAITS[judged_kind(signature)].has_event:
        detail = (
            f"`threshold` is for binary probabilities, but these are rows of {signature.class_count}. To act on "
            "confident rows, fit with a `decision` that names an `error_rate`."
        )
        raise BadData("conflicting_fields", detail, "threshold")


def _unlabelled_sample(form: EvaluateForm, batch: Batch, signature: Signature) -> Sample:
    """With labels of 0, which nothing reads."""
    if batch.weights is not None and not batch.weights.any():
        raise BadData("bad_weight", "Every weight is 0, which leaves no rows.", "weights")
    scores, labels = conform_scores(batch, signature), np.zeros(len(batch), np.int8)
    return Sample(
        scores, labels, signature.score_type, batch.weights, form.weight_type, batch.groups, None, batch.timestamps
    )
