"""Settings, read from `CALIBRD_*` environment variables."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from calibrd.limits import Limits

Role = Literal["read", "serve", "admin"]
ROLES: tuple[Role, ...] = ("read", "serve", "admin")  # each may do all that those before it may


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(env_prefix="CALIBRD_", env_ignore_empty=True, hide_input_in_errors=True)

    database_url: str = Field(default="sqlite:///calibrd.db", repr=False)
    api_keys: Annotated[dict[str, Role], NoDecode] = Field(default={}, repr=False)
    auth: Literal["on", "off"] = "on"
    fit_processes: PositiveInt = 2
    max_buffered_bytes: PositiveInt | None = None
    max_pending_rows: PositiveInt = 100_000
    body_timeout_seconds: PositiveFloat = 30
    job_timeout_seconds: PositiveFloat = 3600
    worker_timeout_seconds: PositiveFloat = 15

    @field_validator("api_keys", mode="before")
    @classmethod
    def _split_keys(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        roles: dict[str, str] = {}
        for position, entry in enumerate(value.split(","), start=1):
            role, _, key = (part.strip() for part in entry.partition(":"))
            # The message gives a position, never the text: it would put a key in the logs.
            if role not in ROLES or not key:
                raise ValueError(f"entry {position} must be admin:KEY, serve:KEY or read:KEY")
            if roles.setdefault(key, role) != role:
                raise ValueError(f"entry {position} gives a key a second role")
        return roles
