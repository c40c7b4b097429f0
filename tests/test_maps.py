from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from scipy.special import expit, logit, softmax

from calibrd.blob import checksum, read_blob, write_blob
from calibrd.clock import DAY, HOUR, now_ms
from calibrd.corrections import Correction
from calibrd.data.sample import Attribute, Sample
from calibrd.fitting.pipeline import fit_calibrator
from calibrd.local_time import hour_of_week
from calibrd.maps import interpolation_table, load_map, shifted, with_correction
from tests import multiclass_data

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.random(600)
BINARY = Sample(SCORES, (RANDOM.random(600) < SCORES).astype(np.int8), "probability")
ROWS = RANDOM.dirichlet([1, 1, 1], 600)
CLASSES = Sample(ROWS, (RANDOM.random((600, 1)) > ROWS.cumsum(axis=1)).sum(axis=1), "probability")
MONDAY = 20_458 * DAY


def fitted(sample, method):
    return fit_calibrator(sample, method, {}).params


def stored(params):
    blob = write_blob(params)
    return load_map(read_blob(blob, checksum(blob)))


@pytest.mark.parametrize("method", ["auto", "platt", "venn_abers"])
def test_shifts_add_to_the_log_odds_and_leave_one_correction(method):
    params = fitted(BINARY, method)
    once, twice = shifted(params, 0.5), shifted(shifted(params, 0.5), -1.5)
    before, after = load_map(params)(SCORES, {}), stored(twice)(SCORES, {})
    np.testing.assert_allclose(after.probabilities, expit(logit(before.probabilities) - 1), rtol=1e-12)
    assert once.keys() == twice.keys()
    if method == "venn_abers":
        np.testing.assert_allclose(after.upper, expit(logit(before.upper) - 1), rtol=1e-12)


def test_a_shift_of_classes_reweights_them_and_names_the_new_likeliest():
    params = fitted(CLASSES, "temperature")
    expected = softmax(np.log(load_map(params)(ROWS, {}).probabilities) + np.array([0, 0, 1]), axis=1)
    answer = stored(shifted(params, [0, 0, 1]))(ROWS, {})
    np.testing.assert_allclose(answer.probabilities, expected, rtol=1e-12)
    np.testing.assert_array_equal(answer.predicted, expected.argmax(axis=1))
    np.testing.assert_allclose(answer.confidence, expected.max(axis=1), rtol=1e-12)


@pytest.mark.parametrize("unknown", [False, True])
def test_a_blend_takes_a_tracked_correction_into_its_own_pass(monkeypatch, unknown):
    params = fitted(multiclass_data.shifted(3_000, unknown=unknown), "auto")
    scores = multiclass_data.shifted(40_000, seed=1).scores
    shift, curve = np.cos(np.arange(scores.shape[1])), np.array([[0, 0.5, 1], [0.01, 0.2, 0.9]])
    correction = Correction(curve=curve, power=0.7, boost=0.4, shift=shift)
    plain = load_map(params)(scores, {})
    expected = softmax(0.7 * np.log(plain.probabilities) + 0.4 * plain.probabilities + shift, axis=1)
    apart = correction(plain, {})
    np.testing.assert_allclose(apart.probabilities, expected, rtol=1e-12)

    class_masses, precisions = Correction.class_masses, set()

    def noting_precision(self, probabilities, offsets):
        precisions.add(probabilities.dtype.name)
        return class_masses(self, probabilities, offsets)

    monkeypatch.setattr(Correction, "class_masses", noting_precision)
    calibrate = stored(with_correction(params, correction))
    together = calibrate(scores, {})
    assert precisions == {params["precision"]} == {"float32"}
    np.testing.assert_allclose(together.probabilities, expected, rtol=1e-5, atol=1e-12)
    np.testing.assert_allclose(together.confidence, apart.confidence, rtol=1e-5)
    for alone, among_others in zip(calibrate(scores[7:8], {})[:3], together[:3], strict=True):
        np.testing.assert_array_equal(alone, among_others[7:8])


def test_each_block_of_classes_gets_the_offsets_of_its_own_hours():
    params, weekly = fitted(CLASSES, "temperature"), RANDOM.normal(size=(168, 3))
    scores, hours = np.tile(ROWS, (80, 1)), RANDOM.integers(168, size=48_000)
    answer = stored(with_correction(params, Correction(weekly=weekly)))(scores, {}, MONDAY + hours * HOUR)
    expected = softmax(np.log(load_map(params)(scores, {}).probabilities) + weekly[hours], axis=1)
    np.testing.assert_allclose(answer.probabilities, expected, rtol=1e-12)


def test_a_curve_on_auto_is_served_as_one_table():
    curve = np.array([[0, 0.5, 1], [0.01, 0.2, 0.9]])
    params = with_correction(fitted(BINARY, "auto"), Correction(curve=curve))
    served = stored(params)(SCORES, {}).probabilities
    np.testing.assert_allclose(served, np.interp(SCORES, *interpolation_table(params)), rtol=1e-12)
    plain = load_map(fitted(BINARY, "auto"))(SCORES, {}).probabilities
    np.testing.assert_allclose(served, np.interp(plain, *curve), atol=0.005)
    assert interpolation_table(shifted(params, 1)) is None


def test_groups_and_hours_add_their_offsets():
    weekly = np.zeros((168, 1))
    weekly[9] = 2
    correction = Correction(groups={"site": {"b": -1.0}}, weekly=weekly, timezone="Asia/Tokyo")
    served = stored(with_correction(fitted(BINARY, "identity"), correction))
    groups = {"site": Attribute(("new", "b"), np.array([0, 1, -1, 1]))}
    answer = served(np.full(4, 0.5), groups, MONDAY + np.array([0, 0, HOUR, HOUR]))
    np.testing.assert_allclose(logit(answer.probabilities), [2, 1, 0, -1], atol=1e-12)


def test_rows_without_times_are_served_for_now():
    hour = hour_of_week(np.array([now_ms()]), "UTC")[0]
    weekly = np.zeros((168, 1))
    weekly[[hour, (hour + 1) % 168]] = 1
    served = stored(with_correction(fitted(BINARY, "identity"), Correction(weekly=weekly)))
    np.testing.assert_allclose(served(np.full(2, 0.5), {}).probabilities, expit(1))


@pytest.mark.parametrize("timezone", ["UTC", "Europe/Berlin", "Australia/Lord_Howe", "America/St_Johns"])
def test_the_hour_of_the_week_follows_the_clocks(timezone):
    times = np.append(MONDAY + np.arange(0, 365 * DAY, HOUR // 2), RANDOM.integers(0, 4e12, 1000))
    local = [datetime.fromtimestamp(time // 1000, ZoneInfo(timezone)) for time in times.tolist()]
    assert hour_of_week(times, timezone).tolist() == [24 * moment.weekday() + moment.hour for moment in local]
