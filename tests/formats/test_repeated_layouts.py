"""The short cuts for bodies of plain numbers give what the general code gives."""

import json

import numpy as np
import pyarrow as pa
import pytest

from calibrd.data.batch import Upload
from calibrd.data.forms import CalibrateForm
from calibrd.data.sample import Calibrated
from calibrd.data.signature import Signature
from calibrd.errors import BadData, TooLarge
from calibrd.formats.decode import decode
from calibrd.formats.encode import encode_calibrated
from calibrd.formats.media import ARROW
from calibrd.limits import Limits

DEFAULT_LIMITS = Limits()


def read_arrow(column, header="score", limits=DEFAULT_LIMITS):
    table, sink = pa.table({header: column}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return decode(Upload(sink.getvalue().to_pybytes(), ARROW, "", "name=a"), CalibrateForm, limits)[1].scores


@pytest.mark.parametrize("shape", [(1,), (1001,), (7, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
def test_streams_of_one_layout_are_each_read_for_themselves(shape, dtype):
    for seed in range(3):
        scores = np.random.default_rng(seed).normal(0, 100, shape).astype(dtype)
        assert np.array_equal(read_arrow(pa.array(list(scores))), scores)


def test_a_known_layout_spares_no_check():
    for _ in range(2):
        read_arrow([0.1, 0.2])
    for column, header in (([0.1, np.nan], "score"), ([0.1, None], "score"), ([0.1, 0.2], "other")):
        with pytest.raises(BadData):
            read_arrow(column, header)
    with pytest.raises(TooLarge):
        read_arrow([0.1, 0.2], limits=Limits(max_score_values=1))


@pytest.mark.parametrize("rows", [1, 3, 8, 1001, 40_000])
def test_plain_arrow_answers_are_valid_streams(rows):
    for version in (1, 1, 2):
        probabilities = np.random.default_rng(version).random(rows)
        body, _ = encode_calibrated("a", version, Calibrated(probabilities), Signature("probability"), ARROW)
        table = pa.ipc.open_stream(body).read_all()
        assert table.to_pydict() == {"probability": probabilities.tolist()}
        assert table.schema.metadata == {b"name": b"a", b"version": str(version).encode()}


@pytest.mark.parametrize("last", ["1", "-0", "5e-324", "12345678901234567890123", "0.1234567890123456789012345"])
def test_a_long_json_array_is_read_as_python_reads_it(last):
    body = '{"name": "a", "scores": [' + "0.30000000000000004, " * 5000 + last + "]}"
    scores = decode(Upload(body.encode()), CalibrateForm, DEFAULT_LIMITS)[1].scores
    assert scores.tolist() == list(map(float, json.loads(body)["scores"]))


@pytest.mark.parametrize("last", ["true", "null", '"0.5"', "[0.5]", "{}", "1e999", "NaN"])
def test_a_long_json_array_hides_no_non_number(last):
    body = '{"name": "a", "scores": [' + "0.30000000000000004, " * 5000 + last + "]}"
    with pytest.raises(BadData) as refusal:
        decode(Upload(body.encode()), CalibrateForm, DEFAULT_LIMITS)
    assert (refusal.value.field, refusal.value.row) == ("scores", 5000)
