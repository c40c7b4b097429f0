"""How much one request may hold. Each field is also a `CALIBRD_*` setting."""

import os
import sys
from functools import cache

from pydantic import BaseModel, PositiveInt, ValidationError

from calibrd.errors import BadData

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$"
MAX_INTEGER = 2**31 - 1  # what an integer column holds


class Limits(BaseModel):
    max_body_bytes: PositiveInt = 256 * 2**20
    max_score_values: PositiveInt = 50_000_000
    max_classes: PositiveInt = 10_000
    max_groups: PositiveInt = 1_000
    max_bins: PositiveInt = 1_000
    max_id_length: PositiveInt = 256
    max_name_length: PositiveInt = 128


@cache
def local_limits() -> Limits:
    """For the library and the commands that need no service, where the memory is the caller's own to spend."""
    values: dict[str, int | str] = {
        "max_body_bytes": sys.maxsize,
        "max_score_values": sys.maxsize,
        "max_groups": 10_000,
    }
    variables = {name: f"CALIBRD_{name.upper()}" for name in Limits.model_fields}
    values |= {name: os.environ[variable] for name, variable in variables.items() if variable in os.environ}
    try:
        return Limits.model_validate(values)
    except ValidationError as error:
        variable = variables[str(error.errors()[0]["loc"][0])]
        raise BadData(
            "bad_setting", f"{variable} is {os.environ[variable]!r}, but must be a positive integer."
        ) from None
