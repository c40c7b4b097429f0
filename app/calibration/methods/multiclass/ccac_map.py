"""The map that the CCAC methods serve.

A single row's cost is the number of numpy calls. So all that is linear is folded into the networks' matrices, and a
single row's last steps are taken on Python floats, by the same arithmetic as a block's.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit

from app.calibration.methods.method import Map, Params
from app.calibration.methods.multiclass.auxiliary import Networks, confidences_of_masses, odds_of
from app.calibration.methods.multiclass.network import Layers
from app.calibration.methods.multiclass.rows import LEAST_PROBABILITY, gaps_of, in_blocks, product_with, softmax
from app.calibration.sample import Calibrated, Floats, Ints, ScoreType

Step = Callable[[Floats], Floats]  # on rows that hold all the networks' values side by side

_LARGEST_PADDED_MATRIX = 6_000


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


def _side_by_side(matrices: Floats) -> Step:
    """Each network's columns times its own matrix. One matrix that is mostly zeros is the quicker, if it is small."""
    networks, inputs, outputs = matrices.shape
    if networks * matrices.size > _LARGEST_PADDED_MATRIX:
        return lambda rows: np.vecmat(rows.reshape(-1, networks, inputs), matrices).reshape(-1, networks * outputs)
    padded = np.ascontiguousarray(block_diag(*matrices))
    times = product_with(padded)
    return lambda rows: times(rows, padded)


def _odds(layers: Layers) -> Step:
    """The exponentials of all the networks' outputs. As relu(s + b) = max(s, −b) + b, each bias moves a layer on."""
    first = np.ascontiguousarray(np.hstack(list(layers[0])))
    times, bias, later = product_with(first), layers[1], []
    for matrices, next_bias in zip(layers[2::2], layers[3::2], strict=True):
        later.append((-bias.reshape(1, -1), _side_by_side(matrices)))
        bias = bias @ matrices + next_bias
    bias = bias.reshape(1, -1)

    def odds(inputs: Floats) -> Floats:
        sums = times(inputs, first)
        for threshold, multiply in later:
            sums = multiply(np.maximum(sums, threshold))
        return odds_of(sums + bias)

    return odds


def _evidence(params: Params) -> Callable[[Floats, Ints], tuple[Floats, Floats]]:
    """From gaps and predictions to what `confidences_of_masses` takes, each of shape (n, networks)."""
    networks = Networks.read(params, np.float64)
    count, classes, _ = networks.layers[0].shape
    odds, totals = _odds(_on_gaps(networks, params["spread"])), _side_by_side(np.ones((count, classes, 1)))
    lowest, repeated = np.array(-params["widest_gap"]), np.tile(np.arange(classes), count)
    sharpness = np.repeat(networks.sharpness / params["spread"], classes)[None]

    def of_ccac(gaps: Floats, predicted: Ints) -> tuple[Floats, Floats]:
        masses = odds(np.maximum(gaps, lowest))
        if len(masses) == 1:
            return masses[:, predicted.item() :: classes], totals(masses)
        return masses.reshape(-1, count, classes)[np.arange(len(masses)), :, predicted], totals(masses)

    def of_ccac_s(gaps: Floats, predicted: Ints) -> tuple[Floats, Floats]:
        inputs = np.maximum(gaps, lowest)
        at_predicted = odds(inputs)  # whose gap is 0
        return at_predicted, at_predicted * totals(np.exp(inputs.take(repeated, 1) * sharpness))

    return of_ccac_s if networks.simplified else of_ccac


def load(params: Params, score_type: ScoreType) -> Map:
    evidence, floor, sharpness = _evidence(params), np.array(params["floor"]), np.array(params["sharpness"])
    first_slope, second_slope, intercept = params["link"].tolist()

    def confidence_of(at_predicted: Any, known: Any, sqrt: Callable[[Any], Any]) -> Any:
        first, second = confidences_of_masses(at_predicted, known, sqrt)
        confidence = expit(first_slope * first + second_slope * second + intercept)
        return confidence * (1 - 2 * LEAST_PROBABILITY) + LEAST_PROBABILITY

    def spread_out(gaps: Floats, at: tuple[Any, Any], confidence: Floats) -> Floats:
        """The other classes share what is left as temperature scaling would."""
        gaps *= sharpness
        gaps[at] = -math.inf
        probabilities = softmax(gaps, 1.0 - confidence)
        probabilities[at] = confidence
        return probabilities

    def answer(scores: Floats) -> Calibrated:
        gaps, predicted = gaps_of(scores, score_type, floor), scores.argmax(1)
        at_predicted, known = evidence(gaps, predicted)
        if len(scores) == 1:
            confidence = confidence_of(at_predicted.tolist()[0], known.tolist()[0], math.sqrt)
            return Calibrated(spread_out(gaps, (0, predicted.item()), confidence), predicted, np.array([confidence]))
        confidence = confidence_of(at_predicted.T, known.T, np.sqrt)
        at = np.arange(len(scores))[:, None], predicted[:, None]
        return Calibrated(spread_out(gaps, at, confidence[:, None]), predicted, confidence)

    return in_blocks(answer)
