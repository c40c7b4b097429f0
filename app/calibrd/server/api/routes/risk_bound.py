"""`POST /risk-bound`."""

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from calibrd.metrics.risk_bound import Family, Loss, calibration_function, fast_rate_bound, plain_bound
from calibrd.server.api.policy import allow

router = APIRouter(tags=["evaluate"])


class Noise(BaseModel):
    """The Mammen-Tsybakov condition: a classifier of excess error r misses the best class with chance ≤ c·r^alpha."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    alpha: float = Field(ge=0, le=1)
    c: float = Field(gt=0)


class RiskBoundRequest(BaseModel):
    model_config = Noise.model_config | ConfigDict(
        json_schema_extra={
            "examples": [
                {"family": "log_loss", "classes": 10, "excess_risk": 0.01},
                {
                    "family": "margin",
                    "loss": "squared",
                    "classes": 2,
                    "excess_risk": 1e-6,
                    "noise": {"alpha": 0.5, "c": 2},
                },
            ]
        }
    )

    family: Family = Field(description="How the surrogate loss is built from the scores.")
    loss: Loss | None = Field(None, description="Needed by `margin`, `one_vs_all`, `lee_lin_wahba` and `zhang`.")
    classes: int = Field(ge=2, description="The number of classes.")
    excess_risk: float = Field(ge=0, description="The mean surrogate loss, less the least that any function attains.")
    noise: Noise | None = Field(None, description="An assumption on the data that can tighten the bound.")


class RiskBound(BaseModel):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "excess_error_bound": 0.0004,
                    "bound_without_noise": 0.001,
                    "calibration_function": "ε²",
                    "proven": True,
                }
            ]
        }
    )

    excess_error_bound: float = Field(description="The error rate is at most this far above the best possible.")
    bound_without_noise: float = Field(description="The bound that holds whether or not `noise` is true.")
    calibration_function: str = Field(description="δ(ε), the function that was inverted.")
    proven: bool = Field(description="False where δ has only been checked numerically.")


@router.post("/risk-bound", summary="Bound the excess error rate from the excess surrogate risk")
@allow("read")
async def risk_bound(request: RiskBoundRequest) -> RiskBound:
    """Answers 422, with the reason, for a loss that has no known bound."""
    function = calibration_function(request.family, request.loss, request.classes)
    bound = plain = plain_bound(function.delta, request.excess_risk)
    if noise := request.noise:
        bound = min(plain, fast_rate_bound(function.delta, request.excess_risk, alpha=noise.alpha, c=noise.c))
    return RiskBound(
        excess_error_bound=bound,
        bound_without_noise=plain,
        calibration_function=function.formula,
        proven=function.proven,
    )
