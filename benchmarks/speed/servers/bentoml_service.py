"""A BentoML service. Its public server refuses pickled bodies, so its one binary protocol is a file upload."""

from pathlib import Path

import bentoml
import numpy as np

from benchmarks.speed.servers.model import isotonic


@bentoml.service(workers=1, metrics={"enabled": False}, logging={"access": {"enabled": False}})
class Isotonic:
    def __init__(self) -> None:
        self._model = isotonic()

    @bentoml.api
    async def calibrate(self, scores: list[float]) -> list[float]:
        return self._model.predict(np.array(scores)).tolist()

    @bentoml.api
    async def calibrate_file(self, scores: Path) -> bytes:
        return self._model.predict(np.fromfile(scores)).tobytes()
