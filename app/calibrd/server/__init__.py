"""The REST service. Its ASGI application is `calibrd.server:app`."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    # Built on first use, as workers and child processes import this package and have no need of FastAPI.
    if name == "app":
        return import_module("calibrd.server.api.application").app
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
