"""What a calibrator's first fit fixes for life."""

from dataclasses import dataclass

from calibrd.data.sample import Kind, ScoreType

Label = str | int | float | bool


@dataclass(frozen=True, slots=True)
class Signature:
    score_type: ScoreType
    class_count: int | None = None  # K; None if binary
    classes: tuple[Label, ...] | None = None
    positive_label: Label | None = None
    negative_label: Label | None = None  # kept beside `positive_label`, so that a third spelling is refused

    @property
    def kind(self) -> Kind:
        return "binary" if self.class_count is None else "multiclass"
