"""The arrays that methods and metrics work on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]
Selection = Ints | Bools | slice

Kind = Literal["binary", "multiclass"]
ScoreType = Literal["probability", "logit", "margin"]
WeightType = Literal["sampling", "count"]
Strategy = Literal["quantile", "uniform", "scott", "freedman_diaconis", "sturges", "sqrt"]  # for the edges of bins

UNKNOWN_CLASS = -1  # a class that the model does not know
UNLABELLED = -2  # stored rows only: no label yet
EXCLUDED = -3  # stored rows only: no label will ever mean anything
NO_DECISION = -1  # a multiclass row that is too uncertain to act on


class Attribute(NamedTuple):
    """One column of group membership: row i is in group `values[codes[i]]`, or in none if its code is -1."""

    values: tuple[str, ...]
    codes: Ints


Groups = Mapping[str, Attribute]


def code_type(count: int) -> type[np.signedinteger[Any]]:
    """The smallest type for the codes of so many values."""
    return np.int8 if count < 2**7 else np.int16 if count < 2**15 else np.int32


def take_rows(array: NDArray[Any], rows: Selection) -> NDArray[Any]:
    """`array[rows]`. `take` is several times faster for short rows, but would first copy an array that has gaps."""
    if array.ndim == 2 and isinstance(rows, np.ndarray) and rows.dtype.kind == "i" and array.flags.c_contiguous:
        return array.take(rows, axis=0)
    return array[rows]


def take_groups(groups: Groups, rows: Selection) -> Groups:
    return {name: Attribute(attribute.values, attribute.codes[rows]) for name, attribute in groups.items()}


@dataclass(frozen=True, slots=True)
class Sample:
    """Labelled scores, already validated. The arrays may be read-only views of a request body.

    `scores` is float64 of shape (n,) if binary, and float32 or float64 of shape (n, K) if multiclass. `labels` is 0/1,
    or 0..K-1 and `UNKNOWN_CLASS`, in any signed integer type. `weights` is float64, or None for equal weights.
    Rows with one value in `clusters`, an int64 key, are not independent. `times` is in epoch milliseconds.
    """

    scores: Floats
    labels: Ints
    score_type: ScoreType
    weights: Floats | None = None
    weight_type: WeightType = "sampling"
    groups: Groups = field(default_factory=dict)
    clusters: Ints | None = None
    times: Ints | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def kind(self) -> Kind:
        return "binary" if self.scores.ndim == 1 else "multiclass"

    @property
    def class_count(self) -> int:
        """K, which is 2 if binary."""
        return 2 if self.scores.ndim == 1 else int(self.scores.shape[1])

    def take(self, rows: Selection) -> Self:
        return type(self)(
            take_rows(self.scores, rows),
            self.labels[rows],
            self.score_type,
            None if self.weights is None else self.weights[rows],
            self.weight_type,
            take_groups(self.groups, rows),
            None if self.clusters is None else self.clusters[rows],
            None if self.times is None else self.times[rows],
        )


class Calibrated(NamedTuple):
    """A map's answer, as C-contiguous arrays with a row per score. Probabilities are float64."""

    probabilities: Floats
    predicted: Ints | None = None  # multiclass: the column of the predicted class
    confidence: Floats | None = None  # multiclass: the probability that `predicted` is right
    lower: Floats | None = None  # Venn-Abers
    upper: Floats | None = None
    decisions: Ints | None = None  # binary: 0 or 1; multiclass: the class's column, or `NO_DECISION`
    sets: Bools | None = None  # multiclass, of shape (n, K): whether each class is in the row's set

    def take(self, rows: Selection) -> "Calibrated":
        return Calibrated._make(None if column is None else take_rows(column, rows) for column in self)
