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
