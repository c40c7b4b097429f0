"""The map that the CCAC methods serve.

A single row's cost is the number of calls, Python's as well as numpy's. So all that is linear is folded into the
networks' matrices, and a single row of few classes has a function of its own, which gives the same bits as a block's.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

from calibrd.data.sample import Calibrated, Floats, Groups, ScoreType
from calibrd.methods.method import Map, Params
from calibrd.methods.multiclass.auxiliary import LARGEST_LOG_ODDS, Networks, confidences_of_masses, odds_of
from calibrd.methods.multiclass.network import Layers
from calibrd.methods.multiclass.rows import LEAST_PROBABILITY, WIDEST_GAP, gaps_of, in_blocks, product_with, softmax

Step = Callable[[Floats], Floats]

_FEW_CLASSES = 20  # up to here, the networks' last matrices are quicker as one that is mostly zeros


class _Folded(NamedTuple):
    """All the networks, with their values side by side: exp(max(max(x·first, t₁)·M₁, t₂)·M₂) for clipped gaps x."""

    first: Floats  # (K, networks·width)
    later: list[tuple[Floats, Floats]]  # thresholds (networks, inputs) and matrices (networks, inputs, outputs)
    exp: Step
    sharpness: Floats | None  # CCAC-S's, of shape (networks, 1)


def _on_gaps(networks: Networks, spread: float) -> Layers:
    """Layers that read gaps as they are, and give each class's logit less the auxiliary class's.

    CCAC-S's give one output, which lacks only the sharpened gap. For that, each hidden layer gains a unit that hands
    on minus the row's mean gap, which a ReLU leaves alone.
    """
    layers = list(networks.layers)
    layers[0] = (layers[0] - layers[0].mean(axis=1, keepdims=True)) / spread
    if not networks.simplified:
        return [*layers[:-2], *(array[..., :-1] - array[..., -1:] for array in layers[-2:])]
    last = len(layers) - 2
    for place in range(0, len(layers), 2):
        more_inputs, more_outputs = (0, int(place > 0)), (0, int(place < last))
        layers[place] = np.pad(layers[place], ((0, 0), more_inputs, more_outputs))
        layers[place + 1] = np.pad(layers[place + 1], ((0, 0), (0, 0), more_outputs))
        if place > 0:
            layers[place][:, -1, -1] = 1
    layers[0][..., -1] = -1 / layers[0].shape[1]
    layers[-2][:, -1:] = -networks.sharpness / spread
    return [*layers[:-2], -layers[-2], -layers[-1]]


def _largest_output(layers: Layers, lowest_input: float) -> float:
    """A bound for any inputs from `lowest_input` to 0, by interval arithmetic."""
    high = np.zeros((1, layers[0].shape[1]))
    low = high + lowest_input
    for matrices, bias in zip(layers[::2], layers[1::2], strict=True):
        middle, reach = (high + low) / 2 @ matrices + bias, (high - low) / 2 @ np.abs(matrices)
        low, high = np.maximum(middle - reach, 0), np.maximum(middle + reach, 0)
    return float(high.max())


def _fold(params: Params) -> _Folded:
    """As relu(s + b) = max(s, −b) + b, each bias moves a layer on. The last is the weight of a constant unit."""
    networks = Networks.read(params, np.float64)
    layers = _on_gaps(networks, params["spread"])
    matrices, thresholds, bias = layers[::2], [], layers[1]
    for matrix, next_bias in zip(layers[2::2], layers[3::2], strict=True):
        thresholds.append(-bias[:, 0])
        bias = bias @ matrix + next_bias
    matrices[-2:] = np.pad(matrices[-2], ((0, 0), (0, 0), (0, 1))), np.concatenate([matrices[-1], bias], axis=1)
    thresholds[-1] = np.pad(thresholds[-1], ((0, 0), (0, 1)), constant_values=1)
    return _Folded(
        np.hstack(list(matrices[0])),
        list(zip(thresholds, matrices[1:], strict=True)),
        np.exp if _largest_output(layers, -params["widest_gap"]) < LARGEST_LOG_ODDS else odds_of,
        networks.sharpness[:, 0] / params["spread"] if networks.simplified else None,
    )


def _linked(params: Params) -> Callable[[Any, Any, Callable[[Any], Any]], Any]:
    """The function from the arguments of `confidences_of_masses` to the confidence."""
    first_slope, second_slope, intercept = params["link"].tolist()

    def confidence(at_predicted: Any, known: Any, sqrt: Callable[[Any], Any]) -> Any:
        first, second = confidences_of_masses(at_predicted, known, sqrt)
        return (1 - 2 * LEAST_PROBABILITY) * scipy.special.expit(
            first_slope * first + second_slope * second + intercept
        ) + LEAST_PROBABILITY

    return confidence


def _side_by_side(matrices: Floats, classes: int) -> Step:
    """From (n, networks, inputs) to (n, networks·outputs), by each network's own matrix."""
    networks, inputs, outputs = matrices.shape
    if classes > _FEW_CLASSES:
        return lambda values: np.vecmat(values, matrices).reshape(-1, networks * outputs)
    times = product_with(scipy.linalg.block_diag(*matrices))
    return lambda values: times(values.reshape(-1, networks * inputs))


def _for_blocks(folded: _Folded, params: Params, score_type: ScoreType) -> Map:
    *middle, (last_threshold, last) = folded.later
    networks, classes, width = len(last), len(folded.first), folded.later[0][0].shape[1]
    times_first, times_last = product_with(folded.first), _side_by_side(last, classes)
    totals, confidence_of = _side_by_side(np.ones((networks, classes, 1)), classes), _linked(params)

    def answer(scores: Floats) -> Calibrated:
        gaps, rows, predicted = gaps_of(scores, score_type, params["floor"]), np.arange(len(scores)), scores.argmax(1)
        inputs = np.maximum(gaps, -params["widest_gap"])
        sums = times_first(inputs).reshape(-1, networks, width)
        for threshold, matrices in middle:
            sums = np.vecmat(np.maximum(sums, threshold, out=sums), matrices)
        odds = folded.exp(times_last(np.maximum(sums, last_threshold, out=sums)))
        if folded.sharpness is None:
            odds = odds.reshape(-1, networks, classes)
            at_predicted, known = odds[rows, :, predicted], totals(odds)
        else:  # the networks give the odds of a gap of 0, which is the prediction's
            at_predicted, known = odds, odds * totals(np.exp(inputs[:, None] * folded.sharpness))
        confidence = confidence_of(at_predicted.T, known.T, np.sqrt)
        # The other classes share what is left as temperature scaling would.
        gaps *= params["sharpness"]
        gaps[rows, predicted] = -np.inf
        probabilities = softmax(gaps, 1 - confidence[:, None])
        probabilities[rows, predicted] = confidence
        return Calibrated(probabilities, predicted, confidence)

    return in_blocks(answer)


def _with_single_rows(blocks: Map, folded: _Folded, params: Params, score_type: ScoreType) -> Map:
    """`_for_blocks`'s arithmetic on flat arrays and Python floats."""
    first, ((first_threshold, middle), (last_threshold, last)), odds_from, sharpness = folded
    networks, classes, shape = len(last), len(first), first_threshold.shape
    last, last_threshold = scipy.linalg.block_diag(*last), last_threshold.ravel()
    ones, totals = np.ones(classes), scipy.linalg.block_diag(*np.ones((networks, classes, 1)))
    sharpening = None if sharpness is None else np.kron(sharpness.T, np.eye(classes))
    floor, lowest_gap, lowest_input, tempering, least = map(
        np.array, (params["floor"], -WIDEST_GAP, -params["widest_gap"], params["sharpness"], LEAST_PROBABILITY)
    )
    confidence_of, of_logits = _linked(params), score_type != "probability"
    maximum, exp, vecmat = np.maximum, np.exp, np.vecmat

    def apply(scores: Floats, groups: Groups) -> Calibrated:
        if len(scores) != 1:
            return blocks(scores, groups)
        predicted = scores.argmax(1)
        place = predicted.item()
        logits = maximum(scores[0], floor)  # in float64, as `floor` is
        if of_logits:
            gaps = maximum(logits - logits[place, ...], lowest_gap)
        else:
            logits = np.log(logits)
            gaps = logits - logits[logits.argmax(), ...]
        inputs = maximum(gaps, lowest_input)
        sums = vecmat(maximum(inputs.dot(first).reshape(shape), first_threshold), middle)
        odds = odds_from(maximum(sums.ravel(), last_threshold).dot(last))
        if sharpening is None:
            at_predicted, known = odds.tolist()[place::classes], odds.dot(totals)
        else:
            at_predicted, known = odds.tolist(), odds * exp(inputs.dot(sharpening)).dot(totals)
        confidence = float(confidence_of(at_predicted, known.tolist(), math.sqrt))
        gaps *= tempering
        gaps[place] = -math.inf
        probabilities = exp(gaps - gaps[gaps.argmax(), ...]) + least
        probabilities /= float(probabilities.dot(ones)) / (1 - confidence)
        probabilities[place] = confidence
        return Calibrated(probabilities[None], predicted, np.array([confidence]))

    return apply


def load(params: Params, score_type: ScoreType) -> Map:
    folded = _fold(params)
    blocks = _for_blocks(folded, params, score_type)
    return blocks if len(folded.first) > _FEW_CLASSES else _with_single_rows(blocks, folded, params, score_type)
