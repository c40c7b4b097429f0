"""What the monitoring routes answer."""

from typing import Annotated, Any, Literal

from pydantic import Field

from calibrd.metrics.table import metric_names
from calibrd.server.schemas.common import Time
from calibrd.server.schemas.evaluation import Answer, Coverage, figure, with_metrics

CalibratorState = Literal["ok", "miscalibrated", "not_enough_data"]
Flag = Annotated[int, Field(ge=0, le=1)]  # a number, as alert rules cannot compare booleans

_ServedMetrics: Any = with_metrics([*metric_names("series"), *metric_names("decision")])
_RawMetrics: Any = with_metrics(metric_names("series"), prefix="raw_")


class SeriesPoint(_ServedMetrics, _RawMetrics):  # type: ignore[misc]
    """The `raw_` figures judge the uncalibrated scores, and are null for margins."""

    time: Annotated[str, Field(description="Where the step begins.", examples=["2027-01-04T00:00:00Z"])]
    predictions: Annotated[int, figure("Stored in the step, labelled or not.", 5154)]
    coverage: Coverage
    mean_probability: Annotated[float | None, figure("Of all predictions; the confidence, if multiclass.", 0.2)]
    mean_score: Annotated[float | None, figure("Of all predictions; the raw confidence, if multiclass.", 0.31)]
    rows: Annotated[int, figure("The labelled rows that the other figures rest on.", 5000)]


class Status(Answer):
    name: Annotated[str, Field(examples=["fraud"])]
    version: Annotated[int | None, figure("The live version.", 3)]
    state: Annotated[CalibratorState, Field(examples=["ok"])]
    alarm: Annotated[Flag, figure("1 if what was served is miscalibrated as a whole, and not yet mended.", 0)]
    group_alarm: Annotated[Flag, figure("1 if that is so for a group. Either makes the state `miscalibrated`.", 0)]
    alarm_groups: Annotated[str, Field(description="Those groups, worst first.", examples=[""])]
    alarm_since: Annotated[Time | None, Field(description="When the state became `miscalibrated`, while it is.")]
    score_shift: Annotated[Flag, figure("1 if scores no longer look like those of the fit. Needs no labels.", 0)]
    labels_stalled: Annotated[Flag, figure("1 if predictions keep coming but labels have stopped.", 0)]
    refit_overdue: Annotated[Flag, figure("1 if a scheduled refit has not run, or the last one failed.", 0)]
    untracked_groups: Annotated[str, Field(description="Attributes with too many values to track.", examples=[""])]
    coverage: Coverage
    reason: Annotated[str, Field(examples=["No miscalibration beyond the tolerance is evident."])]
    checked_at: Annotated[Time, Field(description="When this was last known to be so.")]
