"""What the routes' schemas share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from calibrd.limits import MAX_INTEGER

VersionNumber = Annotated[int, Field(ge=1, le=MAX_INTEGER, examples=[3])]
Time = Annotated[str, Field(examples=["2027-01-04T09:00:00Z"], json_schema_extra={"format": "date-time"})]


class RequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
