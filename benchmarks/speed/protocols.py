"""How each server is asked to calibrate, and how its answer is read."""

from collections.abc import Callable
from typing import NamedTuple

import grpc
import numpy as np
import orjson
import pyarrow as pa

from benchmarks.speed.bodies import group_columns, post
from benchmarks.speed.launch import Running
from benchmarks.speed.wire import Request, sender
from calibrd.data.sample import Floats, Sample

_ARROW_SIZES = 1000
_ARROW_SCORES_HELD = 10**7  # in all the requests that are prepared for one case


class Caller(NamedTuple):
    server: Running
    send: Callable[[int], bytes]  # so many times, giving the last answer
    read: Callable[[bytes], object]  # the probabilities in an answer


def _over_http(server: Running, request: Request, read: Callable[[bytes], object]) -> Caller:
    return Caller(server, sender(server.port, request), read)


def _probabilities(answer: bytes) -> object:
    return orjson.loads(answer)["probabilities"]


def calibrd_json(server: Running, name: str, sample: Sample) -> Caller:
    columns = {"scores": sample.scores} | group_columns(sample.groups)
    return _over_http(server, post("/calibrate", "JSON", columns, name=name), _probabilities)


def calibrd_arrow(server: Running, name: str, scores: Floats) -> Caller:
    """Batches come in many sizes, which average that of `scores`, as real ones do. The first is `scores` itself."""
    reach = min(_ARROW_SIZES, _ARROW_SCORES_HELD // len(scores)) // 2
    sizes = [len(scores) + change for change in sorted(range(-reach, reach + 1), key=abs)]
    requests = [post("/calibrate", "Arrow", {"scores": np.resize(scores, size)}, name=name) for size in sizes]
    return Caller(
        server,
        sender(server.port, *requests),
        lambda answer: pa.ipc.open_stream(answer).read_all()["probability"].to_numpy(),
    )


def plain_json(server: Running, scores: Floats, read: Callable[[bytes], object] = _probabilities) -> Caller:
    return _over_http(server, post("/calibrate", "JSON", {"scores": scores}), read)


def bentoml_json(server: Running, scores: Floats) -> Caller:
    return plain_json(server, scores, orjson.loads)


def bentoml_file(server: Running, scores: Floats) -> Caller:
    boundary = "b" * 32
    head = f'--{boundary}\r\nContent-Disposition: form-data; name="scores"; filename="scores"\r\n\r\n'
    body = head.encode() + scores.tobytes() + f"\r\n--{boundary}--\r\n".encode()
    request = Request("POST", "/calibrate_file", body, f"multipart/form-data; boundary={boundary}")
    return _over_http(server, request, np.frombuffer)


def mlserver_json(server: Running, scores: Floats) -> Caller:
    tensor = {"name": "scores", "shape": scores.shape, "datatype": "FP64", "data": scores}
    request = post("/v2/models/isotonic/infer", "JSON", {"inputs": [tensor]})
    return _over_http(server, request, lambda answer: orjson.loads(answer)["outputs"][0]["data"])


def mlserver_grpc(server: Running, scores: Floats, datatype: str) -> Caller:
    """The Open Inference Protocol with raw contents: an FP64 tensor, or the same bytes as one BYTES element."""
    raw, length = scores.tobytes(), len(scores)
    if datatype == "BYTES":
        raw, length = len(raw).to_bytes(4, "little") + raw, 1
    tensor = _field(1, b"scores") + _field(2, datatype.encode()) + _field(3, _varint(length))
    request = _field(1, b"isotonic") + _field(5, tensor) + _field(7, raw)
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]

    def send(count: int) -> bytes:
        with grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}", options) as channel:
            infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")
            for _ in range(count):
                answer = infer(request)
        return answer

    return Caller(server, send, lambda answer: np.frombuffer(answer[-scores.nbytes :]))  # raw contents come last


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field. MLServer's own message classes cannot be installed beside calibrd."""
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
