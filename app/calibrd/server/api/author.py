"""Who is making a change, and why."""

from typing import Annotated

from fastapi import Depends, Query

from calibrd.server.api.dependencies import ActorDep
from calibrd.server.schemas.events import Author, Reason


async def _author(
    actor: ActorDep, reason: Annotated[Reason, Query(description="Why; it is kept with the event.")] = ""
) -> Author:
    return Author(actor, reason or None)


AuthorDep = Annotated[Author, Depends(_author)]
