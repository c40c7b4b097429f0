"""Mix-n-Match's two ways to join methods (Zhang, Kailkhura and Han 2020): average them, or chain them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, create_model

from calibrd.data.sample import Calibrated, Floats, Groups, Kind, Sample, ScoreType
from calibrd.data.weights import row_weights
from calibrd.methods import binary, multiclass
from calibrd.methods.method import Fitted, Map, Method, Notice, Options, Params, nest, unnest
from calibrd.methods.multiclass.rows import preserve_argmax
from calibrd.methods.multiclass.splits import validation_folds
from calibrd.metrics.forecasts import forecasts_of
from calibrd.numerics.links import clip_to_open_interval
from calibrd.numerics.mixture import shares_by_log_loss

Members = dict[str, Method]


def _fit_member(method: Method, sample: Sample) -> Fitted:
    return method.fit(sample, method.options())


def _joined(names: Sequence[str], fits: Sequence[Fitted], **details: Any) -> Fitted:
    params: Params = {"methods": list(names)}
    for index, fitted in enumerate(fits):
        params |= nest(str(index), fitted.params)
    warnings = tuple(dict.fromkeys(notice for fitted in fits for notice in fitted.warnings))
    return Fitted(params, warnings, details)


def _shares(methods: Sequence[Method], sample: Sample) -> Floats | None:
    """Fitted on held-out rows, or the member that overfits most would take all. None if the rows are too few."""
    likelihoods, counts = [], []
    for held in validation_folds(sample):
        left = row_weights(sample) - held
        seen, unseen = replace(sample, weights=left).take(left > 0), sample.take(held > 0)
        if (seen.labels == seen.labels[0]).all():
            return None
        if sample.weights is None:
            seen = replace(seen, weights=None)  # several fits are quicker without
        maps = (method.load(_fit_member(method, seen).params, sample.score_type) for method in methods)
        likelihoods.append(
            [np.exp(-forecasts_of(member(unseen.scores, {}), unseen.labels).log_losses) for member in maps]
        )
        counts.append(held[held > 0])
    return shares_by_log_loss(np.hstack(likelihoods), np.concatenate(counts))


def _fit_ensemble(members: Members, sample: Sample, options: Any) -> Fitted:
    methods = [members[name] for name in options.methods]
    shares, notices = _shares(methods, sample), []
    if shares is None:
        shares = np.full(len(methods), 1 / len(methods))
        notices.append(Notice("equal_shares", "There are too few rows to weigh the methods, so they count equally."))
    used = [method for method, share in zip(methods, shares, strict=True) if share > 0]
    fitted = _joined(
        [method.name for method in used], [_fit_member(method, sample) for method in used], shares=shares.tolist()
    )
    return Fitted(fitted.params | {"shares": shares[shares > 0]}, (*fitted.warnings, *notices), fitted.details)


def _load_ensemble(members: Members, params: Params, score_type: ScoreType) -> Map:
    maps = [members[name].load(unnest(str(index), params), score_type) for index, name in enumerate(params["methods"])]
    first_share, *shares = params["shares"].tolist()

    def apply(scores: Floats, groups: Groups) -> Calibrated:
        first = maps[0](scores, groups)
        mixed, unanimous = first.probabilities * first_share, np.ones(len(scores), bool)
        for share, member in zip(shares, maps[1:], strict=True):
            answer = member(scores, groups)
            mixed += answer.probabilities * share
            unanimous &= answer.predicted == first.predicted
        mixed = clip_to_open_interval(mixed)  # `identity` may answer 0 or 1, and a sum may round to 1
        if first.predicted is None:
            return Calibrated(mixed)
        return preserve_argmax(np.where(unanimous, first.predicted, mixed.argmax(axis=1)), mixed)

    return apply


def _fit_chain(members: Members, sample: Sample, options: Any) -> Fitted:
    *earlier, last = (members[name] for name in options.methods)
    fits = []
    for method in earlier:
        fits.append(_fit_member(method, sample))
        answer = method.load(fits[-1].params, sample.score_type)(sample.scores, {})
        sample = replace(sample, scores=answer.probabilities, score_type="probability")
    fits.append(_fit_member(last, sample))
    return _joined(options.methods, fits, steps=[dict(fitted.details) for fitted in fits])


def _load_chain(members: Members, params: Params, score_type: ScoreType) -> Map:
    first, *later = (
        members[name].load(unnest(str(index), params), "probability" if index else score_type)
        for index, name in enumerate(params["methods"])
    )

    def apply(scores: Floats, groups: Groups) -> Calibrated:
        answer = first(scores, groups)
        for step in later:
            answer = step(answer.probabilities, groups)
        probabilities = clip_to_open_interval(answer.probabilities)
        return (
            Calibrated(probabilities) if answer.predicted is None else preserve_argmax(answer.predicted, probabilities)
        )

    return apply


def _combinations(kind: Kind, methods: Sequence[Method]) -> tuple[Method, Method]:
    # The CCAC methods are left out: their confidence is not a part of their probabilities.
    members = {method.name: method for method in methods if not method.name.startswith("ccac")}
    name: Any = Literal[tuple(members)]
    listed = Field(min_length=2, max_length=5, description="The methods to join, each with its default options.")
    options = create_model(f"{kind.title()}Members", __base__=Options, methods=Annotated[list[name], listed])
    return (
        Method(
            "ensemble",
            kind,
            "Averages several methods, with shares fitted on held-out rows.",
            partial(_fit_ensemble, members),
            partial(_load_ensemble, members),
            options,
            tunes_itself=True,
        ),
        Method(
            "compose",
            kind,
            "Chains several methods, each fitted on the probabilities of the one before.",
            partial(_fit_chain, members),
            partial(_load_chain, members),
            options,
            tunes_itself=True,
        ),
    )


METHODS = (*_combinations("binary", binary.METHODS), *_combinations("multiclass", multiclass.METHODS))
