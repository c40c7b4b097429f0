"""Reading a file in this process, as the service would read it."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

import orjson

from calibrd.data.batch import Batch, Upload
from calibrd.formats.containers import open_body
from calibrd.formats.decode import decode
from calibrd.formats.fields import F
from calibrd.limits import LOCAL_LIMITS


def read_file(
    path: str | os.PathLike[str],
    form_type: type[F],
    query: Mapping[str, Any],
    *,
    file_format: str | None = None,
    encoding: str | None = None,
) -> tuple[F, Batch]:
    """The form and the batch of anything that `containers.open_body` opens.

    `query` has the form's fields and options such as `score_column`. A list is a repeated option, and None is left out.
    """
    parameters = {
        key: orjson.dumps(value)
        if isinstance(value, dict) or (key == "prevalence" and isinstance(value, list))
        else value
        for key, value in query.items()
        if value is not None
    }
    with open_body(path, file_format, encoding) as (file, headers):
        coding = headers.get("content-encoding", "")
        upload = Upload(file.read(), headers["content-type"], coding, urlencode(parameters, doseq=True))
    return decode(upload, form_type, LOCAL_LIMITS)
