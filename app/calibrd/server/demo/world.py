"""Simulated cases, and a scikit-learn classifier that scores them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from calibrd.data.sample import Floats, Ints

Columns = dict[str, Any]  # a batch, as a client would send it

_CAUSES = 4
_COPIES = 3
_TRAINING_ROWS = 4000


class World:
    """Labels follow a few hidden causes. The classifier sees noisy copies of each cause.

    `effect` is what one standard deviation of a cause adds to the logit of its class.
    """

    def __init__(
        self,
        classifier: Any,
        intercepts: Sequence[float],
        groups: Mapping[str, Sequence[str]],
        seed: int,
        effect: float = 1.1,
    ) -> None:
        self.random = np.random.default_rng(seed)
        self._intercepts = np.array(intercepts)
        self._effects = np.eye(len(intercepts), _CAUSES) * effect
        self._groups = groups
        features, labels = self._draw(_TRAINING_ROWS, 1.0)
        self._classifier = classifier.fit(features, labels)

    def cases(self, rows: int, odds: float = 1.0) -> Columns:
        """`odds` multiplies the odds of the last class: a drift that the scores know nothing of."""
        features, labels = self._draw(rows, odds)
        groups = {attribute: self.random.choice(values, rows).tolist() for attribute, values in self._groups.items()}
        scores = self._classifier.predict_proba(features)
        columns = {"scores": (scores[:, 1] if scores.shape[1] == 2 else scores).tolist(), "labels": labels.tolist()}
        return columns | ({"groups": groups} if groups else {})

    def _draw(self, rows: int, odds: float) -> tuple[Floats, Ints]:
        causes = self.random.normal(size=(rows, _CAUSES))
        features = np.tile(causes, _COPIES) + self.random.normal(0, 0.4, (rows, _CAUSES * _COPIES))
        logits = causes @ self._effects.T + self._intercepts
        logits[:, -1] += np.log(odds)
        below = softmax(logits, axis=1).cumsum(axis=1)[:, :-1] < self.random.random((rows, 1))
        return features, below.sum(axis=1)
