from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from benchmarks.traffic import draw
from calibrd.clock import DAY, HOUR
from calibrd.data.sample import UNLABELLED, Sample
from calibrd.server.schemas.calibrators import CalibratorSettings
from calibrd.server.services import assessment, judged_rows
from calibrd.server.services.judgement import status_of
from calibrd.server.services.lifecycle import change_settings
from calibrd.server.services.reports import stored_report
from calibrd.server.store.rollups import group_register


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


def test_the_state_follows_the_evidence_and_a_promotion_that_mends_nothing_does_not_clear_it(traffic, random):
    traffic.fit(draw(random, 2000))
    assert traffic.ask(status_of).state == store(traffic, draw(random, 60)).state == "not_enough_data"
    assert store(traffic, draw(random, 20_000), 60 * DAY).state == "ok"
    status = store(traffic, draw(random, 2000, odds=2))
    assert (status.state, status.alarm, status.score_shift, status.coverage) == ("miscalibrated", 1, 0, 1)
    assert "the probabilities of version 1 were too low" in status.reason
    assert change(traffic, alarm_tolerance=1.0).state == "ok"
    change(traffic, alarm_tolerance=0.1)
    assert traffic.fit(draw(random, 2000)).ask(status_of).state == "miscalibrated"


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
    assert store(traffic.fit(draw(random, 3000, classes=4)), sample, 3 * DAY, 2 * DAY).state == "ok"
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


def store_days(traffic, random, odds_by_day, rows=1000, newest=0, **options):
    """The last of the days ends `newest` ago."""
    samples = [draw(random, rows, odds=odds, **options) for odds in odds_by_day]
    sample = replace(
        samples[0], **{name: np.concatenate([getattr(each, name) for each in samples]) for name in ("scores", "labels")}
    )
    return store(traffic, sample, newest + len(samples) * DAY - 1, newest)


def test_slow_labels_are_judged_whichever_version_served_them_until_the_live_map_mends_them(traffic, random):
    traffic.fit(draw(random, 500))
    change(traffic, label_delay="P120D")
    for week in range(3):
        store_days(traffic, random, [3] * 7, rows=200, newest=(134 - 7 * week) * DAY)
        status = traffic.fit(draw(random, 500)).ask(status_of)
    assert status.alarm == 1
    assert "The live version, 4, does not mend" in status.reason
    assert traffic.fit(draw(random, 20_000, odds=1.7), "platt").ask(status_of).alarm == 1
    assert traffic.fit(draw(random, 20_000, odds=9), "platt").ask(status_of).alarm == 1
    status = traffic.fit(draw(random, 20_000, odds=3), "platt").ask(status_of)
    assert (status.state, status.alarm) == ("ok", 0)
    assert "version 7 mends" in status.reason


def test_only_a_sample_of_many_rows_is_scored_again(traffic, random, monkeypatch):
    monkeypatch.setattr(judged_rows, "EXACT_ROWS", 500)
    store_days(traffic.fit(draw(random, 500)), random, [1] * 10 + [3] * 10)
    assert traffic.fit(draw(random, 500)).ask(status_of).alarm == 1
    assert traffic.fit(draw(random, 20_000, odds=3), "platt").ask(status_of).state == "ok"


def test_an_episode_ends_when_later_rows_are_right_and_not_when_rows_stop(traffic, random):
    assert store_days(traffic.fit(draw(random, 500)), random, [1] * 20 + [3] * 2, newest=10 * DAY).alarm == 1
    assert store_days(traffic, random, [1], rows=30, newest=9 * DAY).alarm == 1
    assert store_days(traffic, random, [1] * 3, newest=6 * DAY).state == "ok"


@pytest.mark.parametrize("classes", [None, 3])
def test_the_rows_of_the_fit_are_no_evidence_for_it(traffic, random, classes):
    sample = draw(random, 3000, classes=classes)
    status = store(traffic.fit(sample, "irova" if classes else "isotonic"), sample, 3 * DAY, 2 * DAY)
    assert status.state == "not_enough_data"
    assert "was fitted on are no evidence" in status.reason
    assert [warning["code"] for warning in traffic.ask(stored_report)["warnings"]] == ["own_rows"]
    assert store(traffic, draw(random, 3000, classes=classes)).state == "ok"


@pytest.mark.parametrize("age", [0, 2 * DAY])
def test_the_rows_of_a_fit_neither_end_nor_dilute_an_alarm(traffic, random, age):
    assert store(traffic.fit(draw(random, 500)), draw(random, 3000, odds=3), age, age).alarm == 1
    old_file = draw(random, 20_000)
    assert store(traffic.fit(old_file, "platt"), old_file, 0).alarm == 1


def test_the_usual_wobble_is_learnt(traffic, random):
    wobble = np.exp(random.normal(0, 0.4, 40))
    assert store_days(traffic.fit(draw(random, 500)), random, [*wobble, 2.2], newest=4 * DAY).state == "ok"
    assert store_days(traffic, random, [6] * 4).alarm == 1


def test_groups_whose_errors_cancel_raise_their_own_alarm_until_a_map_mends_them(traffic, random):
    def hospitals(rows):
        sample = draw(random, rows, mean=-2, attributes=(3,))
        chances = expit(sample.scores) * np.array([1.5, 0.55, 1, 1])[sample.groups["attribute0"].codes]
        return replace(sample, labels=(random.random(rows) < chances).astype(np.int8))

    status = store(traffic.fit(draw(random, 500)), hospitals(20_000))
    assert (status.state, status.alarm, status.group_alarm) == ("miscalibrated", 0, 1)
    assert sorted(status.alarm_groups.split(", ")) == ["attribute0=0", "attribute0=1"]
    assert traffic.fit(hospitals(20_000), "platt").ask(status_of).group_alarm == 1
    assert traffic.fit(hospitals(20_000), "multicalibrate").ask(status_of).state == "ok"


def test_many_groups_are_watched_over_fewer_days(traffic, random, monkeypatch):
    monkeypatch.setattr(assessment, "_GROUP_DAYS", 1)
    sample = draw(random, 20_000, attributes=(3,))
    wrong = replace(sample, scores=sample.scores + 1.0 * (sample.groups["attribute0"].codes == 2))
    assert store(traffic.fit(draw(random, 500)), wrong, 20 * DAY, 19 * DAY).group_alarm == 0
    assert store(traffic, wrong, 3 * DAY, 2 * DAY).alarm_groups == "attribute0=2"


def test_an_attribute_with_too_many_values_is_named_and_left_out(traffic, random, monkeypatch):
    monkeypatch.setattr(group_register, "MAX_STORED_GROUPS", 5)
    status = store(traffic.fit(draw(random, 500)), draw(random, 500, attributes=(2, 9)))
    assert status.untracked_groups == "attribute1"
    assert [row["group"] for row in traffic.ask(stored_report)["groups"]] == ["attribute0=0", "attribute0=1"]


def test_an_error_that_all_groups_share_names_none(traffic, random):
    status = store(traffic.fit(draw(random, 500)), draw(random, 20_000, odds=3, attributes=(4,)))
    assert (status.alarm, status.group_alarm, status.alarm_groups) == (1, 0, "")


@pytest.mark.parametrize(("prevalence", "flag"), [(0.11, 0), (0.13, 0), (0.35, 1), (0.03, 1)])
def test_a_change_of_prevalence_is_a_score_shift(traffic, random, prevalence, flag):
    def rows(rate):
        labels = (random.random(10_000) < rate).astype(np.int8)
        return Sample(random.normal(1.2 * labels), labels, "logit")

    traffic.fit(rows(0.11), "platt")
    assert store(traffic, replace(rows(prevalence), labels=np.full(10_000, UNLABELLED))).score_shift == flag
