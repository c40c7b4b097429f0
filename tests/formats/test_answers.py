import csv
import io
import json

import numpy as np
import pyarrow as pa
import pytest

from calibrd.data.answers import answer_fields
from calibrd.data.sample import NO_DECISION, Calibrated
from calibrd.data.signature import Signature
from calibrd.formats.encode import encode_calibrated
from calibrd.formats.media import ARROW, CSV, JSON

EXTRA = {"columns": {"scores": "p"}, "logged": False, "unseen_groups": {"country": ["XX"]}}
ANIMALS = Signature("probability", 3, ("cat", "=dog", "owl"))
DECIDED = Calibrated(
    np.array([[0.5, 0.25, 0.25], [0.125, 0.75, 0.125]]),
    np.array([0, 1]),
    np.array([0.5, 0.75]),
    decisions=np.array([NO_DECISION, 1]),
    sets=np.array([[True, False, True], [False, False, False]]),
)


def answer(calibrated, signature, accept, **options):
    body, _ = encode_calibrated("a", 2, calibrated, signature, accept, **options)
    if accept == ARROW:
        return pa.ipc.open_stream(body).read_all()
    return json.loads(body) if accept == JSON else list(csv.DictReader(io.StringIO(body.decode())))


@pytest.mark.parametrize("rows", [1, 3, 1001, 40_000])
def test_short_and_long_answers_hold_the_same(rows):
    calibrated = Calibrated(np.random.default_rng(0).random(rows), decisions=np.arange(rows) % 2)
    probabilities, decisions = calibrated.probabilities.tolist(), calibrated.decisions.tolist()
    expected = {"name": "a", "version": 2, "probabilities": probabilities, "decisions": decisions}
    assert answer(calibrated, Signature("logit"), JSON, extra=EXTRA) == expected | EXTRA
    table = answer(calibrated, Signature("logit"), ARROW, extra=EXTRA)
    assert table.to_pydict() == {"probability": probabilities, "decision": decisions}
    metadata = {key.decode(): value.decode() for key, value in table.schema.metadata.items()}
    assert (metadata.pop("name"), metadata.pop("version")) == ("a", "2")
    assert {key: json.loads(value) for key, value in metadata.items()} == EXTRA


def test_decisions_and_sets_name_their_classes_in_every_format():
    found = answer(DECIDED, ANIMALS, JSON)
    assert (found["decisions"], found["sets"]) == ([None, "=dog"], [["cat", "owl"], []])
    table = answer(DECIDED, ANIMALS, ARROW).to_pydict()
    assert (table["decision"], table["set"]) == (found["decisions"], found["sets"])
    rows = answer(DECIDED, ANIMALS, CSV)
    assert [row["decision"] for row in rows] == ["", "'=dog"]
    assert [json.loads(row["set"]) for row in rows] == found["sets"]


@pytest.mark.parametrize("rows", [1, 7, 20_000])
@pytest.mark.parametrize("classes", [("],[", 'a,]"', "é\n"), (1, 2, 3), (1.0, 2.0, 3.0), (True, 2, 3)])
def test_sets_are_written_as_their_lists_would_be_without_making_those(monkeypatch, classes, rows):
    sets = np.random.default_rng(rows).random((rows, 3)) < 0.4
    calibrated = Calibrated(np.full((rows, 3), 1 / 3), np.zeros(rows, int), np.full(rows, 1 / 3), sets=sets)
    signature = Signature("probability", 3, classes)
    expected = [[name for name, is_in in zip(classes, row, strict=True) if is_in] for row in sets]
    assert answer_fields(calibrated, signature)["sets"] == expected
    monkeypatch.setattr(answer_fields, "__defaults__", None)
    assert repr(answer(calibrated, signature, JSON)["sets"]) == repr(expected)


def test_formulas_among_ids_stay_text_and_plain_ids_are_not_searched(monkeypatch):
    def written(*ids):
        rows = answer(Calibrated(np.zeros(len(ids))), Signature("logit"), CSV, ids=list(ids))
        return [row["id"] for row in rows]

    assert written("a", " =1", "-7", "@b", "+A(1)", "é") == ["a", "' =1", "-7", "'@b", "'+A(1)", "é"]
    monkeypatch.delattr("pyarrow.compute.replace_substring_regex")
    assert written("order-17", "7=1") == ["order-17", "7=1"]


def test_classes_without_names_are_their_numbers():
    found = answer(DECIDED, Signature("probability", 3), JSON)
    assert (found["predicted"], found["decisions"], found["sets"]) == ([0, 1], [None, 1], [[0, 2], []])


def test_two_columns_are_answered_as_two_columns():
    signature = Signature("probability", None, ("spam", "ham"), "spam", "ham", two_columns=True)
    calibrated = Calibrated(np.array([0.25, 0.75, 5e-324]))
    found = answer(calibrated, signature, JSON)
    assert found["probabilities"][:2] == [[0.25, 0.75], [0.75, 0.25]]
    assert found["predicted"] == ["ham", "spam", "ham"]
    assert found["confidence"][:2] == [0.75, 0.75]
    assert found["confidence"][2] < 1
    assert answer(calibrated, signature, ARROW)["probability"].to_pylist() == found["probabilities"]
    assert answer(calibrated, signature, CSV)[0]["probability_spam"] == "0.25"
