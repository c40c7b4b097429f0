"""Links are relative, so they hold under any path prefix that a proxy adds, whether or not the service knows of it."""

from urllib.parse import quote

from starlette.types import Scope


def route_path(scope: Scope) -> str:
    """The request's path without the prefix."""
    path: str = scope["path"]
    prefix = scope.get("root_path")
    return path[len(prefix) :] if prefix and f"{path}/".startswith(f"{prefix}/") else path


def way_to_root(scope: Scope) -> str:
    """The relative reference from the request's address to the service's own `/`."""
    return "../" * (route_path(scope).count("/") - 1) or "./"


def link_to(scope: Scope, path: str, query: str) -> str:
    """The relative reference from the request's address to one of the service's paths."""
    reference = way_to_root(scope) + quote(path.lstrip("/"))
    return f"{reference}?{query}" if query else reference
