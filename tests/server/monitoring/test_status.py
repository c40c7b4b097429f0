from dataclasses import replace

import numpy as np
import pytest

from benchmarks.traffic import draw
from calibrd.clock import DAY, HOUR
from calibrd.data.sample import UNLABELLED
from calibrd.server.schemas.calibrators import CalibratorSettings
from calibrd.server.services.lifecycle import change_settings
from calibrd.server.services.status import status_of


@pytest.fixture
def random():
    return np.random.default_rng(0)


def store(traffic, sample, oldest=HOUR, newest=0, *, ids=False):
    times = traffic.now - np.linspace(oldest, newest, len(sample)).astype(np.int64)
    traffic.observe(sample, times, list(map(str, times)) if ids else None)
    return traffic.ask(status_of)


def change(traffic, **settings):
    with traffic.database.write() as connection:
        change_settings(connection, traffic.name, CalibratorSettings(**settings), traffic.now)
    return traffic.ask(status_of)


def only_positives(sample):
    return replace(sample, labels=np.where(sample.labels, 1, UNLABELLED))


def test_the_state_follows_the_evidence_and_only_the_live_version_is_judged(traffic, random):
    traffic.fit(draw(random, 2000))
    assert traffic.ask(status_of).state == store(traffic, draw(random, 60)).state == "not_enough_data"
    assert store(traffic, draw(random, 20_000), 60 * DAY).state == "ok"
    status = store(traffic, draw(random, 2000, odds=2))
    assert (status.state, status.alarm, status.score_shift, status.coverage) == ("miscalibrated", 1, 0, 1)
    assert "the probabilities of version 1 were too low" in status.reason
    assert change(traffic, alarm_tolerance=1.0).state == "ok"
    change(traffic, alarm_tolerance=0.1)
    assert traffic.fit(draw(random, 2000)).ask(status_of).state == "not_enough_data"


def test_rows_older_than_ninety_days_are_forgotten(traffic, random):
    assert store(traffic.fit(draw(random, 500)), draw(random, 2000, odds=0.3), 89 * DAY, 88 * DAY).alarm == 1
    traffic.now += 4 * DAY
    assert traffic.ask(status_of).state == "not_enough_data"


@pytest.mark.parametrize(("odds", "state"), [(1.01, "ok"), (2, "miscalibrated")])
def test_many_rare_events_alarm_for_a_doubled_risk_and_not_for_a_trifle(traffic, random, odds, state):
    assert store(traffic.fit(draw(random, 500)), draw(random, 200_000, mean=-6.65, odds=odds)).state == state


@pytest.mark.parametrize(("odds", "state"), [(1, "ok"), (2, "miscalibrated")])
def test_undersampled_negatives_neither_raise_nor_hide_an_alarm(traffic, random, odds, state):
    population = draw(random, 200_000, mean=-6.5, odds=odds)
    weights = np.where(population.labels, 1.0, 100)
    kept = replace(population, weights=weights).take(random.random(len(weights)) * weights < 1)
    store(traffic.fit(population), kept.take(slice(100, None)), 20 * DAY, 2 * DAY)
    status = store(traffic, kept.take(np.flatnonzero(kept.labels[:100])[:5]))  # the last hours hold positives only
    assert (status.state, status.score_shift) == (state, 0)


def test_multiclass_confidence_is_judged(traffic, random):
    sample = draw(random, 3000, classes=4)
    assert store(traffic.fit(sample), sample, 3 * DAY, 2 * DAY).state == "ok"
    status = store(traffic, replace(sample, scores=2 * sample.scores))
    assert (status.alarm, status.score_shift) == (1, 1)
    assert "too high. The overall accuracy" in status.reason


def test_no_alarm_rests_on_the_few_labels_that_came_first(traffic, random):
    status = store(traffic.fit(draw(random, 500)), only_positives(draw(random, 3000, mean=-4)))
    assert (status.state, status.alarm) == ("not_enough_data", 0)
    assert status.coverage < 0.05
    assert "min_coverage" in status.reason


def test_poorly_covered_days_are_left_out_of_a_well_covered_month(traffic, random):
    store(traffic.fit(draw(random, 500)), draw(random, 50_000, mean=-3), 29 * DAY, 5 * DAY)
    status = store(traffic, only_positives(draw(random, 12_000, mean=-3)), 4 * DAY)
    assert status.coverage > 0.8
    assert status.state == "ok"


def test_immature_rows_are_not_judged_and_silence_can_mean_negative(traffic, random):
    store(traffic.fit(draw(random, 500)), only_positives(draw(random, 2000, odds=3)), 120_000, 100_000)
    assert "No mature prediction" in change(traffic, label_delay="PT3M", missing_label="negative").reason
    assert change(traffic, label_delay="PT1M").state == "miscalibrated"


def test_a_stalled_feed_is_reported_and_not_read_as_negatives(traffic, random):
    store(traffic.fit(draw(random, 500)), only_positives(draw(random, 500)), 2 * DAY, DAY, ids=True)
    assert change(traffic, label_delay="PT1H", missing_label="negative").state == "ok"
    traffic.now += 3 * DAY
    status = store(traffic, replace(draw(random, 500), labels=np.full(500, UNLABELLED)), 2 * DAY, ids=True)
    assert (status.state, status.labels_stalled) == ("not_enough_data", 1)


def test_a_feed_that_broke_some_hours_ago_raises_no_alarm(traffic, random):
    store(traffic.fit(draw(random, 500)), only_positives(draw(random, 2000)), DAY, ids=True)
    change(traffic, label_delay="PT1H", missing_label="negative")
    traffic.now += 12 * HOUR
    status = store(traffic, replace(draw(random, 1000), labels=np.full(1000, UNLABELLED)), 11 * HOUR, ids=True)
    assert (status.state, status.labels_stalled) == ("ok", 0)


def test_a_score_shift_needs_no_labels_and_does_not_wait_for_the_delay(traffic, random):
    traffic.fit(draw(random, 2000))
    change(traffic, label_delay="P7D")
    unlabelled = np.full(1000, UNLABELLED)
    assert store(traffic, replace(draw(random, 1000), labels=unlabelled), 5 * DAY, 3 * DAY).score_shift == 0
    assert store(traffic, replace(draw(random, 1000, mean=0.2), labels=unlabelled)).score_shift == 1


def test_weights_that_came_with_a_reviewed_sample_are_no_score_shift(traffic, random):
    sample = draw(random, 5000)
    reviewed = (sample.scores < -1.5) & (random.random(5000) < 0.5)
    sample = replace(sample, labels=np.where(reviewed, sample.labels, UNLABELLED), weights=np.where(reviewed, 10.0, 1))
    assert store(traffic.fit(draw(random, 5000)), sample).score_shift == 0
