"""What the calibrator routes take and answer."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from calibrd.clock import Duration
from calibrd.cron import check_timezone
from calibrd.data.batch import Headers
from calibrd.data.sample import Kind
from calibrd.data.signature import Label, SentScoreType
from calibrd.server.schemas.common import Time, VersionNumber
from calibrd.server.schemas.events import Change, Model


class CalibratorSettings(Change):
    """Fields that are left out keep their values."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"label_delay": "P3D", "retention": "P365D"}]})

    label_delay: Duration = Field(default="PT0S", description="Younger rows count in neither metrics nor refits.")
    missing_label: Literal["ignore", "negative"] = Field(
        default="ignore", description="What silence after the delay means."
    )
    min_coverage: float = Field(
        default=0.8, ge=0, le=1, description="The share of mature predictions that must have a label."
    )
    retention: Duration | None = Field(default=None, description="Older rows are deleted. Null keeps them for ever.")
    alarm_tolerance: float = Field(
        default=0.1, ge=0, le=10, description="The error, in log-odds, that the alarm lets pass."
    )
    seasonal: Annotated[str, AfterValidator(check_timezone)] | None = Field(
        default=None, description="An IANA time zone, in which refits learn offsets by hour of day and weekday."
    )


class Promotion(Change):
    version: VersionNumber
    promote: Literal["always", "model"] = Field(default="always", description="`model`: for its own model alone.")


class Rollback(Change):
    model: Model | None = Field(default=None, description="Go back to this model's earlier version.")
    from_version: VersionNumber | None = Field(
        default=None, description="Refuse if this version is no longer the live one."
    )


class CalibratorSummary(BaseModel):
    name: str = Field(examples=["fraud"])
    kind: Kind
    score_type: SentScoreType
    class_count: int | None
    positive_label: Label | None
    created_at: Time
    live_version: int | None = Field(examples=[3])
    live_model: str | None = Field(description="The live version's upstream model.")
    held: bool = Field(description="After a rollback: nothing goes live unless it is promoted explicitly.")
    label_delay: str = Field(examples=["P3D"])
    missing_label: Literal["ignore", "negative"]
    min_coverage: float
    retention: str | None
    alarm_tolerance: float
    seasonal: str | None


class ModelInService(BaseModel):
    model: str = Field(examples=["fraud-2027-01"])
    live_version: VersionNumber
    held: bool
    default: bool = Field(description="Whether this version also serves the requests that name no model.")


class CalibratorDetail(CalibratorSummary):
    classes: list[Label] | None
    models: list[ModelInService]


class Figures(BaseModel):
    log_loss: float | None = Field(examples=[0.33])
    brier: float | None = Field(examples=[0.1])
    ece: float | None = Field(examples=[0.01])
    max_group_smece: float | None = Field(
        default=None, description="With groups.", exclude_if=lambda value: value is None
    )


class Validation(BaseModel):
    """Measured on rows that the measured map was not fitted on."""

    before: Figures | None = Field(description="Of the raw scores. Null for margins.")
    after: Figures


class FitWarning(BaseModel):
    code: str = Field(examples=["few_positives"])
    detail: str


class CurvePoint(BaseModel):
    score: float
    probability: float


class LivePeriod(BaseModel):
    start: Time
    end: Time | None = Field(description="Null while the version is live.")


class _VersionFacts(BaseModel):
    name: str = Field(examples=["fraud"])
    version: VersionNumber
    live: bool = Field(description="Whether it serves now, if only for its own model.")
    method: str = Field(examples=["auto"])
    kind: Kind
    score_type: SentScoreType
    model: str | None
    rows: int = Field(examples=[20000])
    rows_digest: str | None = Field(description="The SHA-256 of the rows' values, whatever their format was.")
    fitted_from: Time | None = Field(description="The time of its oldest row, if the rows had times.")
    fitted_through: Time | None = Field(description="The time of its newest row, if the rows had times.")
    created_at: Time
    actor: str | None = Field(examples=["alice"])
    reason: str | None = Field(description="As the actor gave it.")
    live_from: Time | None = Field(description="When it last became live.")
    live_until: Time | None = Field(description="When that ended.")


class VersionSummary(_VersionFacts):
    """Flat, for tables. The figures are those of `validation`."""

    log_loss_before: float | None = None
    log_loss_after: float | None = None
    brier_before: float | None = None
    brier_after: float | None = None
    ece_before: float | None = None
    ece_after: float | None = None


class FitAnswer(_VersionFacts):
    options: dict[str, Any]
    columns: Headers | None = Field(default=None, description="For a table, which header was read as what.")
    validation: Validation | None = Field(description="Null where the rows are too few.")
    warnings: list[FitWarning]
    details: dict[str, Any] = Field(description="What the method found, such as a temperature.")
    decision: dict[str, Any] | None = Field(description="Its rule, its `threshold` and what to expect of it.")
    live_periods: list[LivePeriod]
    checksum: str = Field(description="The SHA-256 of the blob.")


class Version(FitAnswer):
    curve: list[CurvePoint] = Field(description="To plot. If multiclass, the top raw probability against confidence.")


class MethodDescription(BaseModel):
    name: str = Field(examples=["isotonic"])
    kinds: list[Kind]
    summary: str
    guarantees: list[str] = Field(description="Those that hold for every kind.")
    uses_groups: bool
    options: dict[str, Any] = Field(description="A JSON Schema of the options of all its kinds.")
    by_kind: dict[Kind, dict[str, Any]] = Field(description="`summary`, `guarantees` and `options` for each kind.")
