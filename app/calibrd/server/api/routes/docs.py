"""The OpenAPI document, and Swagger UI on it. Keys are typed into that page, so it runs only what we serve."""

import base64
import hashlib
from importlib.resources import files
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse

from calibrd.server.api.policy import allow

router = APIRouter(include_in_schema=False)

# The server's address is worked out from the page's own, which is right under any path prefix. It leaves out a user
# name and password that were typed into the address bar, as `fetch` refuses those.
_SCRIPT = """
const root = location.origin + location.pathname.replace(/\\/docs$/, "");
fetch(root + "/openapi.json").then((answer) => answer.json()).then((spec) => SwaggerUIBundle({
  spec: {...spec, servers: [{url: root}]}, dom_id: "#api", deepLinking: true, validatorUrl: null,
}));
"""
_PAGE = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>calibrd API</title><link rel="icon" href="data:,"><link rel="stylesheet" href="docs/swagger-ui.css">
<div id="api"></div><script src="docs/swagger-ui-bundle.js"></script><script>{_SCRIPT}</script></html>
"""
_SCRIPT_DIGEST = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
_POLICY = (
    f"default-src 'self'; script-src 'self' 'sha256-{_SCRIPT_DIGEST}'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'"
)


@router.get("/openapi.json")
@allow("read")
async def read_openapi(request: Request) -> JSONResponse:
    prefix = request.scope.get("root_path")
    return JSONResponse(await request.app.document() | ({"servers": [{"url": prefix}]} if prefix else {}))


@router.get("/docs")
@allow("read")
async def read_docs() -> HTMLResponse:
    return HTMLResponse(_PAGE, headers={"Content-Security-Policy": _POLICY})


@router.get("/docs/{asset}")
@allow("read")
async def read_asset(asset: Literal["swagger-ui.css", "swagger-ui-bundle.js"]) -> FileResponse:
    path = files("fastapi_offline") / "static" / asset
    return FileResponse(str(path), headers={"Cache-Control": "private, max-age=3600"})
