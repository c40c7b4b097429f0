"""How much one request may hold. Each field is also a `CALIBRD_*` setting."""

import os
import sys

from pydantic import BaseModel, PositiveInt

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


def _from_environment() -> dict[str, int]:
    """An import must not fail, so a value that is not a positive integer is left for `calibrd serve` to refuse."""
    texts = {name: os.environ.get(f"CALIBRD_{name.upper()}", "").strip() for name in Limits.model_fields}
    return {name: int(text) for name, text in texts.items() if text.isdecimal() and int(text) > 0}


# For the library and the commands that need no service, where the memory is the caller's own to spend.
LOCAL_LIMITS = Limits(max_body_bytes=sys.maxsize, max_score_values=sys.maxsize, max_groups=10_000).model_copy(
    update=_from_environment()
)
