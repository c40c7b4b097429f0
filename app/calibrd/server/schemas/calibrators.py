"""What the calibrator routes take and answer."""

from typing import Any, Literal, Self

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from calibrd.clock import Duration, iso
from calibrd.data.sample import Kind, ScoreType
from calibrd.data.signature import Label
from calibrd.server.schemas.common import RequestBody, Time, VersionNumber
from calibrd.server.store.calibrators import StoredCalibrator


class CalibratorSettings(RequestBody):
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


class Promotion(RequestBody):
    version: VersionNumber


class Rollback(RequestBody):
    from_version: VersionNumber | None = Field(
        default=None, description="Refuse if this version is no longer the live one."
    )


class CalibratorSummary(BaseModel):
    name: str = Field(examples=["fraud"])
    kind: Kind
    score_type: ScoreType
    class_count: int | None
    positive_label: Label | None
    created_at: Time
    live_version: int | None = Field(examples=[3])
    held: bool = Field(description="After a rollback: no refit promotes until a promote or a fit does.")
    label_delay: str = Field(examples=["P3D"])
    missing_label: Literal["ignore", "negative"]
    min_coverage: float
    retention: str | None
    alarm_tolerance: float

    @classmethod
    def of(cls, calibrator: StoredCalibrator) -> Self:
        owners = (calibrator, calibrator.signature)
        fields = {key: getattr(owner, key) for key in cls.model_fields for owner in owners if hasattr(owner, key)}
        return cls.model_validate(fields | {"created_at": iso(calibrator.created_at)})


class CalibratorDetail(CalibratorSummary):
    classes: list[Label] | None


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


class _VersionFacts(BaseModel):
    name: str = Field(examples=["fraud"])
    version: VersionNumber
    live: bool
    method: str = Field(examples=["auto"])
    kind: Kind
    score_type: ScoreType
    model: str | None
    rows: int = Field(examples=[20000])
    created_at: Time
    fitted_through: Time | None = Field(description="For a refit, the time of its newest row.")


def _facts(calibrator: StoredCalibrator, row: sa.Row[Any]) -> dict[str, Any]:
    return {
        **row._mapping,
        "name": calibrator.name,
        "version": row.number,
        "live": row.number == calibrator.live_version,
        "kind": calibrator.signature.kind,
        "score_type": calibrator.signature.score_type,
        "created_at": iso(row.created_at),
        "fitted_through": None if row.fitted_through is None else iso(row.fitted_through),
    }


class VersionSummary(_VersionFacts):
    """Flat, for tables. The figures are those of `validation`."""

    log_loss_before: float | None = None
    log_loss_after: float | None = None
    brier_before: float | None = None
    brier_after: float | None = None
    ece_before: float | None = None
    ece_after: float | None = None

    @classmethod
    def of(cls, calibrator: StoredCalibrator, row: sa.Row[Any]) -> Self:
        validation = row.findings["validation"] or {}
        figures = {f"{key}_{when}": value for when, side in validation.items() for key, value in (side or {}).items()}
        return cls(**_facts(calibrator, row), **figures)


class FitAnswer(_VersionFacts):
    options: dict[str, Any]
    validation: Validation | None = Field(description="Null where the rows are too few.")
    warnings: list[FitWarning]
    details: dict[str, Any] = Field(description="What the method found, such as a temperature.")
    checksum: str = Field(description="The SHA-256 of the blob.")

    @classmethod
    def of(cls, calibrator: StoredCalibrator, row: sa.Row[Any]) -> Self:
        return cls(**_facts(calibrator, row), **row.findings)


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
