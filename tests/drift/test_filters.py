import numpy as np
import pytest

from calibrd.drift import filters
from calibrd.drift.filters import Priors, forecast

DAYS = np.arange(100)
SHIFT = Priors(*np.ones((3, 1)))


def forecasts(truth, noise=0.03, leads=range(1, 2), information=None):
    values = truth + np.random.default_rng(0).normal(0, noise, len(truth))
    information = np.full(len(truth), noise**-2) if information is None else information
    ahead = forecast(values[:, None], information[:, None], SHIFT, leads, doubt=0.1)
    return values, type(ahead)(*(field[:, 0] for field in ahead))


def test_one_filter_alone_is_the_gaussian_process_that_it_stands_for(monkeypatch):
    walk, wobble, size, lingers = 0.05, 0.1, 0.3, 0.6
    mode = filters._Mode(walk, wobble, size * np.sqrt(1 - lingers**2), lingers)
    monkeypatch.setattr(filters, "_regimes", lambda: {filters._Mode(): 1e-200, mode: 1.0})
    monkeypatch.setattr(filters, "JUMP_CHANCE", 0)
    monkeypatch.setattr(filters, "WORST_FIRST_SHARE", 0)
    monkeypatch.setattr(filters, "_bank", filters._bank.__wrapped__)
    values, information = np.random.default_rng(1).normal(size=20), np.linspace(5, 50, 20)
    mean = forecast(values[:, None], information[:, None], SHIFT, range(3, 5), doubt=0).mean[-1, 0]

    days = np.arange(24)
    kernel = 1 + filters.FIRST_SIZES[0] ** 2 + walk**2 * np.minimum.outer(days, days)
    kernel += size**2 * lingers ** np.abs(np.subtract.outer(days, days))
    weights = np.linalg.solve(kernel[:20, :20] + np.diag(wobble**2 + 1 / information), values)
    assert mean == pytest.approx((kernel[22:, :20] @ weights).mean(), rel=1e-8)


def test_a_steady_level_is_averaged_over_all_days():
    values, ahead = forecasts(np.full(100, 0.2))
    assert ahead.mean[-1] == pytest.approx(values.mean(), abs=0.004)
    assert ahead.at_rest[-1] > 0.5


def test_a_jump_is_followed_the_next_day_and_an_episode_is_forgotten_when_it_ends():
    _, ahead = forecasts(0.8 * ((DAYS >= 50) & (DAYS < 55)))
    assert ahead.mean[50] > 0.6
    assert ahead.at_rest[50] < 0.01
    assert abs(ahead.mean[55]) < 0.04


def test_wobble_is_measured_and_not_followed():
    _, ahead = forecasts(np.random.default_rng(1).normal(0, 0.17, 100))
    assert np.abs(ahead.mean[40:]).max() < 0.12
    assert np.sqrt(ahead.spread[-1]) == pytest.approx(0.17, abs=0.03)


def test_a_trend_is_carried_across_the_wait_for_labels():
    _, ahead = forecasts(0.01 * DAYS, leads=range(20, 21))
    assert ahead.mean[-1] == pytest.approx(1.19, abs=0.1)  # the last day's level is 0.99


def test_days_without_rows_teach_nothing():
    _, ahead = forecasts(np.where(DAYS < 80, 0.3, 50), information=np.where(DAYS < 80, 1e3, 0))
    assert ahead.mean[-1] == pytest.approx(0.3, abs=0.02)
