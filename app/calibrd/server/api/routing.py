"""Finds a request's route before its body is read, since the route says who may send one, and how large."""

from inspect import iscoroutinefunction
from typing import NamedTuple

from fastapi.routing import APIRoute

from calibrd.server.api.policy import RoutePolicy, policy_of


class Destination(NamedTuple):
    """`method` and `template` label the request's metrics, so they never hold a request's own text."""

    method: str
    template: str
    policy: RoutePolicy
    uses_database: bool = False
    calibrator: str | None = None


NOWHERE = Destination("other", "other", RoutePolicy("read"))


class RouteTable:
    """Matches as FastAPI does: by the same patterns, in the same order."""

    def __init__(self, routes: list[APIRoute]) -> None:
        # A route that is not `async` runs in a thread, because it waits for the database.
        self._routes = [
            (
                route.path_regex,
                Destination(method, route.path_format, policy_of(route), not iscoroutinefunction(route.endpoint)),
            )
            for route in routes
            for method in route.methods or ()
        ]

    def find(self, method: str, path: str) -> Destination:
        method = "GET" if method == "HEAD" else method
        for pattern, destination in self._routes:
            if destination.method == method and (match := pattern.match(path)):
                return destination._replace(calibrator=match.groupdict().get("name"))
        return NOWHERE

    def methods_at(self, path: str) -> list[str]:
        methods = {destination.method for pattern, destination in self._routes if pattern.match(path)}
        return sorted(methods | {"HEAD"} if "GET" in methods else methods)
