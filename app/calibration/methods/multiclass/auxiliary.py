"""CCAC's model and loss (Shao, Yang and Ren 2020): a softmax over the K classes and one more, "misclassified"."""

from typing import NamedTuple, Self

import numpy as np

from app.calibration.methods.method import Params
from app.calibration.methods.multiclass.network import Layers, activations, back_propagate
from app.calibration.sample import Bools, Floats, Ints

_MOST_LOG_SHARPNESS = 3.0  # only correct rows train it, so it would grow without end


class Networks(NamedTuple):
    """CCAC's networks give all K + 1 logits. CCAC-S's give the last, and the others are the inputs times e^sharpness."""

    layers: Layers
    log_sharpness: Floats  # (networks, 1, 1)

    @classmethod
    def read(cls, params: Params, dtype: type[np.floating]) -> Self:
        layers = [params[f"layer_{place}"].astype(dtype) for place in range(params["layers"])]
        return cls(layers, params["log_sharpness"].astype(dtype))

    def params(self) -> Params:
        layers = {f"layer_{place}": array for place, array in enumerate(self.layers)}
        return layers | {"layers": len(self.layers), "log_sharpness": self.log_sharpness}

    def only(self, network: int) -> Self:
        return type(self)([array[network, None] for array in self.layers], self.log_sharpness[network, None])

    @property
    def simplified(self) -> bool:
        return self.layers[-1].shape[-1] == 1

    def logits(self, values: list[Floats]) -> tuple[Floats, Floats]:
        """The classes' logits (..., rows, K) and the auxiliary class's (..., rows), from the `activations`."""
        if not self.simplified:
            return values[-1][..., :-1], values[-1][..., -1]
        return values[0] * np.exp(np.minimum(self.log_sharpness, _MOST_LOG_SHARPNESS)), values[-1][..., 0]


class Outcome(NamedTuple):
    """The model's view of some rows."""

    shares: Floats  # (..., rows, K): the softmax over the K classes alone
    log_share: Floats  # (..., rows): its logarithm at the predicted class
    log_odds_wrong: Floats  # (..., rows): the logit of μ_(K+1)

    @classmethod
    def of(cls, class_logits: Floats, auxiliary_logit: Floats, is_predicted: Bools) -> Self:
        top = np.maximum.reduce(class_logits, axis=-1, keepdims=True)
        gaps = class_logits - top
        masses = np.exp(gaps)
        total = np.add.reduce(masses, axis=-1)
        log_total = np.log(total)
        log_share = np.add.reduce(gaps * is_predicted, axis=-1) - log_total
        return cls(masses / total[..., None], log_share, auxiliary_logit - top[..., 0] - log_total)

    def confidences(self) -> Floats:
        """The paper's √(μ_ŷ·(1 − μ_(K+1))) and 1 − √((1 − μ_ŷ)·μ_(K+1)), stacked on a new first axis."""
        right = np.exp(-np.logaddexp(0, self.log_odds_wrong))
        predicted = np.exp(self.log_share) * right
        return np.array([np.sqrt(predicted * right), 1 - np.sqrt((1 - predicted) * (1 - right))])


class Objective(NamedTuple):
    """A correct row costs −ln μ_ŷ − λ₁·ln(1 − μ_(K+1)), and a wrong one −λ₂·ln μ_(K+1)."""

    inputs: Floats  # (n, K)
    predicted: Ints
    correct: Bools
    lambda_1: float
    lambda_2: float

    def _is_predicted(self, rows: Ints) -> Bools:
        is_predicted: Bools = self.predicted[rows, None] == np.arange(self.inputs.shape[1])
        return is_predicted

    def outcome(self, networks: Networks, rows: Ints) -> Outcome:
        return Outcome.of(*networks.logits(activations(networks.layers, self.inputs[rows])), self._is_predicted(rows))

    def losses(self, networks: Networks, rows: Ints) -> Floats:
        _, log_share, log_odds = self.outcome(networks, rows)
        if_correct = (1 + self.lambda_1) * np.logaddexp(0, log_odds) - log_share
        return np.where(self.correct[rows], if_correct, self.lambda_2 * np.logaddexp(0, -log_odds))

    def gradients(self, networks: Networks, rows: Ints) -> list[Floats]:
        """Of each network's mean loss on its own `rows` (networks, batch): in the layers, then in the log-sharpness."""
        values, is_predicted = activations(networks.layers, self.inputs[rows]), self._is_predicted(rows)
        class_logits, auxiliary_logit = networks.logits(values)
        shares, _, log_odds = Outcome.of(class_logits, auxiliary_logit, is_predicted)
        wrong, correct = (0.5 + 0.5 * np.tanh(log_odds / 2))[..., None], self.correct[rows, None]
        auxiliary_slope = np.where(correct, (1 + self.lambda_1) * wrong, self.lambda_2 * (wrong - 1))
        class_slopes = (shares - is_predicted) * correct - shares * auxiliary_slope
        if networks.simplified:
            slopes, sharpening = auxiliary_slope, (class_slopes * class_logits).sum(axis=(1, 2), keepdims=True)
            sharpening *= networks.log_sharpness < _MOST_LOG_SHARPNESS
        else:
            slopes, sharpening = np.concatenate([class_slopes, auxiliary_slope], axis=-1), 0 * networks.log_sharpness
        return [*back_propagate(networks.layers, values, slopes / rows.shape[1]), sharpening / rows.shape[1]]
