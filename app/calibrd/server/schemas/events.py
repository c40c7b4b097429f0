"""An event, and who caused it."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BaseModel, Field

from calibrd.server.schemas.common import RequestBody, Time

EventType = Literal[
    "fit",
    "promotion",
    "rollback",
    "refit",
    "settings",
    "schedule",
    "undo",
    "erasure",
    "expiry",
    "alarm_on",
    "alarm_off",
    "model_dropped",
    "delete",
]
Outcome = Literal["promoted", "stored", "kept", "skipped"]

STORABLE_TEXT = r"^[^\x00]*$"  # PostgreSQL's text cannot hold a NUL
Reason = Annotated[str, Field(max_length=1000, pattern=STORABLE_TEXT, examples=["Complaints since Monday"])]
Model = Annotated[str, Field(min_length=1, max_length=1000, pattern=STORABLE_TEXT, examples=["fraud-2027-01"])]


class Author(NamedTuple):
    """Who made a change, and why. Neither is known of what the service does by itself, such as raising an alarm."""

    actor: str | None = None
    reason: str | None = None

    def because(self, reason: str | None) -> Self:
        return self._replace(reason=reason or self.reason)


NOBODY = Author()


class Change(RequestBody):
    """The body of an admin's request."""

    reason: Reason | None = Field(default=None, description="Why; it is kept with the event.")


class Event(BaseModel):
    id: int
    name: str = Field(examples=["fraud"])
    time: Time
    type: EventType
    version: int | None
    model: str | None
    outcome: Literal[Outcome, "failed"] | None = Field(description="Of a refit.")
    text: str = Field(examples=["Version 3 is live, in place of version 2."])
    actor: str | None = Field(description="The key's name, else its role, or `schedule`.", examples=["alice"])
    reason: str | None = Field(description="As the actor gave it.")
