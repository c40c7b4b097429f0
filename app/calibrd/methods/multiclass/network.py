"""Small ReLU networks trained side by side by Adam (Kingma and Ba 2015), for the CCAC methods.

Every array has a leading axis with an entry per network, so that one numpy call serves them all.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from calibrd.data.sample import Floats

Layers = list[Floats]  # matrices (networks, inputs, outputs) and biases (networks, 1, outputs), in turn

_MOMENTUM, _SQUARE_MOMENTUM = 0.9, 0.999  # the paper's
_PATIENCE, _LEAST_GAIN = 10, 0.001  # stop after so many epochs that each gain less than this share of the loss


def new_layers(networks: int, sizes: Sequence[int], random: np.random.Generator) -> Layers:
    """He's initialisation, with a last layer small enough that every network starts out undecided."""
    layers = []
    for inputs, outputs in pairwise(sizes):
        layers.append(random.standard_normal((networks, inputs, outputs), np.float32) * (2 / inputs) ** 0.5)
        layers.append(np.zeros((networks, 1, outputs), np.float32))
    layers[-2] *= 0.1
    return layers


def activations(layers: Layers, inputs: Floats) -> list[Floats]:
    """The inputs (..., rows, width), each hidden layer's values, and the outputs."""
    values = [inputs]
    for index in range(0, len(layers), 2):
        sums = values[-1] @ layers[index]
        sums += layers[index + 1]
        values.append(sums if index == len(layers) - 2 else np.maximum(sums, 0, out=sums))
    return values


def back_propagate(layers: Layers, values: list[Floats], slopes: Floats) -> Layers:
    """The gradient in each of `layers`, given their `activations` and the loss's `slopes` in the outputs."""
    gradients: Layers = []
    for matrix, inputs in zip(layers[-2::-2], values[-2::-1], strict=True):
        gradients[:0] = inputs.mT @ slopes, slopes.sum(axis=-2, keepdims=True)
        if inputs is not values[0]:
            slopes = (slopes @ matrix.mT) * (inputs > 0)
    return gradients


def train(
    weights: list[Floats],
    batch_gradients: Callable[[], list[Floats]],
    held_out_losses: Callable[[], Floats],
    *,
    step_size: float,
    steps_per_epoch: int,
    epochs: int,
) -> None:
    """Changes `weights` in place, and leaves each network as it was at the epoch of its least held-out loss."""
    means, squares = [np.zeros_like(array) for array in weights], [np.zeros_like(array) for array in weights]
    best, least_losses = [array.copy() for array in weights], held_out_losses()
    steps = last_gain = 0
    for epoch in range(epochs):
        for _ in range(steps_per_epoch):
            steps += 1
            rate = step_size * (1 - _SQUARE_MOMENTUM**steps) ** 0.5 / (1 - _MOMENTUM**steps)
            for array, gradient, mean, square in zip(weights, batch_gradients(), means, squares, strict=True):
                mean += (1 - _MOMENTUM) * (gradient - mean)
                square += (1 - _SQUARE_MOMENTUM) * (gradient * gradient - square)
                array -= rate * mean / (np.sqrt(square) + 1e-8)
        losses = held_out_losses()
        improved = losses < least_losses
        for kept, array in zip(best, weights, strict=True):
            kept[improved] = array[improved]
        if (losses < least_losses * (1 - _LEAST_GAIN)).any():
            last_gain = epoch
        least_losses = np.minimum(losses, least_losses)
        if epoch - last_gain >= _PATIENCE:
            break
    for array, kept in zip(weights, best, strict=True):
        array[...] = kept
