"""A whole fit: the map, its validation, its decision and its findings, as one `Calibrator`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from calibrd.calibrator import Calibrator
from calibrd.data.batch import Batch
from calibrd.data.conform import infer_signature, reading_warnings, to_sample
from calibrd.data.forms import FitForm
from calibrd.data.kind import kind_of
from calibrd.data.sample import Floats, Sample
from calibrd.data.signature import Signature
from calibrd.data.weights import row_weights
from calibrd.decisions.prevalence import stated_shares
from calibrd.decisions.rules import Rule, parse_rule
from calibrd.decisions.versions import complete_fit
from calibrd.errors import Conflict
from calibrd.fitting.curve import plot_curve
from calibrd.fitting.dependence import group_copies
from calibrd.fitting.pipeline import fit_calibrator
from calibrd.fitting.validation import HeldOut
from calibrd.maps import load_map
from calibrd.methods.method import Notice
from calibrd.methods.table import METHODS, find_method
from calibrd.metrics.score_shift import reference_of
from calibrd.numerics.threads import one_blas_thread


class Fit(NamedTuple):
    calibrator: Calibrator
    sample: Sample
    held_out: HeldOut | None  # the rows behind `validation`


def fit_batch(form: FitForm, batch: Batch, existing: Signature | None = None, source: Calibrator | None = None) -> Fit:
    """`existing` is the signature that earlier fits fixed, and `source` the calibrator that a method starts from."""
    assert batch.scores is not None
    kinds = [method.kind for method in METHODS if method.name == form.method]
    if batch.scores.shape[1:] != (2,) or not kinds:  # two columns suit a method of either kind
        # A method that cannot take these scores is the request's own fault, whatever the calibrator has fixed.
        find_method(form.method, kind_of(batch.scores))
    signature = infer_signature(form, batch, existing, kinds)
    rule, prevalence = parse_rule(form.decision, signature.kind), stated_shares(form.prevalence, signature)
    sample = to_sample(form, batch, signature)
    return fit_sample(
        sample,
        signature,
        form.method,
        form.options,
        source=source,
        model=form.model,
        rule=rule,
        prevalence=prevalence,
        warnings=tuple(map(Notice._make, reading_warnings(batch, sample))),
    )


@one_blas_thread()
def fit_sample(
    sample: Sample,
    signature: Signature,
    method: str = "auto",
    options: Mapping[str, Any] | None = None,
    *,
    source: Calibrator | None = None,
    model: str | None = None,
    rule: Rule | None = None,
    prevalence: Floats | None = None,
    warnings: tuple[Notice, ...] = (),
) -> Fit:
    """Checks the sample, fits the method, measures it on held-out rows, and learns the rule's threshold.

    `prevalence` is each class's share in production, of shape (K,). `warnings` are those that the rows came with.
    """
    if source is not None:
        _check_source(source.signature, signature)
    # A binary map of the score alone nearly always keeps its order, and then its threshold needs no held-out rows.
    reorders = signature.traits.picks_class or find_method(method, signature.kind).uses_groups
    cross_fit = rule is not None and rule.needs_held_out and reorders
    start = None if source is None else source.params
    fit = partial(fit_calibrator, sample, method, options or {}, start, has_prevalence=prevalence is not None)
    result = fit(cross_fit=cross_fit)
    completed = complete_fit(
        result.params,
        sample if rule is None else group_copies(sample),  # or five copies of a row would count as five in a guarantee
        rule,
        prevalence=prevalence,
        held_out=lambda: (result if cross_fit else fit(cross_fit=True)).held_out,
    )
    findings = {
        "options": result.options,
        "model": model,
        "rows": len(sample),
        "fitted_through": None if sample.times is None else int(sample.times.max()),
        "validation": result.validation,
        "reliability": result.reliability,
        "warnings": [notice._asdict() for notice in (*warnings, *result.warnings, *completed.warnings)],
        "details": result.details | completed.details,
        "decision": completed.decision,
        "curve": result.curve if prevalence is None else plot_curve(sample, load_map(completed.params)),
        "score_reference": reference_of(sample if prevalence is None else _at_prevalence(sample, prevalence)),
    }
    return Fit(Calibrator.assemble(completed.params, signature, findings), sample, result.held_out)


def _check_source(source: Signature, signature: Signature) -> None:
    if (source.class_count, source.classes) != (signature.class_count, signature.classes):
        detail = "The version to start from was fitted on other classes than these."
        raise Conflict("signature_mismatch", detail, "options.from_name")


def _at_prevalence(sample: Sample, prevalence: Floats) -> Sample:
    """The rows weighted as production will send them. Those of an unknown class keep their weight."""
    weights, known = row_weights(sample), sample.labels >= 0
    totals = np.bincount(sample.labels[known], weights[known], len(prevalence))
    factors = np.divide(prevalence * totals.sum(), totals, out=np.ones(len(totals)), where=totals > 0)
    return replace(sample, weights=weights * np.append(factors, 1)[sample.labels], weight_type="sampling")
