"""Roll-ups against a recount of the stored rows, with buckets that split at 40 rows so that every span is used."""

from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sa

from benchmarks.traffic import draw
from calibrd.clock import DAY, HOUR
from calibrd.data.sample import EXCLUDED, UNKNOWN_CLASS, UNLABELLED, Attribute, Sample
from calibrd.metrics.binned import Binning
from calibrd.server.db.tables.rows import expiry_clock, rollups, segments
from calibrd.server.schemas.calibrators import CalibratorSettings
from calibrd.server.schemas.evaluation import StoredReport
from calibrd.server.services import judged_rows
from calibrd.server.services.judgement import status_of
from calibrd.server.services.labels import erase_prediction
from calibrd.server.services.lifecycle import change_settings
from calibrd.server.services.observe import undo_batch
from calibrd.server.services.reports import stored_report
from calibrd.server.services.series import series
from calibrd.server.store.calibrators import get_calibrator
from calibrd.server.store.rollups import buckets, group_register
from calibrd.server.store.rollups.packing import unpack
from calibrd.server.store.rollups.updates import label_counts
from calibrd.server.store.rows import backlog, removal
from calibrd.server.store.rows.removal import apply_retention

EXACT = (
    "rows",
    "brier",
    "log_loss",
    "accuracy",
    "observed_expected",
    "confidence_brier",
    "unknown_rows",
    "uncertainty",
)
EXACT += ("coverage", "unlabelled_rows", "excluded_rows", "version", "calibration_gain", "calibration_gain_se")


@pytest.fixture(autouse=True)
def small_buckets(monkeypatch):
    monkeypatch.setattr(backlog, "MOST_WORK", 500)
    monkeypatch.setattr(buckets, "LEAF_ROWS", 40)


@pytest.fixture
def both_reports(traffic, monkeypatch):
    def ask(**options):
        exact = traffic.ask(stored_report, **options)
        with monkeypatch.context() as patch:
            patch.setattr(judged_rows, "EXACT_ROWS", -1)
            rolled = traffic.ask(stored_report, **options)
        assert (exact["source"], rolled["source"]) == ("rows", "rollups")
        StoredReport.model_validate(exact)
        StoredReport.model_validate(rolled)
        return exact, rolled

    return ask


def assert_agree(exact, rolled):
    pairs = [
        (exact, rolled),
        (exact["raw"] or {}, rolled["raw"] or {}),
        *zip(exact["groups"], rolled["groups"], strict=True),
    ]
    for ours, theirs in pairs:
        assert theirs.get("group") == ours.get("group")
        for name in ours.keys() & EXACT:
            assert theirs[name] == (None if ours[name] is None else pytest.approx(ours[name], rel=1e-7, abs=1e-12)), (
                name
            )


def stored_keys(traffic):
    def read(connection, calibrator, _now):
        return connection.execute(sa.select(rollups.c.span).where(rollups.c.calibrator_id == calibrator.id)).all()

    return traffic.ask(read)


def clumped_times(random, rows, now):
    """Dense at every scale, from days down to a single millisecond."""
    return now - 5000 - (random.random(rows) * random.choice([1, 50, 2000, 400_000, 3 * DAY], rows)).astype(np.int64)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("classes", [None, 3])
def test_any_window_equals_a_recount_through_every_kind_of_change(traffic, both_reports, classes, weighted):
    random = np.random.default_rng(0)
    states = [0, 1, UNLABELLED, EXCLUDED] + ([2, UNKNOWN_CLASS] if classes else [])

    def weights(rows):
        return random.choice([0, 0.01, 1, 3, 1e4], rows) if weighted else None

    def upload(rows, attributes, prefix=None):
        sample = draw(random, rows, classes=classes, attributes=attributes, weights=weights(rows))
        ids = [f"{prefix}{row}" for row in range(rows)] if prefix else None
        times.extend(at := clumped_times(random, rows, traffic.now))
        return traffic.observe(replace(sample, labels=random.choice(states, rows)), at, ids)

    def check():
        assert_agree(*both_reports())
        for version in (None, 1):
            start, end = np.sort(random.choice(times, 2) + random.integers(0, 2, 2)).tolist()
            exact, rolled = both_reports(start=start, end=end, version=version)
            assert_agree(exact, rolled)
            points = traffic.ask(series, start=start, end=end, step=15 * 60_000, version=version)
            assert sum(point["rows"] for point in points) == exact["rows"]

    times = []
    traffic.fit(draw(random, 200, classes=classes), "temperature")
    batches = [upload(30, ()), upload(150, (3,), "a")]
    check()
    traffic.fit(draw(random, 200, classes=classes), "vector" if classes else "platt")
    batches += [upload(400, (2, 2)), upload(60, (), "b")]
    check()
    assert {row.span for row in stored_keys(traffic)} >= set(buckets.SPANS)
    traffic.label([f"a{row}" for row in range(150)], random.choice(states, 150), weights(150))
    traffic.label([f"b{row}" for row in range(60)], random.choice(states, 60), weights(60))
    check()
    erase_prediction(traffic.database, traffic.name, "a7")
    check()
    for batch in (batches[2], batches[1], batches[0], batches[3]):
        undo_batch(traffic.database, traffic.name, batch)
        check()
    assert stored_keys(traffic) == []


def test_correcting_an_enormous_weight_leaves_no_trace(traffic, both_reports):
    sample = draw(np.random.default_rng(0), 30, weights=np.array([1e100] + [0.1] * 29))
    traffic.fit(replace(sample, weights=None)).observe(sample, np.full(30, traffic.now), list(map(str, range(30))))
    assert both_reports()[1]["brier"] == pytest.approx(both_reports()[0]["brier"])
    traffic.label(["0"], sample.labels[:1], np.array([0.1]))
    assert_agree(*both_reports())


@pytest.mark.parametrize(("classes", "method"), [(None, "platt"), (3, "temperature")])
def test_margins_have_no_raw_figures_and_are_still_watched_for_a_shift(traffic, both_reports, classes, method):
    sample = replace(draw(np.random.default_rng(0), 1000, classes=classes), score_type="margin")
    traffic.fit(sample, method).observe(sample, np.full(1000, traffic.now - 2 * DAY))
    exact, rolled = both_reports()
    assert_agree(exact, rolled)
    assert rolled["raw"] is traffic.ask(series)[0]["raw_brier"] is None
    assert traffic.ask(status_of).score_shift == 0
    traffic.observe(replace(sample, scores=sample.scores + 3), np.full(1000, traffic.now))
    assert traffic.ask(status_of).score_shift == 1


def test_retention_empties_the_roll_ups(traffic):
    random = np.random.default_rng(0)
    traffic.fit(draw(random, 100)).observe(draw(random, 300, attributes=(2,)), clumped_times(random, 300, traffic.now))
    with traffic.database.write() as connection:
        change_settings(connection, traffic.name, CalibratorSettings(retention="P1D"), traffic.now)
    apply_retention(traffic.database, traffic.now + 2 * DAY)
    assert stored_keys(traffic) == []


@pytest.mark.parametrize("mean", [0.0, -9.0], ids=["common", "rare"])
def test_binned_figures_are_close_to_the_exact_ones(traffic, both_reports, monkeypatch, mean):
    monkeypatch.undo()
    random = np.random.default_rng(0)
    traffic.fit(draw(random, 100)).observe(
        draw(random, 40_000, mean=mean, odds=2), traffic.now - random.integers(0, DAY, 40_000)
    )
    exact, rolled = both_reports()
    for name in ("ece", "ece_noise_floor", "smece", "kde_ece", "auroc", "slope", "intercept"):
        assert rolled[name] == pytest.approx(exact[name], rel=0.03), name
    assert [row["share"] for row in rolled["bins"]] == pytest.approx([0.1] * 10, abs=0.025)
    exact, rolled = both_reports(binning=Binning("uniform", 10))
    assert rolled["ece"] == pytest.approx(exact["ece"], rel=1e-9)


def test_probabilities_on_the_edge_of_a_uniform_bin_stay_in_it(traffic, both_reports):
    sample = Sample(np.tile(np.arange(21) / 20, 100), np.arange(2100) % 2, "probability")
    traffic.fit(sample).observe(sample, np.full(2100, traffic.now))
    exact, rolled = both_reports(binning=Binning("uniform", 20))
    assert [row["count"] for row in rolled["bins"]] == [row["count"] for row in exact["bins"]] == [100] * 19 + [200]


def test_silence_counts_as_negative_until_labels_stall(traffic, both_reports):
    random = np.random.default_rng(0)
    sample = draw(random, 200, attributes=(2,))
    only_positives = replace(sample, labels=np.where(sample.labels, 1, UNLABELLED))
    traffic.fit(sample).observe(only_positives, traffic.now - np.arange(200) * 60_000, list(map(str, range(200))))
    with traffic.database.write() as connection:
        change_settings(connection, traffic.name, CalibratorSettings(label_delay="PT100M", missing_label="negative"), 0)
        counts = label_counts(connection, get_calibrator(connection, traffic.name), 0, traffic.now + 1)
    assert counts == (sample.labels.sum(), 200 - sample.labels.sum(), 0)
    exact, rolled = both_reports(end=traffic.now + HOUR)
    assert_agree(exact, rolled)
    assert (exact["rows"], exact["coverage"]) == (100, 1)
    assert exact["uncertainty"] == pytest.approx(sample.labels[100:].var())
    traffic.now += 3 * DAY
    traffic.observe(
        replace(sample.take(slice(1)), labels=np.array([UNLABELLED])), np.array([traffic.now - DAY]), ["late"]
    )
    exact, rolled = both_reports()
    assert_agree(exact, rolled)
    assert exact["rows"] == sample.labels.sum()


@pytest.mark.parametrize("ids", [None, "still in the backlog"])
def test_an_attribute_with_too_many_values_is_untracked_until_its_rows_have_gone(traffic, monkeypatch, ids):
    monkeypatch.setattr(group_register, "MAX_STORED_GROUPS", 5)
    monkeypatch.setattr(judged_rows, "EXACT_ROWS", -1)
    sample = draw(np.random.default_rng(0), 50)
    traffic.fit(sample)

    def observe(users, ids=None):
        groups = {"user": Attribute(users, np.arange(50) % 3), "os": Attribute(("x",), np.zeros(50, int))}
        keys = ids and [f"{users}{row}" for row in range(50)]
        return traffic.observe(replace(sample, groups=groups), np.full(50, traffic.now), keys)

    def tracked():
        untracked = traffic.ask(lambda connection, row, _: group_register.untracked_attributes(connection, row.id))
        return {row["group"]: row["rows"] for row in traffic.ask(stored_report)["groups"]}, untracked

    batches = [observe(("a", "b", "c")), observe(("d", "e", "f"), ids)]
    assert tracked() == ({"os=x": 100}, ["user"])
    undo_batch(traffic.database, traffic.name, batches[0])
    assert tracked() == ({"os=x": 50}, ["user"])
    undo_batch(traffic.database, traffic.name, batches[1])
    observe(("d", "e", "f"), ids)
    assert tracked() == ({"os=x": 50, "user=d": 17, "user=e": 17, "user=f": 16}, [])


def test_a_blob_of_format_1_keeps_its_meaning_and_another_format_is_refused():
    blob = bytes.fromhex("0100000000000000 0300000000000000" + "09000000 03000000 000000000000f83f")
    tally = unpack([(2, blob)])
    assert (tally.slots, tally.views, tally.cells, tally.states) == (2, 0, 1, 1)
    assert tally.sums.ravel().tolist() == [3, 3, 3, 1.5]
    with pytest.raises(ValueError, match="format 2"):
        unpack([(0, b"\2" + blob[1:])])


def test_small_writes_leave_the_roll_ups_alone_until_the_backlog_is_full(traffic):
    sample = draw(np.random.default_rng(0), 30)
    traffic.fit(sample)
    for write in range(6):
        assert stored_keys(traffic) == []
        traffic.observe(sample, np.full(30, traffic.now), [f"{write}-{row}" for row in range(30)])
        assert sum(point["rows"] for point in traffic.ask(series)) == 30 * (write + 1)
    assert stored_keys(traffic) != []
    ours = sa.select(sa.func.count()).select_from(segments)
    assert (
        traffic.ask(lambda connection, row, _: connection.scalar(ours.where(segments.c.calibrator_id == row.id))) == 2
    )


def test_rows_outlast_a_clock_that_is_a_year_ahead_for_a_while(traffic, monkeypatch):
    sample = draw(np.random.default_rng(0), 30)
    with traffic.database.write() as connection:
        connection.execute(expiry_clock.update().values(time=traffic.now))
    traffic.fit(sample).observe(sample, np.full(30, traffic.now))
    with traffic.database.write() as connection:
        change_settings(connection, traffic.name, CalibratorSettings(retention="P1D"), traffic.now)

    def has_rows_at(offset):
        monkeypatch.setattr(removal, "database_time", lambda _: traffic.now + offset)
        removal.keep_house(traffic.database)
        return stored_keys(traffic) != []

    offsets = (365 * DAY, 365 * DAY + HOUR // 4, HOUR // 2, 9 * DAY, 9 * DAY + HOUR // 2)
    assert list(map(has_rows_at, offsets)) == [True, True, True, True, False]
