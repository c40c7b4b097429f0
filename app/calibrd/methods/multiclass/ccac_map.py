"""The map that the CCAC methods serve. All that is linear is folded into the networks' matrices when it is loaded."""

from typing import NamedTuple

import numpy as np
import scipy

from calibrd.data.sample import Calibrated, Floats, ScoreType
from calibrd.methods.method import Map, Params
from calibrd.methods.multiclass.ccac_model import LARGEST_LOG_ODDS, Networks, confidences_of_masses, odds_of
from calibrd.methods.multiclass.network import Layers
from calibrd.methods.multiclass.rows import (
    LEAST_PROBABILITY,
    Transform,
    gaps_of,
    in_blocks,
    product_with,
    row_sums,
    softmax,
)

_FEW_CLASSES = 20  # up to here, the networks' last matrices are quicker as one that is mostly zeros


class _Folded(NamedTuple):
    """All the networks, with their values side by side: exp(max(max(x·first, t₁)·M₁, t₂)·M₂) for clipped gaps x."""

    first: Floats  # (K, networks·width)
    later: list[tuple[Floats, Floats]]  # thresholds (networks, inputs) and matrices (networks, inputs, outputs)
    exp: Transform
    inverse_temperature: Floats | None  # CCAC-S's, of shape (networks, 1)


def _on_gaps(networks: Networks, spread: float) -> Layers:
    """Layers that read gaps as they are, and give each class's logit less the auxiliary class's.

    CCAC-S's give one output, which lacks only the scaled gap. For that, each hidden layer gains a unit that hands
    on minus the row's mean gap, which a ReLU leaves alone.
    """
    layers = list(networks.layers)
    layers[0] = (layers[0] - layers[0].mean(axis=1, keepdims=True)) / spread
    if not networks.simplified:
        return [*layers[:-2], *(array[..., :-1] - array[..., -1:] for array in layers[-2:])]
    last = len(layers) - 2
    for index in range(0, len(layers), 2):
        more_inputs, more_outputs = (0, int(index > 0)), (0, int(index < last))
        layers[index] = np.pad(layers[index], ((0, 0), more_inputs, more_outputs))
        layers[index + 1] = np.pad(layers[index + 1], ((0, 0), (0, 0), more_outputs))
        if index > 0:
            layers[index][:, -1, -1] = 1
    layers[0][..., -1] = -1 / layers[0].shape[1]
    layers[-2][:, -1:] = -networks.inverse_temperature / spread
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
        networks.inverse_temperature[:, 0] / params["spread"] if networks.simplified else None,
    )


def _side_by_side(matrices: Floats, classes: int) -> Transform:
    """From (n, networks, inputs) to (n, networks·outputs), by each network's own matrix."""
    networks, inputs, outputs = matrices.shape
    if classes > _FEW_CLASSES:
        return lambda values: np.vecmat(values, matrices).reshape(-1, networks * outputs)
    times = product_with(scipy.linalg.block_diag(*matrices))
    return lambda values: times(values.reshape(-1, networks * inputs))


def load(params: Params, score_type: ScoreType) -> Map:
    """The predicted class is the model's own, and the networks give its confidence."""
    folded = _fold(params)
    *middle, (last_threshold, last) = folded.later
    networks, classes, width = len(last), len(folded.first), folded.later[0][0].shape[1]
    times_first, times_last = product_with(folded.first), _side_by_side(last, classes)
    first_slope, second_slope, intercept = params["link"].tolist()

    def answer(scores: Floats) -> Calibrated:
        gaps, rows, predicted = gaps_of(scores, score_type, params["floor"]), np.arange(len(scores)), scores.argmax(1)
        inputs = gaps.clip(-params["widest_gap"], 0.0)
        sums = times_first(inputs).reshape(-1, networks, width)
        for threshold, matrices in middle:
            sums = np.vecmat(np.maximum(sums, threshold, out=sums), matrices)
        odds = folded.exp(times_last(np.maximum(sums, last_threshold, out=sums)))
        if folded.inverse_temperature is None:
            odds = odds.reshape(-1, networks, classes)
            at_predicted, known = odds[rows, :, predicted], row_sums(odds)[..., 0]
        else:  # the networks give the odds of a gap of 0, which is the prediction's
            at_predicted, known = odds, odds * row_sums(np.exp(inputs[:, None] * folded.inverse_temperature))[..., 0]
        first, second = confidences_of_masses(at_predicted, known)
        confidence = scipy.special.expit(first_slope * first + second_slope * second + intercept)
        confidence = (1 - 2 * LEAST_PROBABILITY) * confidence + LEAST_PROBABILITY
        # The other classes share what is left as temperature scaling would.
        gaps *= params["sharpness"]
        gaps[rows, predicted] = -np.inf
        probabilities = softmax(gaps, 1 - confidence[:, None])
        probabilities[rows, predicted] = confidence
        return Calibrated(np.ascontiguousarray(probabilities), predicted, confidence)

    return in_blocks(answer)
