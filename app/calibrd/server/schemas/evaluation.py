"""The report as OpenAPI describes it. A figure that the rows leave undefined is null."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from calibrd.numerics.bins import Strategy


def figure(description: str, example: float | None) -> object:
    return Field(description=description, examples=[example])


Rows = Annotated[int | float, figure("Rows of weight above 0. With count weights, the sum of the weights.", 5000)]
Brier = Annotated[float | None, figure("Mean squared error; summed over the classes if multiclass.", 0.101)]
LogLoss = Annotated[float | None, figure("Mean of −ln(probability of the label), clipped at 1e-15.", 0.332)]
Ece = Annotated[float | None, figure("Mean gap between predicted and observed rates over the bins.", 0.011)]
NoiseFloor = Annotated[float | None, figure("The ECE that perfectly calibrated probabilities would show.", 0.012)]
Smece = Annotated[float | None, figure("Smooth ECE, which needs no bins.", 0.013)]
PValue = Annotated[float | None, figure("Of the hypothesis that the probabilities are calibrated.", 0.62)]
ObservedExpected = Annotated[float | None, figure("Events observed over events expected; 1 is ideal.", 1.02)]
Coverage = Annotated[float | None, figure("The share of mature, unexcluded predictions that have a label.", 0.97)]


class Answer(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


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


class Group(Answer):
    group: Annotated[str, Field(examples=["country=DE"])]
    rows: Rows
    brier: Brier
    log_loss: LogLoss
    ece: Ece
    ece_noise_floor: NoiseFloor
    observed_expected: ObservedExpected
    smece: Smece
    p_value: PValue
    flagged: Annotated[bool, figure("Miscalibrated beyond chance, allowing for the number of groups.", False)]


class Figures(Answer):
    """If multiclass, the bins, the ECEs, the test, `auroc` and Brier's three parts judge the predicted class alone."""

    rows: Rows
    brier: Brier
    log_loss: LogLoss
    ece: Ece
    ece_noise_floor: NoiseFloor
    p_value: PValue
    mce: Annotated[float | None, figure("The largest gap in any bin.", 0.031)]
    smece: Smece
    kde_ece: Annotated[float | None, figure("ECE from kernel density estimates.", 0.012)]
    debiased_ece: Annotated[float | None, figure("Root mean squared gap, less its share of sampling noise.", 0.0)]
    accuracy: Annotated[float | None, figure("If binary, a probability of 0.5 or more predicts 1.", 0.86)]
    auroc: Annotated[float | None, figure("Null unless both outcomes occur.", 0.88)]
    miscalibration: Annotated[float | None, figure("The part of Brier that recalibration would remove.", 0.002)]
    discrimination: Annotated[float | None, figure("What the ranking saves against a constant forecast.", 0.061)]
    uncertainty: Annotated[float | None, figure("The Brier score of the best constant forecast.", 0.16)]
    observed_expected: ObservedExpected
    slope: Annotated[float | None, figure("Binary. 1 is ideal; below 1 is overconfident.", 0.98)] = None
    intercept: Annotated[float | None, figure("Binary. The log-odds to add to every forecast.", 0.03)] = None
    classwise_ece: Annotated[float | None, figure("Multiclass. The mean of each class's own ECE.", None)] = None
    confidence_brier: Annotated[float | None, figure("Multiclass. The Brier score of `confidence`.", None)] = None
    error_auroc: Annotated[float | None, figure("Multiclass. How well low confidence finds errors.", None)] = None
    error_aupr: Annotated[float | None, figure("Multiclass. Average precision in finding errors.", None)] = None
    error_precision_at_90: Annotated[float | None, figure("Multiclass. Once 90% of errors are found.", None)] = None
    unknown_rows: Annotated[int | float, figure("Multiclass. Rows labelled -1.", 0)] = 0
    strategy: Annotated[Strategy, Field(examples=["quantile"])]
    bins: list[Bin]
    groups: list[Group] = Field(default_factory=list, description="Absent or empty unless the rows have groups.")
    max_group_ece: Annotated[float | None, figure("Often just the smallest group's: see `flagged`.", 0.05)] = None
    max_group_smece: Annotated[float | None, figure("The largest smECE of any group.", 0.04)] = None


class Report(Figures):
    """These five fields come only when a calibrator is named."""

    name: Annotated[str | None, Field(examples=["fraud"])] = None
    version: Annotated[int | None, Field(examples=[3])] = None
    raw: Figures | None = Field(None, description="The same figures for the uncalibrated scores. Null for margins.")
    calibration_gain: Annotated[float | None, figure("Brier before calibration minus Brier after.", 0.029)] = None
    calibration_gain_se: Annotated[float | None, figure("The gain's paired standard error.", 0.002)] = None


class StoredReport(Report):
    """`version` is null unless one was asked for, or one alone served the window."""

    coverage: Coverage
    unlabelled_rows: Annotated[int, figure("Mature predictions that have no label.", 150)]
    excluded_rows: Annotated[int, figure("Predictions whose label was set to null.", 4)]
    source: Literal["rows", "rollups"] = Field(
        description="`rows` is exact. With `rollups`, figures that need bins or ranks come from fine log-odds cells, "
        "and `classwise_ece` and the raw scores' groups are left out.",
        examples=["rows"],
    )
