"""From a sample and a method's name to a checked, validated map, whatever the kind of method."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from calibrd.data.kind import TRAITS
from calibrd.data.sample import UNKNOWN_CLASS, Sample
from calibrd.data.weights import with_count_scale
from calibrd.errors import BadData
from calibrd.fitting.checks import (
    check_flawless,
    check_gain,
    check_labels,
    check_ranking,
    check_scores,
)
from calibrd.fitting.curve import plot_curve
from calibrd.fitting.dependence import allow_for_copies, discount_clusters
from calibrd.fitting.kinds import RULES
from calibrd.fitting.validation import HeldOut, hold_out, summaries
from calibrd.maps import FORMAT, load_map
from calibrd.methods.method import Fitted, Method, Notice, Options, Params
from calibrd.methods.table import find_method
from calibrd.numerics.threads import one_blas_thread


@dataclass(frozen=True, slots=True)
class FitResult:
    """A map's params, and all that a fit's answer says of it."""

    params: Params
    options: dict[str, Any]
    validation: dict[str, dict[str, float | None] | None] | None
    reliability: dict[str, list[dict[str, Any]] | None] | None
    warnings: tuple[Notice, ...]
    details: dict[str, Any]
    curve: list[dict[str, float]]
    held_out: HeldOut | None  # the rows behind `validation`


@one_blas_thread()
def fit_calibrator(
    sample: Sample,
    method_name: str,
    options: Mapping[str, Any],
    source: Params | None = None,
    *,
    cross_fit: bool = False,
    has_prevalence: bool = False,
) -> FitResult:
    """Checks the sample, fits the method, and measures it on held-out rows.

    Parameters
    ----------
    source : the params of the earlier version that a method transfers from
    cross_fit : whether `held_out` must have every row, however large the sample
    has_prevalence : whether the caller will move the map to the classes' true shares, from those of these labels

    Raises
    ------
    BadData : if no map should be fitted to these rows, or the method or its options do not suit them
    """
    method = find_method(method_name, sample.kind)
    parsed = parse_options(method, options)
    shown_options = parsed.model_dump(mode="json", exclude_unset=True)
    if has_prevalence and "trust_class_shares" in method.options.model_fields:
        parsed = parsed.model_copy(update={"trust_class_shares": True})
    sample, repeated = allow_for_copies(with_count_scale(sample))
    warnings = [*check_labels(sample), *check_scores(sample), *repeated]
    warnings += [*check_ranking(discount_clusters(sample)), *check_flawless(sample)]
    for code, detail in warnings:
        if code == "worse_than_chance":
            raise BadData(code, detail, "labels")
    if not has_prevalence and not options.get("trust_class_shares"):
        warnings += RULES[sample.kind].check_shares(sample)

    def fit(rows: Sample) -> Fitted:
        # A published formula counts copies as it counts any rows, though validation still keeps them together.
        if repeated and not method.tunes_itself:
            rows = replace(rows, clusters=None)
        return fit_params(rows, method, parsed, source)

    fitted = fit(sample)
    curve = plot_curve(sample, load_map(fitted.params))
    warnings += fitted.warnings
    if not method.uses_groups:
        warnings += RULES[sample.kind].check_order(curve)
    held_out = hold_out(sample, lambda seen: load_map(fit(seen).params), fitted.fit_folds, cross_fit=cross_fit)
    validation = reliability = None
    if held_out is not None:
        judged = summaries(held_out)
        validation = {when: None if each is None else each.figures() for when, each in judged.items()}
        reliability = {when: None if each is None else each.bins() for when, each in judged.items()}
        warnings += check_gain(**judged)
    details = dict(fitted.details)
    return FitResult(fitted.params, shown_options, validation, reliability, tuple(warnings), details, curve, held_out)


def parse_options(method: Method, options: Mapping[str, Any]) -> Options:
    """The method's options with their defaults, or a refusal that names the first bad one."""
    try:
        return method.options.model_validate(dict(options))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field = ".".join(["options", *(str(part)[:64] for part in error["loc"][:1])])
        if error["type"] == "extra_forbidden":
            known = ", ".join(method.options.model_fields) or "none"
            detail = f"{field} is not an option of {method.name}. Its options: {known}."
            raise BadData("unknown_field", detail, field) from None
        raise BadData("bad_option", f"{field} of {method.name}: {error['msg']}.", field) from None


@one_blas_thread()
def fit_params(sample: Sample, method: Method, options: Options, source: Params | None = None) -> Fitted:
    """The bare fit, without checks or validation. Its params are all that `load_map` needs."""
    warnings = []
    if TRAITS[sample.kind].picks_class and not method.learns_unknown_class:
        known = sample.labels != UNKNOWN_CLASS
        if unknown := len(sample) - np.count_nonzero(known):
            detail = f"{method.name} left out {unknown} rows labelled -1. auto and the CCAC methods learn from them."
            warnings.append(Notice("unknown_class_dropped", detail))
            sample = sample.take(known)
    sample = discount_clusters(with_count_scale(sample))
    if method.transfer is not None and source is not None:
        fitted = method.transfer(sample, options, source)
    else:
        fitted = method.fit(sample, options)
    header = {"format": FORMAT, "method": method.name, "kind": method.kind, "score_type": sample.score_type}
    return Fitted(fitted.params | header, (*warnings, *fitted.warnings), fitted.details, fitted.fit_folds)
