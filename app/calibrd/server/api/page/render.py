"""Templates into responses."""

import base64
import hashlib
import shlex
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from fastapi.responses import HTMLResponse

from calibrd import __version__
from calibrd.metrics.table import METRICS, metric_names
from calibrd.server.api.page.formats import FILTERS
from calibrd.server.api.page.windows import PERIODS

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, context: dict[str, Any], status: int = 200) -> HTMLResponse:
    digest = base64.b64encode(hashlib.sha256(_stylesheet().encode()).digest()).decode()
    policy = (
        f"default-src 'none'; style-src 'sha256-{digest}'; img-src data:; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    )
    headers = {"Content-Security-Policy": policy, "Cache-Control": "no-store", "Referrer-Policy": "no-referrer"}
    return HTMLResponse(_templates().get_template(template).render(context), status, headers)


@cache
def _stylesheet() -> str:
    return "".join(
        (files(__package__) / "styles" / f"{name}.css").read_text(encoding="utf-8") for name in ("page", "charts")
    )


@cache
def _templates() -> "Environment":
    import jinja2  # on the first visit, so that the service starts sooner

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters.update(FILTERS, shell_quoted=shlex.quote)
    templates.globals.update(stylesheet=_stylesheet(), release=__version__, periods=PERIODS, link=_link)
    templates.globals.update(metrics=METRICS, metric_names=metric_names)
    return templates


def _link(current: dict[str, Any] | None = None, **changes: Any) -> str:
    """Relative, so that the page works under any prefix that a proxy gives it."""
    return "./?" + urlencode({key: value for key, value in {**(current or {}), **changes}.items() if value})
