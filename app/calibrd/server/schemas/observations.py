"""What the observation routes answer."""

from typing import Annotated

from pydantic import BaseModel, Field

from calibrd.data.batch import Headers
from calibrd.data.signature import Label

Columns = Annotated[
    Headers | None,
    Field(description="For a table: which header was read as what.", exclude_if=lambda columns: columns is None),
]


class Stored(BaseModel):
    stored: int = Field(description="Rows that are now stored; an erased id is not.", examples=[5000])
    batch: int = Field(description="Deleting this batch undoes the upload.", examples=[12])
    columns: Columns = None


class LabelCounts(BaseModel):
    matched: int = Field(default=0, description="A first label for a logged prediction.", examples=[980])
    repeated: int = Field(default=0, description="The label that was already there, or one older than it.")
    corrected: int = Field(default=0, description="A different label or weight, which replaces the earlier one.")
    waiting: int = Field(default=0, description="No prediction yet; joined when it comes.", examples=[20])
    erased: int = Field(default=0, description="The id was erased, so the label was not kept.")
    skipped: int = Field(default=0, description="A blank label in a table.")
    columns: Columns = None


class Prediction(BaseModel):
    id: str = Field(examples=["payment-1041"])
    score: float | list[float] = Field(examples=[0.93])
    probability: float | list[float] = Field(examples=[0.71])
    predicted: Label | None
    confidence: float | None
    version: int
    timestamp: str = Field(examples=["2027-01-04T09:00:00Z"])
    label: Label | None = Field(description="Null until one arrives, and if the row is excluded.")
    excluded: bool
    weight: float
    groups: dict[str, str]
    model: str | None
