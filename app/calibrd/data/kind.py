"""What differs between binary and multiclass calibrators, outside the methods themselves."""

from typing import Literal, NamedTuple

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Kind, ScoreType

_BELOW_ONE = 1 - 2.0**-53


class Traits(NamedTuple):
    """The words and defaults that go with a kind."""

    judged: Literal["binary", "top_label"]  # which probability the reports are about
    rate: str  # what the mean outcome is called
    unbounded_score_type: ScoreType  # what scores are taken for if they are not probabilities
    has_event: bool  # one label is the event: its odds can be shifted, and silence can stand for the other label
    picks_class: bool  # answers and decisions name a class, and a label may be of a class that the model does not know
    score_axis: str  # what a curve is drawn against; `{}` takes the score type


TRAITS: dict[Kind, Traits] = {
    "binary": Traits("binary", "event rate", "margin", has_event=True, picks_class=False, score_axis="Score ({})"),
    "multiclass": Traits(
        "top_label", "accuracy", "logit", has_event=False, picks_class=True, score_axis="Largest raw probability"
    ),
}


def kind_of(values: Floats) -> Kind:
    """The kind of conformed scores or probabilities, of shape (n,) or (n, K)."""
    return "binary" if values.ndim == 1 else "multiclass"


def positive_scores(scores: Floats, score_type: ScoreType, positive_column: int = 1) -> Floats:
    """The binary scores, of shape (n,), that two columns of shape (n, 2) stand for."""
    positive = scores[:, positive_column].astype(np.float64)
    return positive if score_type == "probability" else positive - scores[:, 1 - positive_column]


def as_two_columns(calibrated: Calibrated, positive_column: int = 1) -> Calibrated:
    """A binary answer in the shape of a multiclass one. Bounds and decisions stay those of the positive class."""
    positive = calibrated.probabilities
    probabilities = np.empty((len(positive), 2))
    probabilities[:, positive_column] = positive
    probabilities[:, 1 - positive_column] = np.minimum(1 - positive, _BELOW_ONE)
    first, second = probabilities.T
    predicted = (second > first).astype(np.intp)
    return calibrated._replace(probabilities=probabilities, predicted=predicted, confidence=np.maximum(first, second))
