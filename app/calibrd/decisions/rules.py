"""The rules by which a fit turns probabilities into decisions."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from calibrd.data.sample import Kind
from calibrd.errors import BadData

DEFAULT_CONFIDENCE = 0.9
TARGETS: dict[Kind, tuple[str, ...]] = {
    "binary": ("precision", "recall", "false_positive_rate", "costs", "top_share"),
    "multiclass": ("error_rate", "coverage"),
}
GUARANTEED = ("precision", "recall", "false_positive_rate", "error_rate")

Share = Annotated[float, Field(gt=0, lt=1)]
Cost = Annotated[float, Field(gt=0, le=1e300)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Costs(_Strict):
    false_positive: Cost
    false_negative: Cost


class Rule(_Strict):
    """One target, and the settings that go with it."""

    precision: Share | None = None
    recall: Share | None = None
    false_positive_rate: Share | None = None
    costs: Costs | None = None
    top_share: Share | None = None
    error_rate: Share | None = None
    coverage: Share | None = None
    confidence: float = Field(DEFAULT_CONFIDENCE, ge=0.5, lt=1)
    per_class: bool = False

    @property
    def name(self) -> str:
        return next(name for names in TARGETS.values() for name in names if getattr(self, name) is not None)

    @property
    def target(self) -> float:
        """The share that the rule asks for. `costs` has none."""
        return float(getattr(self, self.name))

    @property
    def fields(self) -> set[str]:
        """Those that apply to this rule."""
        settings = {"confidence"} if self.name in GUARANTEED else {"per_class"} if self.name == "coverage" else set()
        return {self.name, *settings}

    @property
    def needs_held_out(self) -> bool:
        """Whether the threshold rests on labels, which a map's own rows would flatter."""
        return self.costs is None and self.top_share is None

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(include=self.fields)


def parse_rule(decision: Mapping[str, Any] | None, kind: Kind) -> Rule | None:
    """The rule in a fit's `decision`."""
    if decision is None:
        return None
    choice = f"For {kind} scores it takes one of: {', '.join(TARGETS[kind])}."
    try:
        rule = Rule.model_validate(decision)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field = ".".join(["decision", *(str(part)[:64] for part in error["loc"])])
        if error["type"] == "extra_forbidden":
            raise BadData("unknown_field", f"{field} is not a field of a decision. {choice}", field) from None
        raise BadData("bad_decision", f"{field}: {error['msg']}.", field) from None
    given = rule.model_dump(exclude_unset=True, exclude_none=True).keys()
    targets = [name for names in TARGETS.values() for name in names if name in given]
    if len(targets) != 1 or targets[0] not in TARGETS[kind]:
        raise BadData("bad_decision", f"decision has {' and '.join(targets) or 'no target'}. {choice}", "decision")
    for name in given - rule.fields:
        raise BadData("bad_decision", f"{name} has no meaning beside {rule.name}. Leave it out.", f"decision.{name}")
    return rule


def rule_of(description: Mapping[str, Any] | None) -> Rule | None:
    """The rule behind a version's `decision`, for a later version to keep."""
    if description is None:
        return None
    return Rule.model_validate({key: value for key, value in description.items() if key in Rule.model_fields})
