"""What each route takes: its scalar fields, and the columns of its batch.

The same definitions validate a JSON body, validate the query string of a table, and describe both in OpenAPI.
"""

from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

from calibrd.data.sample import ScoreType, WeightType
from calibrd.data.signature import Label
from calibrd.limits import MAX_INTEGER, NAME_PATTERN
from calibrd.numerics.bins import Strategy

Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
Version = Annotated[int, Meta(ge=1, le=MAX_INTEGER)]


class Form(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The fields that every route takes. Once a calibrator exists they can only repeat what it has."""

    required_columns: ClassVar[tuple[str, ...]] = ()
    optional_columns: ClassVar[tuple[str, ...]] = ()
    # Taken in JSON so that one object serves several routes, but never looked for in a table.
    unused_columns: ClassVar[tuple[str, ...]] = ()
    table_defaults: ClassVar[dict[str, Any]] = {}
    labels_may_be_missing: ClassVar[bool] = False

    score_type: ScoreType | None = None
    positive_label: Label | None = None
    classes: tuple[Label, ...] | None = None
    model: str | None = None
    weight_type: WeightType = "sampling"

    @classmethod
    def columns(cls) -> tuple[str, ...]:
        return cls.required_columns + cls.optional_columns + cls.unused_columns


class FitForm(Form, frozen=True, kw_only=True):
    required_columns = ("scores", "labels")
    optional_columns = ("weights", "groups")
    unused_columns = ("ids", "timestamps")

    method: Annotated[str, Meta(pattern=r"^[ -~]{1,64}$")] = "auto"
    options: dict[str, Any] | None = None
    promote: Literal["always", "never"] = "always"


class CalibrateForm(Form, frozen=True, kw_only=True):
    required_columns = ("scores",)
    optional_columns = ("weights", "groups", "ids", "timestamps")
    table_defaults: ClassVar[dict[str, Any]] = {"log": False}

    name: Name
    version: Version | None = None
    log: bool = True
    weight_type: Literal["sampling"] = "sampling"


class EvaluateForm(Form, frozen=True, kw_only=True):
    """Judges `scores` if it names a calibrator, and `probabilities` if not."""

    required_columns = ("labels",)
    optional_columns = ("scores", "probabilities", "weights", "groups")
    unused_columns = ("ids", "timestamps")

    name: Name | None = None
    version: Version | None = None
    bins: Annotated[int, Meta(ge=1)] = 10
    strategy: Strategy = "quantile"


class ObservationsForm(Form, frozen=True, kw_only=True):
    required_columns = ("scores", "labels")
    optional_columns = ("weights", "groups", "ids", "timestamps")
    labels_may_be_missing = True

    version: Version | None = None
    weight_type: Literal["sampling"] = "sampling"


class LabelsForm(Form, frozen=True, kw_only=True):
    required_columns = ("ids", "labels")
    optional_columns = ("weights", "timestamps")  # when each label was decided
    labels_may_be_missing = True

    weight_type: Literal["sampling"] = "sampling"


# Each column of a batch, and what it is called in a table unless `<that>_column` in the query string says otherwise.
TABLE_NAMES = {
    "scores": "score",
    "probabilities": "probability",
    "labels": "label",
    "weights": "weight",
    "groups": "group",
    "ids": "id",
    "timestamps": "timestamp",
}
REPEATABLE_COLUMNS = ("scores", "probabilities", "groups")
