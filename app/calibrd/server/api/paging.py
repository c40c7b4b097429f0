"""Lists come a page at a time, with a `Link` header to the next."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import Depends, Query, Request, Response

from calibrd.limits import MAX_INTEGER
from calibrd.server.api.links import link_to, route_path

T = TypeVar("T")


@dataclass
class Page:
    request: Request
    response: Response
    limit: Annotated[int, Query(ge=1, le=10_000, description="The most items to return.")] = 1000

    @property
    def to_fetch(self) -> int:
        """One more than fits, which shows whether another page follows."""
        return self.limit + 1

    def cut(self, items: list[T], key: Callable[[T], object]) -> list[T]:
        if len(items) > self.limit:
            following = self.request.url.include_query_params(after=key(items[self.limit - 1]))
            link = link_to(self.request.scope, route_path(self.request.scope), following.query)
            self.response.headers["Link"] = f'<{link}>; rel="next"'
        return items[: self.limit]


PageDep = Annotated[Page, Depends()]
AfterName = Annotated[str, Query(pattern=r"^[ -~]*$", description="Where the page starts; the `Link` header sets it.")]
AfterNumber = Annotated[
    int, Query(ge=0, le=MAX_INTEGER, description="Where the page starts; the `Link` header sets it.")
]
