"""Mix-n-Match's two ways to join methods (Zhang, Kailkhura and Han 2020): average them, or chain them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, create_model

from app.calibration.methods import binary, multiclass
from app.calibration.methods.method import Fitted, Map, Method, Notice, Options, Params, nest, unnest
from app.calibration.methods.multiclass.rows import counts_of, keeping, most_probable
from app.calibration.mixture import shares_by_log_loss
from app.calibration.sample import Calibrated, Floats, Groups, Kind, Sample, ScoreType

Members = dict[str, Method]

_FOLDS = 3


def _fit_member(method: Method, sample: Sample) -> Fitted:
    return method.fit(sample, method.options())


def _joined(names: Sequence[str], fits: Sequence[Fitted], **details: Any) -> Fitted:
    params: Params = {"methods": list(names)}
    for place, fitted in enumerate(fits):
        params |= nest(str(place), fitted.params)
    warnings = tuple(dict.fromkeys(notice for fitted in fits for notice in fitted.warnings))
    return Fitted(params, warnings, details)


def _held_out_likelihoods(methods: Sequence[Method], sample: Sample) -> Floats:
    """The probability of each row's label under each method fitted without that row, of shape (methods, rows)."""
    order = np.random.default_rng(0).permutation(len(sample))
    folds = np.empty(len(sample), int)
    folds[order[np.argsort(sample.labels[order], kind="stable")]] = np.arange(len(sample)) % _FOLDS
    likelihoods = np.empty((len(methods), len(sample)))
    for fold in range(_FOLDS):
        held = folds == fold
        seen, unseen = sample.take(~held), sample.take(held)
        for row, method in zip(likelihoods, methods, strict=True):
            answer = method.load(_fit_member(method, seen).params, sample.score_type)(unseen.scores, {}).probabilities
            if sample.kind == "binary":
                row[held] = np.where(unseen.labels == 1, answer, 1 - answer)
            else:
                row[held] = answer[np.arange(len(unseen)), unseen.labels]
    return np.maximum(likelihoods, 1e-15)


def _fit_ensemble(members: Members, sample: Sample, options: Any) -> Fitted:
    """Shares are fitted on held-out rows, or the member that overfits most would take them all."""
    methods = [members[name] for name in options.methods]
    notices = []
    if np.count_nonzero(np.bincount(sample.labels) >= _FOLDS) >= 2:
        shares = shares_by_log_loss(_held_out_likelihoods(methods, sample), counts_of(sample))
    else:
        shares = np.full(len(methods), 1 / len(methods))
        notices.append(Notice("equal_shares", "There are too few rows to weigh the methods, so they count equally."))
    used = [method for method, share in zip(methods, shares, strict=True) if share > 0]
    fitted = _joined(
        [method.name for method in used], [_fit_member(method, sample) for method in used], shares=shares.tolist()
    )
    return Fitted(fitted.params | {"shares": shares[shares > 0]}, (*fitted.warnings, *notices), fitted.details)


def _inside(probabilities: Floats) -> Floats:
    """`identity` may answer 0 or 1, and a sum may round to 1; a joined map may not."""
    np.maximum(probabilities, 5e-324, out=probabilities)
    return np.minimum(probabilities, 1 - 2**-53, out=probabilities)


def _load_ensemble(members: Members, params: Params, score_type: ScoreType) -> Map:
    maps = [members[name].load(unnest(str(place), params), score_type) for place, name in enumerate(params["methods"])]
    first_share, *shares = params["shares"].tolist()

    def apply(scores: Floats, groups: Groups) -> Calibrated:
        first = maps[0](scores, groups)
        mixed, unanimous = first.probabilities * first_share, np.ones(len(scores), bool)
        for share, member in zip(shares, maps[1:], strict=True):
            answer = member(scores, groups)
            mixed += answer.probabilities * share
            unanimous &= answer.predicted == first.predicted
        _inside(mixed)
        if first.predicted is None:
            return Calibrated(mixed)
        return keeping(np.where(unanimous, first.predicted, most_probable(mixed).predicted), mixed)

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
        members[name].load(unnest(str(place), params), "probability" if place else score_type)
        for place, name in enumerate(params["methods"])
    )

    def apply(scores: Floats, groups: Groups) -> Calibrated:
        answer = first(scores, groups)
        for step in later:
            answer = step(answer.probabilities, groups)
        return Calibrated(_inside(np.array(answer.probabilities)), answer.predicted, answer.confidence)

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
        ),
        Method(
            "compose",
            kind,
            "Chains several methods, each fitted on the probabilities of the one before.",
            partial(_fit_chain, members),
            partial(_load_chain, members),
            options,
        ),
    )


METHODS = (*_combinations("binary", binary.METHODS), *_combinations("multiclass", multiclass.METHODS))
