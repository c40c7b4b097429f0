"""What the page's address asks for."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from calibrd.data.times import parse_time
from calibrd.limits import MAX_INTEGER
from calibrd.server.api.page.diagrams import Axes
from calibrd.server.api.page.windows import DEFAULT_PERIOD, Period, Window
from calibrd.server.schemas.monitoring import CalibratorState

Positive = Annotated[int, Field(ge=1, le=MAX_INTEGER)]

_PLACES_IN_LISTS = {"page", "groups_page", "versions_before", "events_before", "events"}


class View(BaseModel):
    # A misspelt `from` must not pass for none.
    model_config = ConfigDict(extra="forbid")

    search: str = ""
    show: CalibratorState | Literal["drifted"] | None = None
    page: Positive = 1

    name: str | None = None
    window: Period = DEFAULT_PERIOD
    start: str | None = Field(None, alias="from")
    end: str | None = Field(None, alias="to")
    version: Positive | Literal["all"] | None = None
    against: Positive | None = None
    axes: Axes | None = None
    groups_page: Positive = 1
    versions_before: Positive | None = None
    events_before: Annotated[int, Field(ge=1, le=2**53)] | None = None
    events: Literal["all"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too."""
        return {name: value for name, value in parameters.items() if value != ""}

    @property
    def chosen_version(self) -> int | None:
        return self.version if isinstance(self.version, int) else None

    def choose_window(self, label_delay: int, now: int) -> Window:
        start = None if self.start is None else parse_time(self.start, "from")
        end = None if self.end is None else parse_time(self.end, "to")
        return Window.of(self.window, start, end, label_delay, now)

    def parameters(self) -> dict[str, Any]:
        """Those that links carry on."""
        return self.model_dump(by_alias=True, exclude_defaults=True, exclude=_PLACES_IN_LISTS)
