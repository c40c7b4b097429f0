"""What a calibrator's first fit fixes for life."""

from dataclasses import dataclass
from typing import Literal

from calibrd.data.kind import TRAITS, Traits, as_two_columns
from calibrd.data.sample import Calibrated, Kind, ScoreType

Label = str | int | float | bool
ProbabilityScale = Literal["log_probability", "percent"]
SentScoreType = Literal[ScoreType, ProbabilityScale]


@dataclass(frozen=True, slots=True)
class Signature:
    """How a calibrator's scores and labels are sent, and what its maps take.

    `dataclasses.asdict` gives the stored form and `Signature(**stored)` reads it, from any release.
    """

    score_type: ScoreType  # as the maps take scores; users know `sent_score_type`
    class_count: int | None = None  # K; None if binary
    classes: tuple[Label, ...] | None = None  # the names of the columns, also of a binary model's two
    positive_label: Label | None = None
    negative_label: Label | None = None  # kept beside `positive_label`, so that a third spelling is refused
    kind: Kind = "binary"
    two_columns: bool = False  # binary only: scores are sent, and answered, with a column for each class
    scale: ProbabilityScale | None = None  # of probabilities that are not sent as plain fractions
    score_names: tuple[str, ...] | None = None  # the first fit's headers, in the order of the classes

    def __post_init__(self) -> None:
        if self.class_count is not None:  # release 0.1.0 stored no kind
            object.__setattr__(self, "kind", "multiclass")
        for name in ("classes", "score_names"):  # JSON has no tuples
            if isinstance(names := getattr(self, name), list):
                object.__setattr__(self, name, tuple(names))

    @property
    def sent_score_type(self) -> SentScoreType:
        return self.scale or self.score_type

    @property
    def sent_columns(self) -> int | None:
        """How many numbers a row of scores has as it is sent; None if it is a single number."""
        return 2 if self.two_columns else self.class_count

    @property
    def positive_column(self) -> int:
        """Which of two columns is the positive class's."""
        return 0 if self.classes is not None and self.classes[0] == self.positive_label else 1

    @property
    def traits(self) -> Traits:
        return TRAITS[self.kind]

    def as_answered(self, calibrated: Calibrated) -> Calibrated:
        """A map's answer in the shape in which the scores are sent."""
        return as_two_columns(calibrated, self.positive_column) if self.two_columns else calibrated
