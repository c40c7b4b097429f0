"""Each warning comes when its cause is there, and not otherwise."""

from dataclasses import replace

import numpy as np
import pytest

from calibrd.data.sample import Attribute
from calibrd.errors import BadData
from calibrd.fitting.checks import data_warnings
from calibrd.fitting.pipeline import fit_calibrator
from calibrd.methods.grouped.catalogue import unseen_finder
from tests.binary_data import fitted, sample_of, simulated
from tests.multiclass_data import calibrated, distorted

BINARY, MULTICLASS = simulated(600), calibrated(600, 5)


def doubts(sample):
    return [notice.code for notice in data_warnings(sample)]


def fit_codes(sample, method="auto", **keywords):
    return [notice.code for notice in fit_calibrator(sample, method, {}, **keywords).warnings]


@pytest.mark.parametrize("sample", [BINARY, MULTICLASS, sample_of([0.1, 0.4, 0.6, 0.9], [0, 0, 1, 1])])
def test_sound_rows_raise_no_doubt(sample):
    assert doubts(sample) == []


@pytest.mark.parametrize("sample", [BINARY, MULTICLASS])
def test_shuffled_labels_show_no_signal(sample):
    assert doubts(replace(sample, labels=np.roll(sample.labels, 1))) == ["no_signal"]


def test_the_confidence_in_the_predicted_class_shows_no_signal_of_the_class():
    assert fit_codes(replace(BINARY, scores=np.maximum(BINARY.scores, 1 - BINARY.scores))) == ["no_signal"]


def test_an_evaluation_warns_of_a_flipped_column_or_one_class_where_a_fit_refuses():
    assert doubts(replace(BINARY, scores=1 - BINARY.scores)) == ["worse_than_chance"]
    assert doubts(replace(BINARY, labels=0 * BINARY.labels)) == []


def test_labels_that_count_from_one_are_named():
    sample = MULTICLASS.take(MULTICLASS.labels < 4)
    sample = replace(sample, labels=sample.labels + 1)
    assert "one_based_labels" in doubts(sample)
    with pytest.raises(BadData, match="count from 1"):
        fit_calibrator(sample, "auto", {})
    assert doubts(MULTICLASS.take(MULTICLASS.labels > 0)) == []


@pytest.mark.parametrize(
    "sample",
    [
        replace(BINARY, labels=(BINARY.scores > 0.5).astype(int)),
        replace(BINARY, labels=(BINARY.scores > 0.3).astype(int)),
        replace(MULTICLASS, labels=MULTICLASS.scores.argmax(axis=1)),
        sample_of([0.2, 0.35, 0.45, 0.55, 0.7, 0.95], [0, 0, 0, 1, 1, 1]),
    ],
)
def test_labels_that_are_the_predictions_are_suspected(sample):
    assert doubts(sample) == ["label_is_prediction"]


def test_a_model_that_is_sure_and_right_is_not_suspected():
    assert doubts(sample_of(np.abs(np.arange(100) % 2 - np.linspace(1e-4, 1e-3, 100)), np.arange(100) % 2)) == []


def test_a_map_that_loses_to_the_raw_scores_says_so():
    assert "worse_than_raw" in fit_codes(MULTICLASS, "irova")
    assert "worse_than_raw" not in fit_codes(distorted(600, 5), "irova_ts")
    assert all(fit_codes(simulated(2_000, seed=seed)) == [] for seed in range(5))


def test_a_scarce_class_is_one_that_the_model_predicts_far_more_often():
    sample = calibrated(1_500, 5)
    sample = sample.take((sample.labels != 2) | (np.cumsum(sample.labels == 2) <= 5))
    notice = next(each for each in fit_calibrator(sample, "temperature", {}).warnings if each.code == "scarce_class")
    assert "class 2 has 5" in notice.detail
    assert "prevalence" in notice.detail
    assert "scarce_class" not in fit_codes(sample, "temperature", has_prevalence=True)
    known_to_be_rare = replace(sample, scores=sample.scores + np.log([1, 1, 5 / 300, 1, 1]))
    assert fit_codes(known_to_be_rare, "temperature") == []


def test_only_values_that_rows_have_and_the_fit_lacked_are_unseen():
    sample = replace(BINARY, groups={"site": Attribute(("a", "b"), np.arange(600) % 2)})
    unseen = unseen_finder(fitted("multicalibrate", sample).params)
    asked = {"site": Attribute(("d", "a", "c"), np.array([1, -1, 2])), "other": Attribute(("x",), np.zeros(3, int))}
    assert unseen(asked) == {"site": ["c"]}
    assert unseen(sample.groups) == {}
    assert unseen_finder(fitted("auto", sample).params) is None
