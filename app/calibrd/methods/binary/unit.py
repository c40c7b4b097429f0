"""Scores of any type on [0, 1], for the methods that are defined only there."""

from typing import NamedTuple, Self

import numpy as np

from calibrd.data.sample import Floats, ScoreType
from calibrd.methods.method import Params
from calibrd.numerics.links import logit, sigmoid


class UnitScale(NamedTuple):
    """Probabilities stay as they are, logits become probabilities, and margins are scaled by their fitted range."""

    score_type: ScoreType
    lowest: float
    highest: float

    @classmethod
    def of(cls, increasing_scores: Floats, score_type: ScoreType) -> Self:
        return cls(score_type, float(increasing_scores[0]), float(increasing_scores[-1]))

    @classmethod
    def load(cls, params: Params, score_type: ScoreType) -> Self:
        return cls(score_type, params["lowest"], params["highest"])

    def params(self) -> Params:
        return {"lowest": self.lowest, "highest": self.highest}

    def clamp(self, scores: Floats) -> Floats:
        return np.minimum(np.maximum(scores, self.lowest), self.highest)

    def forward(self, scores: Floats) -> Floats:
        if self.score_type == "margin":
            return (self.clamp(scores) - self.lowest) / (self.highest - self.lowest or 1)
        return sigmoid(scores) if self.score_type == "logit" else scores

    def back(self, unit: Floats) -> Floats:
        if self.score_type == "margin":
            return self.lowest + unit * (self.highest - self.lowest)
        return logit(unit) if self.score_type == "logit" else unit
