"""Settings, read from `CALIBRD_*` environment variables."""

import base64
import re
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat, PositiveInt, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from calibrd.limits import Limits

Role = Literal["read", "serve", "admin"]
ROLES: tuple[Role, ...] = ("read", "serve", "admin")  # each may do all that those before it may

_KEY_ENTRY = re.compile(rf"({'|'.join(ROLES)})\s*(?:/\s*([\w.@+-]{{1,64}})\s*)?:\s*(.+)")


class Caller(NamedTuple):
    """Whoever holds a key. `actor` is what events call them: the key's name, else its role."""

    role: Role
    actor: str


class Settings(BaseSettings, Limits):
    """Everything that an operator can set. docs/reference/settings.md explains each."""

    model_config = SettingsConfigDict(env_prefix="CALIBRD_", env_ignore_empty=True, hide_input_in_errors=True)

    database_url: str = Field(default="sqlite:///calibrd.db", repr=False)
    api_keys: Annotated[dict[str, Caller], NoDecode] = Field(default={}, repr=False)
    auth: Literal["on", "off"] = "on"
    root_path: str = ""
    webhook_url: str | None = Field(default=None, repr=False)  # Slack's holds a secret
    webhook_secret: str | None = Field(default=None, repr=False)
    fit_processes: PositiveInt = 2
    max_buffered_bytes: PositiveInt | None = None
    max_pending_rows: PositiveInt = 1_000_000
    log_wait_seconds: PositiveFloat = 0.25
    body_timeout_seconds: PositiveFloat = 30
    job_timeout_seconds: PositiveFloat = 3600
    worker_timeout_seconds: PositiveFloat = 15

    @field_validator("api_keys", mode="before")
    @classmethod
    def _split_keys(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        callers: dict[str, tuple[str, str]] = {}
        for position, entry in enumerate(value.split(","), start=1):
            # The messages give a position, never the text: it would put a key in the logs.
            if not (parts := _KEY_ENTRY.fullmatch(entry.strip())):
                raise ValueError(
                    f"entry {position} must be ROLE:KEY or ROLE/NAME:KEY. The roles are admin, serve and read, and a "
                    "name has up to 64 letters, digits and . _ @ + -"
                )
            role, name, key = parts.groups()
            if name == "schedule":
                raise ValueError(f"entry {position} is named `schedule`, which events use for scheduled refits")
            if callers.setdefault(key, (role, name or role)) != (role, name or role):
                raise ValueError(f"entry {position} gives a key a second role or name")
        return callers

    @field_validator("root_path")
    @classmethod
    def _check_prefix(cls, path: str) -> str:
        if not re.fullmatch(r"(/[A-Za-z0-9._~-]+)*/?", path):
            raise ValueError("it must be a path such as /calibrd")
        return path.rstrip("/")

    @field_validator("webhook_url")
    @classmethod
    def _check_address(cls, url: str | None) -> str | None:
        if url is not None and not (urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname):
            raise ValueError("it must be an address that starts with https:// or http://")
        return url

    @field_validator("webhook_secret")
    @classmethod
    def _check_secret(cls, secret: str | None) -> str | None:
        with suppress(ValueError):
            if secret is None or base64.b64decode(secret.removeprefix("whsec_"), validate=True):
                return secret
        raise ValueError("it must be base64, as from: echo whsec_$(openssl rand -base64 32)")
