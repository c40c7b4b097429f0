"""FastAPI, pydantic and scikit-learn as they are usually written, with no thread hand-over and no middleware."""

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks.speed.servers.model import isotonic

app = FastAPI()
model = isotonic()


class Scores(BaseModel):
    scores: list[float]


class Probabilities(BaseModel):
    probabilities: list[float]


@app.post("/calibrate")
async def calibrate(request: Scores) -> Probabilities:
    return Probabilities(probabilities=model.predict(np.array(request.scores)).tolist())
