"""What the refit routes take and answer."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from calibrd.clock import Duration, duration_ms
from calibrd.cron import check_cron, check_timezone
from calibrd.server.schemas.common import RequestBody, Time
from calibrd.server.schemas.events import Change, Model, Outcome

Trigger = Literal["request", "schedule"]


def _check_positive(window: str) -> str:
    if duration_ms(window) == 0:
        raise ValueError("must be longer than zero")
    return window


class Refit(RequestBody):
    model_config = ConfigDict(json_schema_extra={"examples": [{"promote": "if_better"}]})

    window: Annotated[Duration, AfterValidator(_check_positive)] | None = Field(
        default=None, description="Ends at the label delay. By default 120 days, or 30 if a method is fitted afresh."
    )
    method: str | None = Field(
        default=None,
        description="By default the live map follows the drift; another method is fitted afresh.",
    )
    options: dict[str, Any] | None = Field(default=None, description="By default the live version's, if the method is.")
    promote: Literal["if_better", "always", "never"] = "if_better"
    model: Model | None = Field(default=None, description="The upstream model whose live version is refitted.")


class RefitRequest(Change, Refit):
    pass


class _TimedRefit(Refit):
    cron: Annotated[str, AfterValidator(check_cron)] = Field(max_length=256, description="Five fields.")
    timezone: Annotated[str, AfterValidator(check_timezone)] = Field(default="UTC", description="An IANA name.")


class ScheduleRequest(Change, _TimedRefit):
    model_config = ConfigDict(json_schema_extra={"examples": [{"cron": "30 4 * * *", "timezone": "Europe/Berlin"}]})


class Schedule(_TimedRefit):
    model_config = ConfigDict(json_schema_extra=None)

    next_run: Time


class Accepted(BaseModel):
    job: str = Field(examples=["5b1c0a3e9d0f4c6f8e2a7b64c1d09f35"])


class Job(BaseModel):
    id: str = Field(examples=["5b1c0a3e9d0f4c6f8e2a7b64c1d09f35"])
    name: str = Field(examples=["fraud"])
    model: str | None
    trigger: Trigger
    actor: str | None = Field(description="Who asked for it, or `schedule`.", examples=["alice"])
    state: Literal["queued", "running", "done", "failed"]
    outcome: Outcome | None
    reason: str | None
    version: int | None = Field(description="The version that the job stored, if any.")
    created_at: Time
    finished_at: Time | None
