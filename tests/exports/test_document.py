"""A JSON export reads back as the same version, and a faulty one is refused."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_equal

from calibrd.calibrator import Calibrator
from calibrd.corrections import Correction
from calibrd.errors import BadData, Conflict, TooLarge
from calibrd.exports.checks import first_mismatch
from calibrd.exports.document import from_json
from calibrd.exports.export import export
from calibrd.limits import Limits
from calibrd.maps import with_correction
from calibrd.methods.table import METHODS
from tests.exports.versions import binary, contents, multiclass

# The CCAC methods are slow to fit. The stored versions of release 0.1.0, of every method, are exported in another test.
QUICK = [
    (method.kind, method.name)
    for method in METHODS
    if not method.name.startswith(("ccac", "hjz")) and not (method.kind == "multiclass" and method.options.model_fields)
]


def through_json(calibrator, edit=lambda document: document):
    document = json.loads(export(contents(calibrator), with_table=False))
    return Calibrator.assemble(*from_json(json.dumps(edit(document))))


def assert_same(first, second):
    assert first.signature == second.signature
    assert first.findings == second.findings
    numbers = [key for key in first.params if key not in ("signature", "findings")]
    assert_equal({key: second.params[key] for key in numbers}, {key: first.params[key] for key in numbers})
    for key in numbers:
        assert np.asarray(first.params[key]).dtype == np.asarray(second.params[key]).dtype


@pytest.mark.parametrize(("kind", "method"), QUICK)
def test_a_version_comes_back_bit_for_bit(kind, method):
    calibrator = binary(method) if kind == "binary" else multiclass(method)
    assert_same(calibrator, through_json(calibrator))


def test_a_decision_and_a_season_come_back():
    seasonal = replace(Correction(), weekly=np.linspace(-1, 1, 168)[:, None], timezone="Europe/Paris")
    decided = binary("auto", precision=0.7)
    for calibrator in (decided, multiclass("auto", coverage=0.9, per_class=True)):
        assert_same(calibrator, through_json(calibrator))
    by_hour = decided.derive(with_correction(decided.params, seasonal))
    assert_same(by_hour, through_json(by_hour))
    with pytest.raises(Conflict, match="hour of the week"):
        export(contents(by_hour), "sql")


def test_an_export_outlasts_a_tool_that_sorts_keys_and_drops_decimal_points():
    def rewrite(document):
        def number(text):
            return int(value) if (value := float(text)).is_integer() and abs(value) < 1e21 else value

        return json.loads(json.dumps(document, sort_keys=True), parse_float=number)

    assert_same(binary("temperature"), through_json(binary("temperature"), rewrite))


def change(path, value):
    def edit(document):
        *parents, last = path
        inner = document
        for key in parents:
            inner = inner[key]
        if value is ...:
            del inner[last]
        else:
            inner[last] = value
        return document

    return edit


@pytest.mark.parametrize(
    ("path", "value", "code", "cause"),
    [
        (["calibrd_export"], 2, "bad_export", "calibrd_export"),
        (["params", "values", "shape"], [10**12, 10**12], "bad_export", "params.values has the shape"),
        (["params", "values", "dtype"], "object", "bad_export", "dtype"),
        (["params", "values", "dtype"], "int8", "check_failed", "check pair"),
        (["params", "values", "values", 0], "0.5", "bad_export", "values"),
        (["params", "values"], {"dtype": "float64", "shape": [1], "values": [0.5]}, "bad_export", "do not make"),
        (["params", "knots"], ..., "bad_export", "knots"),
        (["params", "method"], "eval", "unknown_method", "eval"),
        (["params", "format"], 99, "bad_export", "later release"),
        (["params", "reference.prior", "values", 0], 0.123, "bad_export", "digest"),
        (["params", "decision.threshold", "values", 0], 0.123, "bad_export", "threshold"),
        (["findings", "model"], "other", "bad_export", "digest"),
        (["signature", "score_type"], "logit", "bad_export", "signature"),
        (["signature", "class_count"], "three", "bad_export", "signature"),
        (["checks", "probabilities", 7], 0.123, "check_failed", "check pair 7"),
        (["checks", "probabilities"], [], "check_failed", "check pair"),
        (["checks", "scores"], [], "bad_export", "check pairs"),
        (["checks"], ..., "bad_export", "checks"),
        (["table"], {"scores": [0.2], "probabilities": [0.999]}, "check_failed", "table"),
    ],
)
def test_a_faulty_export_is_refused_with_its_cause(path, value, code, cause):
    with pytest.raises(BadData, match=cause) as refusal:
        through_json(binary("auto", precision=0.7), change(path, value))
    assert refusal.value.code == code


@pytest.mark.parametrize("body", [b"", b"[]", b"\x80\x04", b'{"calibrd_export": NaN}', b"[" * 100_000])
def test_other_bodies_are_refused(body):
    with pytest.raises(BadData, match="not a JSON export"):
        from_json(body)


def test_an_import_keeps_to_the_limit_on_classes():
    with pytest.raises(TooLarge, match="3 classes"):
        from_json(export(contents(multiclass("temperature"))), Limits(max_classes=2))


def test_only_a_map_in_float32_may_differ_as_another_processor_would():
    answers = np.array([[0.2, 0.8]])
    assert first_mismatch(answers, answers * (1 + 1e-4), {"precision": "float32"}) is None
    assert first_mismatch(answers, answers * (1 + 1e-4), {}) == 0
