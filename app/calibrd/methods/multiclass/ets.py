"""Ensemble temperature scaling (Zhang, Kailkhura and Han 2020): q = a₁·softmax(z/T) + a₂·softmax(z) + a₃/K."""

import numpy as np
from pydantic import Field

from calibrd.data.sample import Floats, Sample, ScoreType
from calibrd.methods.method import Fitted, Map, Method, Params
from calibrd.methods.multiclass.rows import (
    KEEPS_CLASS,
    LEAST_PROBABILITY,
    class_keeping_map,
    gaps_of,
    softmax_of_gaps,
)
from calibrd.methods.multiclass.temperature import TemperatureLoss, TemperatureOptions, TemperatureSearch
from calibrd.numerics.mixture import shares_by_log_loss, shares_by_squared_error


class EtsOptions(TemperatureOptions):
    joint: bool = Field(
        False, description="Search for the temperature and the shares together, not one after the other."
    )


def _best_shares(search: TemperatureSearch, inverse_temperature: float, loss: TemperatureLoss) -> tuple[Floats, float]:
    """The shares a at one temperature, and the mean loss that they give."""
    uniform = 1 / len(search.gaps)
    likelihoods = np.full((3, len(search.shares)), uniform)
    products = np.full((3, 3), uniform)  # the mean over rows of each pair of members' dot product
    products[:2, :2] = 0
    for (rows, _, tempered), (_, _, plain) in zip(search.masses(inverse_temperature), search.masses(1.0), strict=True):
        totals = np.array([tempered.sum(axis=0), plain.sum(axis=0)], dtype=np.float64)
        likelihoods[:2, rows] = np.exp(np.outer([inverse_temperature, 1], search.label_gaps[rows])) / totals
        if loss == "brier":
            members = np.array([tempered, plain]) / totals[:, None]
            products[:2, :2] += np.tensordot(members * search.shares[rows], members, ([1, 2], [1, 2]))
    if loss == "log_loss":
        likelihoods += LEAST_PROBABILITY
        shares = shares_by_log_loss(likelihoods, search.shares)
        return shares, float(-search.shares @ np.log(shares @ likelihoods))
    at_label = likelihoods @ search.shares
    error_products = products - at_label - at_label[:, None] + 1
    shares = shares_by_squared_error(error_products)
    return shares, float(shares @ error_products @ shares)


def fit(sample: Sample, options: EtsOptions) -> Fitted:
    """The params are temperature scaling's, and the `shares` a (3,)."""
    search = TemperatureSearch(sample)
    candidates = [search.best(options.loss)]
    if options.joint:
        candidates.append(
            search.least(lambda inverse_temperature: _best_shares(search, inverse_temperature, options.loss)[1])
        )
    fits = [
        (inverse_temperature, *_best_shares(search, inverse_temperature, options.loss))
        for inverse_temperature in candidates
    ]
    inverse_temperature, shares, _ = min(fits, key=lambda fit: fit[2])
    tempered = search.fitted(inverse_temperature)
    details = {**tempered.details, "shares": shares.tolist()}
    return Fitted(tempered.params | {"shares": shares}, tempered.warnings, details)


def load(params: Params, score_type: ScoreType) -> Map:
    floor, inverse_temperature = params["floor"], params["sharpness"]
    tempered_share, plain_share, uniform_share = params["shares"].tolist()

    def mix(scores: Floats) -> Floats:
        gaps = gaps_of(scores, score_type, floor)
        probabilities = softmax_of_gaps(gaps * inverse_temperature, tempered_share)
        if plain_share:
            probabilities += softmax_of_gaps(gaps, plain_share)
        probabilities += uniform_share / scores.shape[1]
        return probabilities

    return class_keeping_map(mix)


ETS = Method(
    "ets",
    "multiclass",
    "Averages temperature scaling, the scores as they are, and the uniform distribution.",
    fit,
    load,
    EtsOptions,
    (KEEPS_CLASS,),
)
