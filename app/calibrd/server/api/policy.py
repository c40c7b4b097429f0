"""What a route declares about itself: who may call it, and how large a body it takes."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

from fastapi.routing import APIRoute

from calibrd.server.settings import Role

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


class RoutePolicy(NamedTuple):
    role: Role | Literal["anyone"]
    body: Literal["small", "batch"] = "small"


def allow(
    role: Role | Literal["anyone"], *, body: Literal["small", "batch"] = "small"
) -> Callable[[Endpoint], Endpoint]:
    """Declares the least role that may call a route, which the gateway checks before it reads the body.

    A small body is JSON of up to 64 KiB, which FastAPI parses. A batch may be as large as `CALIBRD_MAX_BODY_BYTES`,
    and reaches the route unparsed, as `UploadDep`.
    """

    def declare(endpoint: Endpoint) -> Endpoint:
        vars(endpoint)["policy"] = RoutePolicy(role, body)
        return endpoint

    return declare


def policy_of(route: APIRoute) -> RoutePolicy:
    """A route that declares nothing is for admins alone, so a new one is safe by default."""
    return getattr(route.endpoint, "policy", RoutePolicy("admin"))
