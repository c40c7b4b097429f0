import json
import tracemalloc

import numpy as np
import pytest

from calibrd.data.forms import CalibrateForm, EvaluateForm, FitForm, LabelsForm, ObservationsForm
from calibrd.data.labels import encode_labels
from calibrd.data.sample import EXCLUDED, UNLABELLED
from calibrd.data.signature import Signature
from calibrd.data.times import parse_time
from calibrd.errors import BadData
from calibrd.formats.media import CSV, JSON
from tests.batch_bodies import contents, read, refusal, sample_of

TWO = {"scores": [0.1, 0.9], "labels": [0, 1]}
THREE_CLASSES = [[0.2, 0.3, 0.5]] * 3


@pytest.mark.parametrize("before", [1, 70_000])
@pytest.mark.parametrize("bad", ["NaN", "-Infinity", "1e999", "1e200", "true", '"half"', "null", "[0.5, 0.5]", "{}"])
def test_what_is_not_a_number_is_refused_with_its_row(bad, before):
    problem = refusal(f'{{"scores": [{"0.25, " * before}{bad}], "labels": [{"0, " * before}1]}}')
    assert (problem.status, problem.field, problem.row) == (422, "scores", before)


@pytest.mark.parametrize(
    ("change", "status", "field", "row"),
    [
        ({"scores": [[0.5, 0.5], [1.0]]}, 422, "scores", 1),
        ({"scores": [[], []]}, 422, "scores", 0),
        ({"scores": [[0.5, 0.5], [0.5, 0.4]]}, 422, "scores", 1),
        ({"scores": [0.1, 2.0], "score_type": "probability"}, 422, "scores", 1),
        ({"scores": [], "labels": []}, 422, "scores", None),
        ({"scores": None}, 422, "scores", None),
        ({"labels": [0]}, 422, "labels", None),
        ({"labels": [0, None]}, 422, "labels", 1),
        ({"labels": [0, 0.5]}, 422, "labels", 1),
        ({"labels": [0, -1]}, 422, "labels", 1),
        ({"labels": ["fraud", "ok"]}, 422, "labels", 0),
        ({"labels": ["fraud", "ok"], "positive_label": "Fraud"}, 422, "labels", 1),
        ({"weights": [1, -1]}, 422, "weights", 1),
        ({"weights": [1, 1e308]}, 422, "weights", 1),
        ({"weights": [0, 0]}, 422, "weights", None),
        ({"ids": ["a", ""]}, 422, "ids", 1),
        ({"ids": ["a", "b\0"]}, 422, "ids", 1),
        ({"ids": ["a", 1.5]}, 422, "ids", 1),
        ({"ids": ["a", "b" * 257]}, 413, "ids", 1),
        ({"ids": ["a", "\ud800"]}, 422, "ids", 1),
        ({"timestamps": [1_800_000_000_000, 1_800_000_000]}, 422, "timestamps", 1),
        ({"timestamps": ["2027-01-04", "9999-01-01"]}, 422, "timestamps", 1),
        ({"groups": {"a": ["x"]}}, 422, "groups.a", None),
        ({"groups": {"a": ["x", "\0"]}}, 422, "groups.a", 1),
        ({"groups": {"a" * 129: ["x", "y"]}}, 422, "groups", None),
        ({"groups": ["x", "y"]}, 422, "groups", None),
        ({"model": "m" * 129}, 422, "model", None),
        ({"positive_label": 10**30}, 422, "positive_label", None),
        ({"model": "\ud800"}, 422, "model", None),
        ({"options": {"bins": float("nan")}}, 422, "options", None),
        ({"excluded": [True, False]}, 422, "excluded", None),
        ({"promote": "maybe"}, 422, "promote", None),
        ({"score": [1]}, 422, "score", None),
    ],
)
def test_bad_batches_name_their_fault(change, status, field, row):
    problem = refusal(TWO | change)
    assert (problem.status, problem.field, problem.row) == (status, field, row)


def test_a_large_body_is_read_exactly():
    random = np.random.default_rng(0)
    rows = 30_000
    body = {
        "groups": {"scores": ["DE", None, 'a], "b'] * (rows // 3)},
        "scores": random.normal(size=(rows, 3)).tolist(),
        "weights": random.random(rows).tolist(),
        "labels": random.integers(0, 3, rows).tolist(),
        "ids": [f'{row}, "x", [y],' for row in range(rows)],
        "timestamps": random.integers(10**12, 2 * 10**12, rows).tolist(),
    }
    assert contents(body) == body
    assert contents(json.dumps(body, indent=1)) == body


def test_an_attribute_called_like_a_column_is_not_taken_for_it():
    rows = 100_000
    found = contents({"groups": {"weights": [7] * rows}, "scores": [0.5] * rows, "labels": [1] * rows})
    assert found == {"groups": {"weights": ["7"] * rows}, "scores": [0.5] * rows, "labels": [1] * rows}


def test_a_large_body_takes_little_more_memory_than_its_array():
    body = b'{"name": "a", "scores": [' + b"0.5," * 500_000 + b"1]}"
    tracemalloc.start()
    _, batch = read(body, form=CalibrateForm)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.8 * batch.scores.nbytes  # a list of them all would take 5 times as much


def test_the_query_string_joins_a_json_body_and_may_not_contradict_it():
    assert read(TWO, "", "method=platt", FitForm)[0].method == "platt"
    assert refusal(TWO | {"method": "beta"}, JSON, "method=platt").field == "method"
    assert refusal(TWO, JSON, "score_column=p").field == "score_column"
    assert refusal(TWO, JSON, "colour=red").field == "colour"


def test_only_json_is_logged_by_default():
    assert read({"name": "a", "scores": [0.5]}, form=CalibrateForm)[0].log
    assert not read("score\n0.5", CSV, "name=a", CalibrateForm)[0].log
    assert read("id,score\na,0.5", CSV, "name=a&log=True", CalibrateForm)[0].log


@pytest.mark.parametrize("labels", [[0, 1], [False, True], [-1, 1], [0.0, 1.0], ["FALSE", " true"], ["0", "1.0"]])
def test_binary_labels(labels):
    assert sample_of(TWO | {"labels": labels}).labels.tolist() == [0, 1]


def test_a_positive_label_means_the_same_in_every_format():
    assert sample_of(TWO | {"labels": [2, 1], "positive_label": 2}).labels.tolist() == [1, 0]
    assert sample_of("score,label\n.1,2.0\n.9,1.0", CSV, "positive_label=2").labels.tolist() == [1, 0]
    fitted = Signature("probability", positive_label="2", negative_label="1")
    assert sample_of(TWO | {"labels": [1, 2], "positive_label": 2.0}, existing=fitted).labels.tolist() == [0, 1]
    assert refusal(TWO | {"labels": [3, 2]}, existing=fitted).row == 0


def test_class_names_and_numbers():
    def labels(sent, classes):
        return sample_of({"scores": THREE_CLASSES, "labels": sent, "classes": classes}).labels.tolist()

    assert labels(["c", 0, -1], ["a", "b", "c"]) == [2, 0, -1]
    assert labels([1, 2, 3], [1, 2, 3]) == [0, 1, 2]
    assert labels([-1, 0, 1], [-1, 0, 1]) == [0, 1, 2]
    assert labels(["007", "7", 7], ["7", "007", "x"]) == [1, 0, 0]
    assert refusal({"scores": THREE_CLASSES, "labels": [1, 0, 2], "classes": [1, 2, 3]}).row == 1


def test_null_excludes_and_blank_is_unlabelled_where_rows_are_stored():
    assert sample_of(TWO | {"labels": [None, 1]}, form=ObservationsForm).labels.tolist() == [EXCLUDED, 1]
    assert sample_of("score,label\n.1,\n.9,1", CSV, form=ObservationsForm).labels.tolist() == [UNLABELLED, 1]
    assert read("id,label,timestamp\na,1,soon", CSV, form=LabelsForm)[1].timestamps is None


@pytest.mark.parametrize(
    "change", [{"score_type": "logit"}, {"positive_label": 0}, {"classes": ["a", "b"]}, {"scores": [[1, 0], [0, 1]]}]
)
def test_a_later_fit_cannot_change_the_signature(change):
    problem = refusal(TWO | change, existing=Signature("probability"))
    assert (problem.status, problem.field) == (409, *change)


def test_the_score_type_is_inferred_and_rows_are_renormalised():
    assert sample_of(TWO | {"scores": [0.1, 2]}).score_type == "margin"
    assert sample_of(TWO | {"scores": [[0.1, 2], [0, 0]]}).score_type == "logit"
    assert sample_of(TWO | {"scores": [[0.49, 0.49], [0.51, 0.51]]}).scores.tolist() == [0.5] * 2
    assert refusal({"probabilities": [0.1, 2], "labels": [0, 1]}, form=EvaluateForm).field == "probabilities"


def test_groups_have_one_spelling():
    cells = [1, True, 1.0, "1", "TRUE", None, "e\u0301", "é"]
    found = contents({"scores": [0.5] * 8, "labels": [1] * 8, "groups": {"a": cells}})
    assert found["groups"] == {"a": ["1", "true", "1", "1", "true", None, "é", "é"]}


@pytest.mark.parametrize("rows", [1000, 20_000])
def test_too_many_groups_names_the_attribute(rows):
    groups = {"country": ["DE"] * rows, "user": list(range(rows))}
    problem = refusal({"scores": [0.5] * rows, "labels": [1] * rows, "groups": groups})
    assert (problem.status, problem.field) == (413, "groups.user")


def test_times_in_a_query():
    for text in ("2027-01-04T09:00:00Z", "2027-01-04 09:00", "2027-01-04T11:00:00 02:00", "1799053200000"):
        assert parse_time(text, "from") == 1_799_053_200_000
    with pytest.raises(BadData, match="seconds"):
        parse_time("1799053200", "from")


@pytest.mark.parametrize("before", [5_000, 60_000])
@pytest.mark.parametrize("last", ["1", "-0", "5e-324", "12345678901234567890123", "0.1234567890123456789012345"])
def test_a_long_array_is_read_as_python_reads_it(last, before):
    body = '{"name": "a", "scores": [' + "0.30000000000000004, " * before + last + "]}"
    assert read(body, form=CalibrateForm)[1].scores.tolist() == list(map(float, json.loads(body)["scores"]))


@pytest.mark.parametrize("last", ["true", "null", '"a"', "[0.5]", "{}", "1e999", "NaN"])
def test_a_long_array_hides_no_non_number(last):
    problem = refusal('{"name": "a", "scores": [' + "0.30000000000000004, " * 60_000 + last + "]}", form=CalibrateForm)
    assert (problem.field, problem.row) == ("scores", 60_000)


def test_too_many_scores_are_refused_before_they_are_parsed(monkeypatch):
    monkeypatch.delattr("fastsimdjson.parse")
    body = b'{"name": "a", "scores": [' + b"0," * 600_000 + b"1]}"
    assert refusal(body, form=CalibrateForm, max_score_values=100_000).code == "too_many_values"


def test_a_short_request_is_read_in_one_call_and_as_any_other(monkeypatch):
    body = TWO | {"ids": [1, "b"], "groups": {"a": [True, None]}, "weights": [1, 2.5], "model": "m"}
    expected = contents(body, JSON, "model=m")
    monkeypatch.delattr("fastsimdjson.loads")
    assert contents(body) == expected


def test_a_feed_of_labels_is_interpreted_once_and_each_batch_gets_its_own_rows(monkeypatch):
    def encoded(labels, **columns):
        _, batch = read({"ids": ["a", "b", "c"], "labels": labels} | columns, form=LabelsForm)
        return encode_labels(batch.labels, Signature("probability")).tolist()

    assert encoded([1, 0, 1], excluded=[True, True, False]) == [EXCLUDED, EXCLUDED, 1]
    monkeypatch.delattr("calibrd.data.labels._meanings")
    assert encoded([1, 1, 0]) == [1, 1, 0]
