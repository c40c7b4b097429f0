"""What a comparison of two versions answers."""

from pydantic import BaseModel, Field

from calibrd.data.batch import Headers


class VersionComparison(BaseModel):
    """Shares are of the rows' weight. A pair holds the old version's figure, then the new one's."""

    name: str = Field(examples=["fraud"])
    versions: list[int] = Field(examples=[[3, 4]])
    columns: Headers | None = Field(default=None, description="For a table, which header was read as what.")
    rows: int = Field(examples=[100_000])
    selected: list[float] = Field(description="The share that each version selects.", examples=[[0.005, 0.0115]])
    selected_rows: list[int] = Field(examples=[[500, 1150]])
    flipped: float = Field(description="The share whose decision, class or set differs.", examples=[0.0065])
    flipped_rows: int = Field(examples=[650])
    added_rows: int = Field(description="Selected by the new version alone.", examples=[650])
    dropped_rows: int = Field(description="Selected by the old version alone.", examples=[0])
    mean_change: float | None = Field(description="Binary: the new probability less the old.", examples=[0.004])
    mean_absolute_change: float = Field(description="If multiclass, half the sum over the classes.", examples=[0.004])
    max_absolute_change: float = Field(examples=[0.17])
