"""The report as OpenAPI describes it. A figure that the rows leave undefined is null."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model

from calibrd.data.sample import Strategy
from calibrd.metrics.table import METRICS, metric_names

_ENDS = {"_low": "lower", "_high": "upper"}


def figure(description: str, example: float | None) -> object:
    return Field(description=description, examples=[example])


Rows = Annotated[int | float, figure("Rows of weight above 0. With count weights, the sum of the weights.", 5000)]
Events = Annotated[int | float, figure("Those with the event; if top-label, those predicted rightly.", 1000)]
Coverage = Annotated[float | None, figure("The share of mature, unexcluded predictions that have a label.", 0.97)]


class Answer(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def with_metrics(required: Iterable[str], optional: Iterable[str] = (), *, prefix: str = "") -> Any:
    """A base class with a field for each named metric, or end of its interval, as `METRICS` describes it."""
    fields: dict[str, Any] = {}
    for name, default in {**dict.fromkeys(optional), **dict.fromkeys(required, ...)}.items():
        if name in METRICS:
            metric = METRICS[name]
            description = metric.description if metric.kind is None else f"{metric.kind.title()}. {metric.description}"
        else:
            estimate, end = next((name.removesuffix(end), word) for end, word in _ENDS.items() if name.endswith(end))
            metric, description = METRICS[estimate], f"The {end} end of a 95% interval for `{estimate}`."
        fields[prefix + name] = float | None, Field(default, description=description, examples=[metric.example])
    return create_model("Metrics", __base__=Answer, **fields)


_BY_KIND = [set(metric_names("report", kind, with_intervals=True)) for kind in ("binary", "multiclass")]
_REPORTED = metric_names("report", with_intervals=True)
_ReportMetrics: Any = with_metrics(
    [name for name in _REPORTED if all(name in names for names in _BY_KIND)],
    [*_REPORTED, "max_group_ece", "max_group_smece"],
)
_GroupMetrics: Any = with_metrics(metric_names("group", with_intervals=True))
_DecisionMetrics: Any = with_metrics([], metric_names("decision", with_intervals=True))


class Bin(Answer):
    """A point of the reliability diagram. It holds probabilities from `lower` to just under `upper`, or to 1."""

    lower: Annotated[float, Field(examples=[0.0])]
    upper: Annotated[float, Field(examples=[0.02])]
    count: Annotated[Rows, Field(examples=[500])]
    share: Annotated[float, figure("Of the total weight.", 0.1)]
    mean_predicted: Annotated[float, Field(examples=[0.008])]
    observed_rate: Annotated[float, Field(examples=[0.01])]
    observed_low: Annotated[float, figure("The lower end of a 95% interval for the observed rate.", 0.004)]
    observed_high: Annotated[float, figure("Its upper end.", 0.023)]


class Group(_GroupMetrics):  # type: ignore[misc]
    group: Annotated[str, Field(examples=["country=DE"])]
    rows: Rows
    events: Events
    flagged: Annotated[bool, figure("Miscalibrated beyond chance, allowing for the number of groups.", False)]


class ReportFigures(_ReportMetrics):  # type: ignore[misc]
    """If top-label, the bins, the ECEs, the test, `auroc` and Brier's three parts judge the predicted class alone."""

    judged: Literal["binary", "top_label"] = Field(
        description="Whether the probability of the positive class is judged, or the confidence in the predicted one.",
        examples=["binary"],
    )
    rows: Rows
    events: Events
    unknown_rows: Annotated[int | float, figure("Multiclass. Rows labelled -1.", 0)] = 0
    strategy: Annotated[Strategy, Field(examples=["quantile"])]
    bins: list[Bin]
    groups: list[Group] = Field(default_factory=list, description="Absent or empty unless the rows have groups.")


class ReportWarning(Answer):
    code: Annotated[str, Field(examples=["worse_than_chance"])]
    detail: str


class Report(ReportFigures, _DecisionMetrics):  # type: ignore[misc]
    """`name`, `version`, `raw` and the gain come with a calibrator, and a decision's figures with a `threshold`."""

    name: Annotated[str | None, Field(examples=["fraud"])] = None
    version: Annotated[int | None, Field(examples=[3])] = None
    raw: ReportFigures | None = Field(None, description="The same for the uncalibrated scores. Null for margins.")
    calibration_gain: Annotated[float | None, figure("Brier before calibration minus Brier after.", 0.029)] = None
    calibration_gain_se: Annotated[float | None, figure("The gain's paired standard error.", 0.002)] = None
    threshold: Annotated[float | None, figure("The least probability that is selected.", 0.8)] = None
    expected: dict[str, float | None] | None = Field(
        None,
        description="What the rows will show if their probabilities hold. A POST has it only without labels.",
        examples=[{"accuracy": 0.86, "accuracy_low": 0.85, "accuracy_high": 0.87}],
    )
    warnings: list[ReportWarning] = Field(default_factory=list)
    columns: dict[str, Any] | None = Field(None, description="For a table, which header was read as what.")


class StoredReport(Report):
    """`version` is null unless one was asked for, or one alone served the window."""

    coverage: Coverage
    unlabelled_rows: Annotated[int, figure("Mature predictions that have no label.", 150)]
    excluded_rows: Annotated[int, figure("Predictions that were excluded, or whose weight is 0.", 4)]
    source: Literal["rows", "rollups"] = Field(
        description="`rows` is exact. With `rollups`, figures that need bins or ranks come from fine log-odds cells, "
        "and `classwise_ece` and the raw scores' groups are left out.",
        examples=["rows"],
    )
