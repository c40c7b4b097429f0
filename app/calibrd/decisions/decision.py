"""A learnt decision: applying it, and measuring it against labels."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from calibrd.data.sample import NO_DECISION, Bools, Calibrated, Floats, Ints
from calibrd.decisions.rates import ALL, HIT, SELECTED, Weights, rate_figures
from calibrd.methods.method import Params

SELECTS_NOTHING = 2.0  # the threshold of a target that cannot be met; a blob holds only finite numbers

_SMALL_INTEGER = np.dtype(np.int8)

_OF_EVENTS = {
    "precision": (SELECTED, HIT),
    "recall": (HIT, SELECTED),
    "false_positive_rate": (~HIT, SELECTED),
    "selected": (ALL, SELECTED),
}
_OF_CLASSES = {"error_rate": (SELECTED, ~HIT), "selected": (ALL, SELECTED)}

Figures = dict[str, float | None]


class Decision(NamedTuple):
    """Selects what has a probability of at least `threshold`: a binary row, a predicted class, or a set's classes."""

    threshold: float | Floats  # sets may have one for each class
    gives_sets: bool = False

    @classmethod
    def load(cls, params: Params) -> Self | None:
        if "decision.threshold" not in params:
            return None
        # numpy compares with an array of no dimensions faster than with a Python float.
        return cls(np.asarray(params["decision.threshold"]), params["decision.gives_sets"])

    @classmethod
    def of(cls, description: Mapping[str, Any] | None) -> Self | None:
        """From a version's `decision` as its answer shows it."""
        if description is None:
            return None
        threshold = SELECTS_NOTHING if description["threshold"] is None else description["threshold"]
        return cls(np.array(threshold) if isinstance(threshold, list) else threshold, "coverage" in description)

    def params(self) -> Params:
        threshold = self.threshold if np.ndim(self.threshold) else float(self.threshold)
        return {"decision.threshold": threshold, "decision.gives_sets": self.gives_sets}

    def selects(self, answer: Calibrated) -> Bools:
        """(n,), or (n, K) for sets."""
        values = answer.probabilities if self.gives_sets or answer.confidence is None else answer.confidence
        return values >= self.threshold

    def apply(self, answer: Calibrated) -> Calibrated:
        """The answer with `decisions` (0 or 1; or a class's column or `NO_DECISION`), or with `sets` (n, K)."""
        # Built afresh, since `_replace` would cost a single score more than its comparison does.
        probabilities, predicted, confidence, lower, upper, _, _ = answer
        selected = self.selects(answer)
        if self.gives_sets:
            return Calibrated(probabilities, predicted, confidence, lower, upper, None, selected)
        decisions = selected.view(_SMALL_INTEGER) if predicted is None else np.where(selected, predicted, NO_DECISION)
        return Calibrated(probabilities, predicted, confidence, lower, upper, decisions)

    def figures(self, answer: Calibrated, labels: Ints, weights: Weights) -> Figures:
        """How it fares on labelled rows. Each share has a 95% interval, as `<name>_low` and `<name>_high`.

        Binary: `precision`, `recall`, `false_positive_rate` and `selected`. Classes: `error_rate` and `selected`.
        Sets: `coverage`, and the mean `set_size`.
        """
        selected = self.selects(answer)
        if self.gives_sets:
            is_covered = selected[np.arange(len(labels)), labels] & (labels >= 0)
            size = float(np.average(selected.sum(axis=1), weights=weights.sizes))
            return rate_figures({"coverage": (ALL, HIT)}, is_covered, is_covered, weights) | {"set_size": size}
        if answer.predicted is None:
            return rate_figures(_OF_EVENTS, selected, labels == 1, weights)
        return rate_figures(_OF_CLASSES, selected, answer.predicted == labels, weights)
