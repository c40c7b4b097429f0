"""What routes ask FastAPI for."""

from typing import Annotated

from fastapi import Depends, Path, Request

from calibrd.data.batch import Upload
from calibrd.errors import BadData
from calibrd.limits import NAME_PATTERN
from calibrd.server.services.runtime import Services


# Asynchronous, or FastAPI would hand each to a thread.
async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _upload(request: Request) -> Upload:
    upload: Upload = request.scope["upload"]
    return upload


async def _actor(request: Request) -> str:
    actor: str = request.scope["actor"]
    return actor


async def refuse_unknown_parameters(request: Request) -> None:
    """A misspelt `from` or `from_version` must not be taken as absent."""
    route = request.scope["route"]
    if not request.query_params or not route.include_in_schema:
        return
    document = await request.app.document()
    operation = document["paths"][route.path_format]["get" if request.method == "HEAD" else request.method.lower()]
    known = [parameter["name"] for parameter in operation.get("parameters", ()) if parameter["in"] == "query"]
    for name in request.query_params:
        if name not in known:
            detail = f"`{name[:64]}` is not a query parameter of this route. It takes: {', '.join(known) or 'none'}."
            raise BadData("unknown_field", detail, name[:64])


ServicesDep = Annotated[Services, Depends(_services)]
UploadDep = Annotated[Upload, Depends(_upload)]
ActorDep = Annotated[str, Depends(_actor)]  # the name of the key, else its role
Name = Annotated[str, Path(pattern=NAME_PATTERN, description="The calibrator's name.", examples=["fraud"])]
