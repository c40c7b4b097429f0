"""A custom MLServer runtime, which does less per request than the stock one for scikit-learn."""

import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput

from benchmarks.speed.servers.model import isotonic


class Isotonic(MLModel):
    async def load(self) -> bool:
        self._model = isotonic()
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        scores = payload.inputs[0]
        if scores.datatype == "BYTES":  # the whole array as one string, which MLServer does not unpack into a list
            packed = self._model.predict(np.frombuffer(scores.data[0])).tobytes()
            output = ResponseOutput(name="probabilities", shape=[1], datatype="BYTES", data=[packed])
        else:
            output = NumpyCodec.encode_output("probabilities", self._model.predict(NumpyCodec.decode_input(scores)))
        return InferenceResponse(model_name=self.name, outputs=[output])
