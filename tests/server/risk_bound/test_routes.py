import asyncio

import httpx
import pytest
from fastapi import FastAPI
from pydantic import ValidationError

from calibrd.server.api.routes.risk_bound import RiskBoundRequest, router

SQUARED = {"family": "margin", "loss": "squared", "classes": 2, "excess_risk": 1e-6}


def ask(body):
    app = FastAPI()
    app.include_router(router)

    async def post():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
            return (await client.post("/risk-bound", json=body)).raise_for_status().json()

    return asyncio.run(post())


def test_the_noise_condition_tightens_the_bound():
    answer = ask(SQUARED | {"noise": {"alpha": 0.5, "c": 2}})
    assert (answer["excess_error_bound"], answer["bound_without_noise"]) == pytest.approx((4e-4, 1e-3))


@pytest.mark.parametrize("noise", [None, {"alpha": 0, "c": 2}, {"alpha": 1, "c": 1e308}])
def test_the_noise_condition_never_loosens_the_bound(noise):
    assert ask(SQUARED | {"noise": noise})["excess_error_bound"] == pytest.approx(1e-3)


def test_an_unproven_bound_says_so():
    assert ask(SQUARED)["proven"]
    assert not ask(SQUARED | {"family": "lee_lin_wahba", "loss": "logistic", "classes": 3})["proven"]


@pytest.mark.parametrize(
    "change",
    [
        {"excess_risk": -0.1},
        {"excess_risk": float("nan")},
        {"excess_risk": float("inf")},
        {"excess_risk": "0.1"},
        {"classes": 1},
        {"classes": True},
        {"noise": {"alpha": 1.5, "c": 1}},
        {"noise": {"alpha": 0.5, "c": 0}},
        {"risk": 1},
    ],
)
def test_bad_fields_are_refused_by_name(change):
    with pytest.raises(ValidationError) as refusal:
        RiskBoundRequest.model_validate(SQUARED | change)
    assert refusal.value.errors()[0]["loc"][0] in change
