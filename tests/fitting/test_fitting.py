import json
from dataclasses import replace

import numpy as np
import pytest

from calibrd.blob import write_blob
from calibrd.data.sample import Attribute
from calibrd.errors import BadData, Problem
from calibrd.fitting.pipeline import fit_calibrator
from calibrd.maps import FORMAT, load_map
from tests.binary_data import sample_of, simulated
from tests.reference_data import overconfident_binary, overconfident_multiclass


def codes(result):
    return [warning.code for warning in result.warnings]


@pytest.mark.parametrize(
    ("sample", "name", "options", "field", "message"),
    [
        (overconfident_binary(), "plat", {}, "method", "no method 'plat'.*platt, isotonic"),
        (overconfident_binary(), "ets", {}, "method", "one per class"),
        (overconfident_multiclass(), "platt", {}, "method", "positive class's column"),
        (overconfident_binary(), "histogram", {"bin": 3}, "options.bin", "bins, strategy"),
        (overconfident_binary(), "histogram", {"bins": 1_001}, "options.bins", "1000"),
        (overconfident_binary(), "auto", {"monotone": "no"}, "options.monotone", "boolean"),
        (sample_of([-2, 3], [0, 1], "margin"), "identity", {}, "method", "margins"),
        (sample_of([0.2, 0.7], [0, 1], weights=np.array([1.0, 0])), "auto", {}, "labels", "0 positives and 1 neg"),
        (sample_of([0.2, 0.7], [0, 1], weights=np.zeros(2)), "auto", {}, "labels", "0 positives and 0 neg"),
        (replace(overconfident_multiclass(), labels=np.full(200, -1)), "auto", {}, "labels", "0 rows"),
    ],
)
def test_refusals_name_the_field_and_what_would_work(sample, name, options, field, message):
    with pytest.raises(BadData, match=message) as refusal:
        fit_calibrator(sample, name, options)
    assert refusal.value.field == field


def test_scores_that_say_nothing_show_no_signal_and_are_not_taken_for_swapped_labels():
    for seed in range(50):
        assert codes(fit_calibrator(simulated(300, seed=seed, slope=0), "identity", {})) == ["no_signal"]


def test_warnings():
    assert codes(fit_calibrator(simulated(1_000), "auto", {})) == []
    assert codes(fit_calibrator(simulated(1_000, centre=-5), "auto", {})) == ["few_positives"]
    assert codes(fit_calibrator(sample_of([0, 1] * 50, [0, 1] * 45 + [1, 0] * 5), "auto", {})) == [
        "few_distinct_scores"
    ]
    assert codes(fit_calibrator(overconfident_binary(), "ncs", {})) == ["not_monotone"]


def test_rows_of_an_unknown_class_are_dropped_with_a_warning():
    sample = overconfident_multiclass()
    with_unknown = fit_calibrator(
        replace(sample, labels=np.where(np.arange(200) < 20, -1, sample.labels)), "temperature", {}
    )
    assert codes(with_unknown) == ["unknown_class_dropped"]
    assert with_unknown.details == fit_calibrator(sample.take(slice(20, None)), "temperature", {}).details


@pytest.mark.parametrize("sample", [overconfident_binary(), overconfident_multiclass()])
def test_the_same_request_gives_the_same_map_and_plain_json(sample):
    first, second = (fit_calibrator(sample, "auto", {}) for _ in range(2))
    assert write_blob(first.params) == write_blob(second.params)
    assert first.validation == second.validation
    json.dumps([first.options, first.validation, first.details, first.curve], allow_nan=False)
    scores = [point["score"] for point in first.curve]
    assert len(scores) == 100
    assert scores == sorted(scores)


def test_the_curve_is_the_map():
    result = fit_calibrator(overconfident_binary(), "beta", {})
    scores, probabilities = np.array([list(point.values()) for point in result.curve]).T
    assert np.array_equal(load_map(result.params)(scores, {}).probabilities, probabilities)


def test_params_from_a_later_release_are_refused():
    with pytest.raises(Problem, match="later release"):
        load_map(fit_calibrator(overconfident_binary(), "platt", {}).params | {"format": FORMAT + 1})


def test_validation_is_on_held_out_rows_so_it_shows_isotonic_harming_a_perfect_model():
    for seed in range(5):
        validation = fit_calibrator(simulated(500, seed=seed), "isotonic", {}).validation
        assert validation["after"]["log_loss"] > validation["before"]["log_loss"]


@pytest.mark.parametrize("rows", [2_000, 50_000, 600_000])
def test_validation_shows_a_real_gain_at_any_size(rows):
    sample = simulated(rows, slope=0.4)
    validation = fit_calibrator(sample, "auto", {}).validation
    raw = -np.log(np.where(sample.labels, sample.scores, 1 - sample.scores)).mean()
    assert validation["before"]["log_loss"] == pytest.approx(raw, abs=0.015)
    assert validation["after"]["log_loss"] < validation["before"]["log_loss"] - 0.04
    assert validation["after"]["ece"] < validation["before"]["ece"] / 3


def test_validation_splits_a_count_between_the_folds():
    counts = np.array([9e4, 1e4, 4e4, 6e4])
    sample = sample_of([0.3, 0.3, 0.9, 0.9], [0, 1, 0, 1], weights=counts, weight_type="count")
    assert fit_calibrator(sample, "isotonic", {}).validation["after"]["brier"] == pytest.approx(0.165, abs=1e-4)


def test_validation_weighs_its_rows():
    labels = np.repeat([0, 1], 1_000)
    validation = fit_calibrator(
        sample_of(np.full(2_000, 0.5), labels, weights=10.0 - 9 * labels), "isotonic", {}
    ).validation
    assert validation["before"]["ece"] == pytest.approx(0.5 - 1 / 11)
    assert validation["after"]["brier"] == pytest.approx(10 / 121)


def test_what_validation_leaves_out_and_adds():
    sample = simulated(300)
    assert fit_calibrator(sample.take(slice(12)), "auto", {}).validation is None
    assert fit_calibrator(replace(sample, score_type="margin"), "auto", {}).validation["before"] is None
    grouped = replace(sample, groups={"side": Attribute(("a", "b"), np.arange(300) % 2)})
    assert set(fit_calibrator(grouped, "auto", {}).validation["after"]) == {
        "log_loss",
        "brier",
        "ece",
        "max_group_smece",
    }
