"""Confidence calibration with an auxiliary class (Shao, Yang and Ren 2020): CCAC, CCAC-S and CCAC-T.

They learn when the model's prediction is wrong, from labelled rows of the data that it meets, and never change it.
Two things are added to the paper. Five networks are averaged, each stopped early on its own fifth of the rows. And
the paper's two confidence formulas are joined by a logistic regression on those held-out rows, where it picks one.
"""

from functools import partial

import numpy as np
from pydantic import Field

from calibrd.data.sample import UNKNOWN_CLASS, Floats, Sample
from calibrd.data.weights import row_weights
from calibrd.errors import BadData
from calibrd.limits import NAME_PATTERN
from calibrd.methods.method import Fitted, Method, Options, Params
from calibrd.methods.multiclass.ccac_map import load
from calibrd.methods.multiclass.ccac_model import CcacLoss, Networks, confidence_logits
from calibrd.methods.multiclass.network import new_layers, train
from calibrd.methods.multiclass.rows import (
    KEEPS_CLASS,
    gaps_of,
    require_room_for_matrix,
    row_blocks,
    row_sums,
    score_floor,
    typical_gap,
)
from calibrd.methods.multiclass.splits import subsample
from calibrd.methods.multiclass.temperature import TemperatureSearch
from calibrd.numerics.folds import fold_weights
from calibrd.numerics.newton import fit_logistic

# These are ours, not the paper's, and are set by judgement.
_NETWORKS = 5
_STEP_SIZE, _TRANSFER_STEP_SIZE = 3e-3, 1e-2
_HIDDEN_UNITS, _MANY_CLASSES, _HIDDEN_UNITS_FOR_MANY = (50, 20), 50, (100,)
_STARTING_INVERSE_TEMPERATURES = 1, 4
_FEWEST_OF_EACH_OUTCOME = 30
_BATCH_ROWS = 128
_STEPS_PER_EPOCH = 8, 100
_MOST_STEPS, _MOST_TRANSFER_STEPS = 8_000, 1_200
_MOST_WEIGHT_UPDATES = 2e9  # steps times weights, which bounds the time when classes are many
_MOST_ROWS, _MOST_VALUES = 50_000, 25_000_000
_WIDEST_INPUT = 10  # in typical gaps, so that masked classes and exact zeros do not drown the rest
_EVEN_LINK = np.array([0.5, -0.5, 0])  # the mean of the two confidences' logits
_LINK_RIDGE = np.diag([5.0, 5.0, 1.0])


class CcacOptions(Options):
    lambda_1: float = Field(4.0, ge=0, le=100, description="Extra weight of the auxiliary class on correct rows.")
    lambda_2: float = Field(5.0, gt=0, le=100, description="Weight of wrong rows. 1 + lambda_1 balances the two.")
    seed: int = Field(0, ge=0, lt=2**32, description="Of the networks' starting weights and batches.")


class TransferOptions(CcacOptions):
    from_version: int = Field(ge=1, lt=2**31, description="The ccac_s or ccac_t version to start from.")
    from_name: str | None = Field(None, pattern=NAME_PATTERN, description="Its calibrator, if not this one.")


def _inputs(params: Params, gaps: Floats) -> Floats:
    """Rows are centred, because a network would tell logits from log-probabilities by their shift."""
    inputs: Floats = np.maximum(gaps, -params["widest_gap"])
    inputs -= row_sums(inputs) / gaps.shape[1]
    inputs /= params["spread"]
    return inputs


def _objective(sample: Sample, params: Params, options: CcacOptions) -> CcacLoss:
    predicted, counts = sample.scores.argmax(axis=1), row_weights(sample)
    correct = predicted == sample.labels
    right, wrong = counts @ correct, counts @ ~correct
    if min(right, wrong) < _FEWEST_OF_EACH_OUTCOME:
        detail = (
            f"The CCAC methods need at least {_FEWEST_OF_EACH_OUTCOME} rows that the model gets right and as many that "
            f"it gets wrong, but got {right:.0f} and {wrong:.0f}. Send more rows, or use auto."
        )
        raise BadData("too_few_rows", detail, "labels")
    inputs = np.empty(sample.scores.shape, np.float32)
    for rows in row_blocks(inputs):
        inputs[rows] = _inputs(params, gaps_of(sample.scores[rows], sample.score_type, params["floor"]))
    return CcacLoss(inputs, predicted, correct, options.lambda_1, options.lambda_2)


def _trained(sample: Sample, params: Params, networks: Networks, options: CcacOptions, *, transfer: bool) -> Fitted:
    objective, counts = _objective(sample, params, options), row_weights(sample)
    random = np.random.default_rng([options.seed, 1])
    folds = list(fold_weights(sample, _NETWORKS))
    folds = [folds[network % len(folds)] for network in range(_NETWORKS)]
    held = [(np.flatnonzero(fold), fold[fold > 0]) for fold in folds]
    running = [np.cumsum(counts - fold) for fold in folds]
    first_trained = len(networks.layers) - 2 if transfer else 0

    def batch_gradients() -> list[Floats]:
        rows = np.array([total.searchsorted(total[-1] * random.random(_BATCH_ROWS)) for total in running])
        return objective.gradients(networks, rows)[first_trained:]

    def held_out_losses() -> Floats:
        return np.array([objective.losses(networks.only(at), rows)[0] @ part for at, (rows, part) in enumerate(held)])

    steps = int(np.clip(len(sample) // _BATCH_ROWS, *_STEPS_PER_EPOCH))
    affordable_steps = int(_MOST_WEIGHT_UPDATES / sum(array.size for array in networks.layers))
    train(
        [*networks.layers, networks.log_inverse_temperature][first_trained:],
        batch_gradients,
        held_out_losses,
        step_size=_TRANSFER_STEP_SIZE if transfer else _STEP_SIZE,
        steps_per_epoch=steps,
        epochs=min(affordable_steps, _MOST_TRANSFER_STEPS if transfer else _MOST_STEPS) // steps,
    )

    held_logits = np.vstack([objective.logits(networks.only(at), rows)[0] for at, (rows, _) in enumerate(held)])
    rows, weights = (np.concatenate(arrays) for arrays in zip(*held, strict=True))
    features = np.ones((3, len(rows)))
    features[:2] = confidence_logits(held_logits[:, None].astype(np.float64), objective.predicted[rows]).T
    change = fit_logistic(
        features, weights, weights * objective.correct[rows], offset=params["link"] @ features, penalty=_LINK_RIDGE
    ).coefficients
    known = sample.labels != UNKNOWN_CLASS
    inverse_temperature = TemperatureSearch(subsample(sample.take(known), 1_000_000)).minimise_log_loss()
    return Fitted(params | networks.params() | {"link": params["link"] + change, "sharpness": inverse_temperature})


def _bounded(sample: Sample) -> Sample:
    require_room_for_matrix(sample)
    return subsample(sample, min(_MOST_ROWS * sample.scores.shape[1], _MOST_VALUES))


def _fit(sample: Sample, options: CcacOptions, *, simplified: bool) -> Fitted:
    sample, classes = _bounded(sample), sample.scores.shape[1]
    floor = score_floor(sample)
    gaps = gaps_of(sample.scores[:: 1 + len(sample) // 2_000], sample.score_type, floor)
    params = {"floor": floor, "widest_gap": _WIDEST_INPUT * typical_gap(gaps), "spread": 1.0, "link": _EVEN_LINK}
    spread = params["spread"] = float(_inputs(params, gaps).std()) or 1.0
    hidden = _HIDDEN_UNITS if classes <= _MANY_CLASSES else _HIDDEN_UNITS_FOR_MANY
    sizes = classes, *hidden, 1 if simplified else classes + 1
    layers = new_layers(_NETWORKS, sizes, np.random.default_rng(options.seed))
    log_inverse_temperature = np.full(
        (_NETWORKS, 1, 1), np.log(np.clip(spread, *_STARTING_INVERSE_TEMPERATURES)), np.float32
    )
    return _trained(sample, params, Networks(layers, log_inverse_temperature), options, transfer=False)


def _transfer(sample: Sample, options: TransferOptions, source: Params) -> Fitted:
    """Retrains only the temperature and the last layer. The inputs' scaling stays as it was."""
    if source["method"] not in ("ccac_s", "ccac_t"):
        detail = (
            f"ccac_t starts from a ccac_s or ccac_t version, but version {options.from_version} is {source['method']}."
        )
        raise BadData("bad_source", detail, "options.from_version")
    theirs, ours = (source["layer_0"].shape[1], source["score_type"]), (sample.scores.shape[1], sample.score_type)
    if theirs != ours:
        described = "{} classes of {} scores".format
        detail = f"Version {options.from_version} is for {described(*theirs)}, but got {described(*ours)}."
        raise BadData("bad_source", detail, "options.from_version")
    params = {key: source[key] for key in ("floor", "widest_gap", "spread", "link")}
    return _trained(_bounded(sample), params, Networks.read(source, np.float32), options, transfer=True)


def _refuse_without_source(sample: Sample, options: TransferOptions) -> Fitted:
    raise BadData("bad_source", "ccac_t needs a ccac_s version to start from.", "options.from_version")


_method = partial(
    Method, kind="multiclass", load=load, guarantees=(KEEPS_CLASS,), learns_unknown_class=True, tunes_itself=True
)
CCAC = _method(
    "ccac",
    summary="A small network that learns when the prediction is wrong, on shifted data and unknown classes too.",
    fit=partial(_fit, simplified=False),
    options=CcacOptions,
)
CCAC_S = _method(
    "ccac_s",
    summary="CCAC with fewer parameters: a temperature, and a network for the chance of error alone.",
    fit=partial(_fit, simplified=True),
    options=CcacOptions,
)
CCAC_T = _method(
    "ccac_t",
    summary="Moves a ccac_s version to new data, from a few hundred labelled rows.",
    fit=_refuse_without_source,
    options=TransferOptions,
    transfer=_transfer,
)
