"""FastAPI, scikit-learn and one durable SQLAlchemy statement for each request, as they are usually written."""

import os
import time

import numpy as np
import sqlalchemy as sa
from fastapi import FastAPI
from pydantic import BaseModel

from benchmarks.speed.servers.model import isotonic

url = os.environ["DATABASE_URL"].replace("postgresql:", "postgresql+psycopg:")
engine = sa.create_engine(url, connect_args={"timeout": 60} if url.startswith("sqlite") else {}, pool_timeout=120)
predictions = sa.Table(
    "predictions",
    sa.MetaData(),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("time", sa.Double),
    sa.Column("score", sa.Double),
    sa.Column("probability", sa.Double),
    sa.Column("label", sa.Integer),
)
with engine.connect() as setup:
    if url.startswith("sqlite"):
        setup.exec_driver_sql("PRAGMA journal_mode=WAL")  # synchronous stays FULL, so a commit is durable
    predictions.metadata.create_all(setup)
    setup.commit()
set_label = predictions.update().where(predictions.c.id == sa.bindparam("key"))

app = FastAPI()
model = isotonic()


class Scores(BaseModel):
    scores: list[float]
    ids: list[str]


class Probabilities(BaseModel):
    probabilities: list[float]
    ids: list[str]


class Labels(BaseModel):
    ids: list[str]
    labels: list[int]


@app.get("/readyz")
def ready() -> bool:
    return True


@app.post("/calibrate")
def calibrate(request: Scores) -> Probabilities:
    probabilities, now = model.predict(np.array(request.scores)).tolist(), time.time()
    rows = zip(request.ids, request.scores, probabilities, strict=True)
    with engine.begin() as connection:
        connection.execute(
            predictions.insert(), [{"id": key, "time": now, "score": s, "probability": p} for key, s, p in rows]
        )
    return Probabilities(probabilities=probabilities, ids=request.ids)


@app.post("/calibrators/{name}/labels")
def add_labels(name: str, request: Labels) -> dict[str, int]:
    rows = [{"key": key, "label": label} for key, label in zip(request.ids, request.labels, strict=True)]
    with engine.begin() as connection:
        return {"matched": connection.execute(set_label, rows).rowcount}
