"""The limit on stock uvicorn: our codecs and our map, with no framework, routing, key, validation or metrics."""

import struct
from typing import Any

import msgspec
import numpy as np
import orjson

from benchmarks.speed.inputs import TRAINING_ROWS, Shape
from calibrd.fitting.pipeline import fit_calibrator
from calibrd.maps import load_map
from calibrd.server.processes.tuning import tune_process


class Scores(msgspec.Struct):
    scores: list[float]


decode = msgspec.json.Decoder(Scores).decode
isotonic = load_map(fit_calibrator(Shape(TRAINING_ROWS).sample(), "isotonic", {}).params)
tune_process()


async def app(scope: Any, receive: Any, send: Any) -> None:
    messages = [await receive()]
    while messages[-1]["more_body"]:
        messages.append(await receive())
    values = decode(b"".join([message["body"] for message in messages])).scores
    scores = np.frombuffer(struct.pack(f"{len(values)}d", *values))
    body = orjson.dumps({"probabilities": isotonic(scores, {}).probabilities}, option=orjson.OPT_SERIALIZE_NUMPY)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
