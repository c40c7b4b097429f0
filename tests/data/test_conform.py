"""What scores and labels mean to a calibrator."""

from dataclasses import asdict

import numpy as np
import orjson
import pytest
from scipy.special import log_softmax, softmax

from calibrd.data.conform import conform_scores, infer_signature, reading_warnings, served_probabilities, to_sample
from calibrd.data.forms import CalibrateForm, EvaluateForm, FitForm
from calibrd.data.signature import Signature
from calibrd.formats.media import CSV, JSON
from tests.batch_bodies import WRITERS, read, refusal, sample_of

ROWS = [[0.5, 0.25, 0.25], [0.125, 0.75, 0.125], [0.0, 0.25, 0.75]]
THREE = {"scores": ROWS, "labels": [0, 1, 2]}
TWO_COLUMNS = {"scores": [[0.75, 0.25], [0.125, 0.875]], "labels": [0, 1]}


def signature_of(body, media_type=JSON, query="", **options):
    return infer_signature(*read(body, media_type, query, FitForm), None, **options)


def naming(headers):
    return "&".join(f"score_column={header}" for header in headers)


def served(body, signature, media_type=CSV, query=""):
    return conform_scores(read(body, media_type, f"name=a&{query}", CalibrateForm)[1], signature).tolist()


def test_a_signature_is_read_as_it_is_stored_and_as_the_first_release_stored_it():
    signature = signature_of("a,b,label\n.1,.9,a", CSV, naming("ab"))
    assert Signature(**orjson.loads(orjson.dumps(asdict(signature)))) == signature
    old = {
        "score_type": "logit",
        "class_count": 2,
        "classes": ["a", "b"],
        "positive_label": None,
        "negative_label": None,
    }
    assert (Signature(**old).kind, Signature(**old).classes) == ("multiclass", ("a", "b"))


@pytest.mark.parametrize(
    ("change", "scores", "labels"),
    [
        ({}, [0.25, 0.875], [0, 1]),
        ({"labels": [-1, 1]}, [0.25, 0.875], [0, 1]),
        ({"scores": [[3, 1], [-2, 0.5]]}, [-2, 2.5], [0, 1]),
        ({"classes": ["ham", "spam"], "labels": ["ham", 1]}, [0.25, 0.875], [0, 1]),
        ({"classes": ["spam", "ham"], "labels": ["spam", "ham"], "positive_label": "spam"}, [0.75, 0.125], [1, 0]),
        ({"classes": ["Yes", "No"], "labels": ["Yes", "No"]}, [0.75, 0.125], [1, 0]),
        ({"classes": [1, 2], "labels": [1, 2]}, [0.25, 0.875], [0, 1]),
        ({"positive_label": 0}, [0.75, 0.125], [1, 0]),
        ({"labels": [[1, 0], [0, 1]]}, [0.25, 0.875], [0, 1]),
    ],
)
def test_two_columns_are_a_binary_models(change, scores, labels):
    sample = sample_of(TWO_COLUMNS | change)
    assert (sample.scores.tolist(), sample.labels.tolist()) == (scores, labels)


def test_two_columns_stay_multiclass_for_a_multiclass_method_or_an_unknown_class():
    assert signature_of(TWO_COLUMNS, kinds=["multiclass"]).class_count == 2
    assert signature_of({"scores": [[0.5, 0.5]] * 3, "labels": [0, 1, -1]}).class_count == 2


def test_a_positive_label_needs_its_column_named():
    assert "`classes`" in refusal(TWO_COLUMNS | {"labels": ["ok", "fraud"], "positive_label": "fraud"}).detail


@pytest.mark.parametrize("media_type", WRITERS)
@pytest.mark.parametrize("header", ["{}", "prob_{}", "P({})", ".pred_{}", "{}_score"])
def test_columns_named_as_classes_are_matched_by_name(media_type, header):
    cat, dog, owl = (header.format(name) for name in ("cat", "Big_Dog", "owl"))
    table = {cat: [0.5, 0.0], dog: [0.25, 0.0], owl: [0.25, 1.0], "label": ["big dog", "owl"]}
    body, backwards = WRITERS[media_type](table), naming([owl, dog, cat])
    inferred = signature_of(body, media_type, naming([cat, dog, owl]))
    named = signature_of(body, media_type, backwards + "&classes=cat,big dog,owl")
    for signature in (inferred, named, Signature("probability", 3, ("cat", "big dog", "owl"))):
        assert signature.classes == ("cat", "big dog", "owl")
        assert served(body, signature, media_type, backwards)[0] == [0.5, 0.25, 0.25]


def test_columns_are_matched_to_the_first_fits_headers_and_to_class_numbers():
    body = "x,y,z,label\n.5,.25,.125,0\n".replace(".125", ".25").replace(".5,.25", ".625,.125")
    assert served(body, signature_of(body, CSV, naming("xyz")), query=naming("zxy")) == [[0.625, 0.125, 0.25]]
    body = "p0,p1,p2\n.625,.125,.25\n"
    assert served(body, Signature("probability", 3), query=naming(["p2", "p0", "p1"])) == [[0.625, 0.125, 0.25]]


def test_numbered_headers_may_count_from_one_as_the_labels_do():
    body = "X1,X2,X3,label\n.5,.25,.25,1\n.25,.25,.5,3\n"
    assert sample_of(body, CSV, naming(["X1", "X2", "X3"])).labels.tolist() == [0, 2]


def test_headers_that_name_only_some_classes_must_not_misplace_them():
    signature = Signature("probability", 3, ("cat", "dog", "owl"))
    body = "cat,dog,bird,label\n.5,.25,.25,cat\n"
    assert sample_of(body, CSV, naming(["cat", "dog", "bird"]), existing=signature).labels.tolist() == [0]
    assert refusal(body, CSV, naming(["dog", "cat", "bird"]), existing=signature).code == "ambiguous_column"


def test_probabilities_rounded_past_their_bounds_are_still_probabilities():
    sample = sample_of({"scores": [1.00001, -1e-7, 0.5], "labels": [1, 0, 1]})
    assert (sample.score_type, sample.scores.tolist()) == ("probability", [1, 0, 0.5])
    sample = sample_of(THREE | {"scores": [*ROWS[:2], [0, 1.00001, 0]]})
    assert (sample.score_type, sample.scores[2].tolist()) == ("probability", [0, 1, 0])


def test_one_stray_row_is_refused_and_does_not_make_logits_of_the_rest():
    problem = refusal(THREE | {"scores": [*ROWS[:2], [0, 1.5, 0]]})
    assert (problem.code, problem.row) == ("out_of_range", 2)


def test_the_tolerance_for_rounding_grows_with_the_classes():
    rows = np.random.default_rng(0).dirichlet(np.full(100, 0.3), 50)
    assert abs(rows.round(2).sum(axis=1) - 1).max() > 0.05
    for scores in (rows.round(2), (100 * rows).round()):
        sample = sample_of({"scores": scores.tolist(), "labels": [0] * 50})
        assert sample.score_type == "probability"
        np.testing.assert_allclose(sample.scores.sum(axis=1), 1)
    assert refusal({"scores": (0.9 * rows).tolist(), "labels": [0] * 50}).code == "bad_sum"


def test_percentages():
    body = THREE | {"scores": (100 * np.array(ROWS)).tolist()}
    assert signature_of(body).sent_score_type == "percent"
    assert sample_of(body).scores.tolist() == ROWS
    assert sample_of({"probabilities": body["scores"], "labels": [0, 1, 2]}, form=EvaluateForm).scores.tolist() == ROWS
    percent = signature_of({"scores": [25, 0.5], "labels": [0, 1], "score_type": "percent"})
    assert served("score\n0.5\n", percent) == served("score\n0.5%\n", percent) == [0.005]
    assert "percentages" in refusal("score,label\n5%,1", CSV, existing=Signature("logit")).detail


@pytest.mark.parametrize("media_type", WRITERS)
def test_log_probabilities_with_minus_infinity(media_type):
    with np.errstate(divide="ignore"):
        logs = np.log(ROWS)
    body = WRITERS[media_type]({"a": logs[:, 0], "b": logs[:, 1], "c": logs[:, 2], "label": [0, 1, 2]})
    assert signature_of(body, media_type, naming("abc")).sent_score_type == "log_probability"
    np.testing.assert_allclose(sample_of(body, media_type, naming("abc")).scores, ROWS)
    as_logits = sample_of(body, media_type, naming("abc"), existing=Signature("logit", 3)).scores
    assert np.isfinite(as_logits).all()
    np.testing.assert_allclose(softmax(as_logits, axis=1), ROWS, atol=1e-15)
    binary = WRITERS[media_type]({"score": logs[:, 0], "label": [1, 0, 0]})
    np.testing.assert_allclose(sample_of(binary, media_type).scores, [0.5, 0.125, 0])
    assert refusal(binary, media_type, existing=Signature("margin")).row == 2


def test_log_probabilities_of_some_answers_are_renormalised():
    logs = log_softmax([[1.0, 2, 3, 9]], axis=1)[:, :3]
    sample = sample_of({"scores": logs.tolist(), "labels": [0], "score_type": "log_probability"})
    np.testing.assert_allclose(sample.scores, softmax([[1.0, 2, 3]], axis=1))
    assert refusal({"scores": [-1, 2], "labels": [0, 1], "score_type": "log_probability"}).row == 1


def test_an_evaluation_takes_logits_and_asks_what_margins_are():
    body = "score,label\n-2,0\n3,1\n"
    assert sample_of(body, CSV, "score_type=logit", EvaluateForm).score_type == "logit"
    assert refusal(body, CSV, form=EvaluateForm).field == "score_type"
    assert sample_of({"scores": [[1, 5, -2]], "labels": [1]}, form=EvaluateForm).score_type == "logit"


def test_two_models_logits_are_told_from_one_models_two():
    random = np.random.default_rng(0)
    signal, noise, shared = random.normal(size=(3, 500))
    labels = (signal + random.logistic(size=500) > 0).tolist()

    def codes(first, second):
        form, batch = read({"scores": np.c_[first, second].tolist(), "labels": labels}, form=FitForm)
        return [code for code, _ in reading_warnings(batch, to_sample(form, batch, infer_signature(form, batch, None)))]

    assert codes(signal + noise / 2, signal + shared / 2) == ["two_models"]
    assert codes(5 * shared - signal, 5 * shared + signal) == codes(0 * signal, signal) == []


def test_served_probabilities_are_fractions_whatever_the_scores_are():
    _, batch = read({"scores": [-3, 2], "probabilities": [0.25, 0.5], "labels": [0, 1]})
    assert conform_scores(batch, Signature("logit")).tolist() == [-3, 2]
    assert served_probabilities(batch, Signature("logit")).probabilities.tolist() == [0.25, 0.5]
    _, batch = read({"scores": [[1, 2, 3]], "probabilities": [{"a": 0.125, "b": 0.25, "c": 0.625}], "labels": [0]})
    served = served_probabilities(batch, Signature("logit", 3, ("c", "a", "b")))
    assert (served.probabilities.tolist(), served.predicted.tolist()) == ([[0.625, 0.125, 0.25]], [0])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"scores": [0.1] * 3, "labels": [0, 0.5, 1]}, "not a probability"),
        ({"scores": [0.1] * 3, "labels": [0, "NA", 1]}, "needs a label"),
        ({"scores": [0.1] * 3, "labels": [0, 1, 2]}, "a score for each"),
        (THREE | {"labels": [1, 2, 3]}, "count from 1"),
        (THREE | {"labels": [[1, 1, 0], [0, 1, 0], [0, 0, 1]]}, "multicalibrate"),
        (THREE | {"labels": [["cat", "dog"], ["owl"], []]}, "multicalibrate"),
        (THREE | {"scores": [[0.9, 0.8, 0.1]] * 3}, "multicalibrate"),
    ],
)
def test_a_refusal_names_its_true_cause(body, cause):
    detail = refusal(body).detail
    assert cause in detail
    assert "positive_label" not in detail
