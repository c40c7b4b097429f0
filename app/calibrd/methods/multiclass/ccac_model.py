"""CCAC's model and loss (Shao, Yang and Ren 2020): a softmax over the K classes and one more, "misclassified"."""

from typing import NamedTuple, Self

import numpy as np
import scipy

from calibrd.data.sample import Bools, Floats, Ints
from calibrd.methods.method import Params
from calibrd.methods.multiclass.network import Layers, activations, back_propagate
from calibrd.methods.multiclass.rows import row_sums

_MOST_LOG_INVERSE_TEMPERATURE = 3.0  # only correct rows train it, so it would grow without end
_LEAST_CONFIDENCE = 1e-6
LARGEST_LOG_ODDS = 690.0  # the odds of many such classes still have a finite sum


class Networks(NamedTuple):
    """CCAC's networks give all K + 1 logits. CCAC-S's give the last, and the others are its scaled inputs."""

    layers: Layers
    log_inverse_temperature: Floats  # (networks, 1, 1)

    @classmethod
    def read(cls, params: Params, dtype: type[np.floating]) -> Self:
        layers = [params[f"layer_{index}"].astype(dtype) for index in range(params["layers"])]
        return cls(layers, params["log_sharpness"].astype(dtype))

    def params(self) -> Params:
        layers = {f"layer_{index}": array for index, array in enumerate(self.layers)}
        return layers | {"layers": len(self.layers), "log_sharpness": self.log_inverse_temperature}

    def only(self, network: int) -> Self:
        """One of the networks, still with a leading axis."""
        return type(self)([array[network, None] for array in self.layers], self.log_inverse_temperature[network, None])

    @property
    def simplified(self) -> bool:
        """Whether these are CCAC-S's networks."""
        return bool(self.layers[-1].shape[-1] == 1)

    @property
    def inverse_temperature(self) -> Floats:
        inverse_temperature: Floats = np.exp(np.minimum(self.log_inverse_temperature, _MOST_LOG_INVERSE_TEMPERATURE))
        return inverse_temperature

    def logits(self, values: list[Floats]) -> Floats:
        """Of shape (..., K + 1), from the `activations`."""
        if not self.simplified:
            return values[-1]
        return np.concatenate([values[0] * self.inverse_temperature, values[-1]], axis=-1)


def confidence_logits(logits: Floats, predicted: Ints) -> Floats:
    """The paper's two confidences, √(μ_ŷ·(1 − μ_(K+1))) and 1 − √((1 − μ_ŷ)·μ_(K+1)), averaged over the networks.

    Takes logits (n, networks, K + 1), and returns (n, 2): the first one's logit, and minus the second one's.
    """
    masses = odds_of(logits[..., :-1] - logits[..., -1:])
    at_predicted = masses[np.arange(len(logits)), :, predicted]
    return confidences_of_masses(at_predicted, masses.sum(axis=2)).T


def odds_of(log_odds: Floats) -> Floats:
    """The exponential, capped so that it cannot overflow."""
    odds: Floats = np.exp(np.minimum(log_odds, LARGEST_LOG_ODDS))
    return odds


def confidences_of_masses(at_predicted: Floats, known: Floats) -> Floats:
    """`confidence_logits` as (2, n), from the odds (n, networks) of ŷ and of all K classes against the auxiliary."""
    total = known + 1
    share = at_predicted / total
    means = row_sums(np.sqrt([share * known / total, (1 - share) / total]))[..., 0] / known.shape[1]
    means = means * (1 - 2 * _LEAST_CONFIDENCE) + _LEAST_CONFIDENCE
    logits: Floats = np.log(means / (1 - means))
    return logits


class CcacLoss(NamedTuple):
    """A correct row costs −ln μ_ŷ − λ₁·ln(1 − μ_(K+1)), and a wrong one −λ₂·ln μ_(K+1)."""

    inputs: Floats  # (n, K)
    predicted: Ints
    correct: Bools
    lambda_1: float
    lambda_2: float

    def logits(self, networks: Networks, rows: Ints) -> Floats:
        return networks.logits(activations(networks.layers, self.inputs[rows]))

    def _view(self, logits: Floats, rows: Ints) -> tuple[Floats, Floats, Floats]:
        """The log-softmax over the K classes alone, the prediction as a one-hot row, and the logit of μ_(K+1)."""
        shifted = logits - logits[..., :-1].max(axis=-1, keepdims=True)
        shifted -= np.log(np.exp(shifted[..., :-1]).sum(axis=-1, keepdims=True))
        one_hot = (self.predicted[rows, None] == np.arange(self.inputs.shape[1])).astype(logits.dtype)
        return shifted[..., :-1], one_hot, shifted[..., -1]

    def losses(self, networks: Networks, rows: Ints) -> Floats:
        """Each network's loss on each of `rows`, of shape (networks, rows)."""
        log_shares, one_hot, log_odds = self._view(self.logits(networks, rows), rows)
        if_correct = (1 + self.lambda_1) * np.logaddexp(0, log_odds) - np.vecdot(log_shares, one_hot)
        return np.where(self.correct[rows], if_correct, self.lambda_2 * np.logaddexp(0, -log_odds))

    def gradients(self, networks: Networks, rows: Ints) -> list[Floats]:
        """Of each network's mean loss on its own `rows` (networks, batch): in the layers, then in the temperature."""
        values = activations(networks.layers, self.inputs[rows])
        logits = networks.logits(values)
        log_shares, one_hot, log_odds = self._view(logits, rows)
        shares, wrong, correct = np.exp(log_shares), scipy.special.expit(log_odds)[..., None], self.correct[rows, None]
        auxiliary_slope = np.where(correct, (1 + self.lambda_1) * wrong, self.lambda_2 * (wrong - 1))
        class_slopes = (shares - one_hot) * correct - shares * auxiliary_slope
        if networks.simplified:
            slopes, temperature_gradient = (
                auxiliary_slope,
                (class_slopes * logits[..., :-1]).sum(axis=(1, 2), keepdims=True),
            )
            temperature_gradient *= networks.log_inverse_temperature < _MOST_LOG_INVERSE_TEMPERATURE
        else:
            slopes, temperature_gradient = (
                np.concatenate([class_slopes, auxiliary_slope], axis=-1),
                0 * networks.log_inverse_temperature,
            )
        return [*back_propagate(networks.layers, values, slopes / rows.shape[1]), temperature_gradient / rows.shape[1]]
