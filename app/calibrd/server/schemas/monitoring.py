"""What the monitoring routes answer."""

from typing import Annotated, Literal

from pydantic import Field

from calibrd.server.schemas.evaluation import (
    Answer,
    Brier,
    Coverage,
    Ece,
    LogLoss,
    NoiseFloor,
    ObservedExpected,
    figure,
)

State = Literal["ok", "miscalibrated", "not_enough_data"]
Flag = Annotated[int, Field(ge=0, le=1)]  # a number, as alert rules cannot compare booleans


class SeriesPoint(Answer):
    """The `raw_` figures judge the uncalibrated scores, and are null for margins."""

    time: Annotated[str, Field(description="Where the step begins.", examples=["2027-01-04T00:00:00Z"])]
    predictions: Annotated[int, figure("Stored in the step, labelled or not.", 5154)]
    coverage: Coverage
    rows: Annotated[int, figure("The labelled rows that the figures rest on.", 5000)]
    brier: Brier
    log_loss: LogLoss
    ece: Ece
    ece_noise_floor: NoiseFloor
    observed_expected: ObservedExpected
    raw_brier: Brier
    raw_log_loss: LogLoss
    raw_ece: Ece
    raw_ece_noise_floor: NoiseFloor
    raw_observed_expected: ObservedExpected


class Status(Answer):
    name: Annotated[str, Field(examples=["fraud"])]
    version: Annotated[int | None, figure("The live version, which alone is judged.", 3)]
    state: Annotated[State, Field(examples=["ok"])]
    alarm: Annotated[Flag, figure("1 if the state is `miscalibrated`.", 0)]
    score_shift: Annotated[Flag, figure("1 if scores no longer look like those of the fit. Needs no labels.", 0)]
    labels_stalled: Annotated[Flag, figure("1 if predictions keep coming but labels have stopped.", 0)]
    refit_overdue: Annotated[Flag, figure("1 if a scheduled refit has not run, or the last one failed.", 0)]
    coverage: Coverage
    reason: Annotated[str, Field(examples=["No miscalibration of version 3 beyond the tolerance is evident."])]
