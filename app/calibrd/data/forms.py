"""What each route takes: its scalar fields, and the columns of its batch.

The same definitions validate a JSON body, validate the query string of a table, and describe both in OpenAPI.
"""

from functools import cache
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

from calibrd.data.sample import Strategy, WeightType
from calibrd.data.signature import Label, SentScoreType
from calibrd.limits import MAX_INTEGER, NAME_PATTERN

Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
Version = Annotated[int, Meta(ge=1, le=MAX_INTEGER)]
Share = Annotated[float, Meta(ge=0, le=1)]
Promote = Literal["always", "never", "if_better", "model"]

_SCORES, _LABELS = [0.1, 0.2, 0.35, 0.6, 0.7, 0.9], [0, 0, 1, 0, 1, 1]


class Form(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The fields that every route takes. Once a calibrator exists they can only repeat what it has."""

    required_columns: ClassVar[tuple[str, ...]] = ()
    optional_columns: ClassVar[tuple[str, ...]] = ()
    # Taken in JSON so that one object serves several routes, but never looked for in a table.
    unused_columns: ClassVar[tuple[str, ...]] = ()
    table_defaults: ClassVar[dict[str, Any]] = {}
    labels_may_be_missing: ClassVar[bool] = False
    rows_may_be_absent: ClassVar[bool] = False  # a JSON body may have fields alone
    example: ClassVar[dict[str, Any]] = {}  # a body, for OpenAPI

    score_type: SentScoreType | None = None
    positive_label: Label | None = None
    classes: tuple[Label, ...] | None = None
    model: str | None = None
    weight_type: WeightType = "sampling"

    @classmethod
    @cache
    def columns(cls) -> tuple[str, ...]:
        return cls.required_columns + cls.optional_columns + cls.unused_columns


class FitForm(Form, frozen=True, kw_only=True):
    required_columns = ("scores", "labels")
    optional_columns = ("weights", "groups", "clusters", "timestamps")
    unused_columns = ("ids",)
    example: ClassVar[dict[str, Any]] = {"scores": _SCORES, "labels": _LABELS, "method": "auto"}

    method: Annotated[str, Meta(pattern=r"^[ -~]{1,64}$")] = "auto"
    options: dict[str, Any] | None = None
    promote: Promote | None = None
    decision: dict[str, Any] | None = None
    prevalence: Share | list[Share] | dict[str, Share] | None = None
    reason: Annotated[str, Meta(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")] | None = None


class CalibrateForm(Form, frozen=True, kw_only=True):
    required_columns = ("scores",)
    optional_columns = ("weights", "groups", "ids", "timestamps", "clusters", "excluded")
    table_defaults: ClassVar[dict[str, Any]] = {"log": False}
    example: ClassVar[dict[str, Any]] = {"name": "fraud", "scores": [0.05, 0.8]}

    name: Name
    version: Version | None = None
    log: bool | Literal["if_possible"] = True
    weight_type: Literal["sampling"] = "sampling"


class EvaluateForm(Form, frozen=True, kw_only=True):
    """Judges `scores` if it names a calibrator, and either `probabilities` or `scores` as they stand if not."""

    optional_columns = ("scores", "probabilities", "labels", "weights", "groups", "clusters")
    unused_columns = ("ids", "timestamps")
    example: ClassVar[dict[str, Any]] = {"probabilities": _SCORES, "labels": _LABELS, "bins": 3}

    name: Name | None = None
    version: Version | None = None
    bins: Annotated[int, Meta(ge=1)] = 10
    strategy: Strategy = "quantile"
    threshold: Share | None = None


class ObservationsForm(Form, frozen=True, kw_only=True):
    required_columns = ("scores", "labels")
    optional_columns = ("probabilities", "weights", "groups", "ids", "timestamps", "clusters", "excluded")
    labels_may_be_missing = True
    example: ClassVar[dict[str, Any]] = {"scores": [0.05, 0.8], "labels": [0, 1], "ids": ["order-1", "order-2"]}

    version: Version | None = None
    weight_type: Literal["sampling"] = "sampling"


class LabelsForm(Form, frozen=True, kw_only=True):
    required_columns = ("ids", "labels")
    optional_columns = ("weights", "timestamps", "excluded")  # the times are those at which the labels were decided
    labels_may_be_missing = True
    example: ClassVar[dict[str, Any]] = {"ids": ["order-1", "order-2"], "labels": [0, 1]}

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
    "clusters": "cluster",
    "excluded": "excluded",
}
REPEATABLE_COLUMNS = ("scores", "probabilities", "labels", "groups")
