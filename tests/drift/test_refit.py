from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit, rel_entr, softmax

import calibrd
from benchmarks.refits import FITTED_AT, Traffic, break_feed, fitted, refitted
from calibrd.calibrator import Calibrator
from calibrd.clock import DAY, HOUR
from calibrd.data.sample import EXCLUDED, UNKNOWN_CLASS, UNLABELLED, Attribute, Sample
from calibrd.decisions.rules import parse_rule
from calibrd.drift.history import History
from calibrd.drift.refit import Policy, refit
from calibrd.local_time import hour_of_week
from calibrd.maps import interpolation_table

DOUBLED = np.log(2)
KINDS = ["plain", "varied weights", "undersampled", "groups", "multiclass", "unknown classes"]


def rows(count, shift=0.0, slope=1.0, centre=-1.0, seed=0):
    random = np.random.default_rng(seed)
    log_odds = random.normal(centre, 1.2, count)
    labels = random.random(count) < expit(centre + slope * (log_odds - centre) + shift)
    return Sample(expit(log_odds), labels.astype(np.int8), "probability")


def classes(count, offsets=(0, 0, 0, 0), temperature=1.0, seed=0):
    random = np.random.default_rng(seed)
    logits = 1.5 * random.normal(size=(count, 4))
    truth = softmax(logits / temperature + np.asarray(offsets), axis=1)
    return Sample(logits, (truth.cumsum(axis=1)[:, :-1] < random.random((count, 1))).sum(axis=1), "logit"), truth


def served(result, score):
    return result.calibrator.predict([score])[0]


@pytest.fixture(scope="module")
def live():
    return fitted(rows(20_000, seed=9))


@pytest.mark.parametrize("kind", KINDS)
def test_keeps_a_right_map_and_replaces_one_whose_odds_have_doubled(kind):
    random, traffic = np.random.default_rng(0), Traffic(5_000, 0.2, kind)
    live = fitted(replace(traffic, rows=20_000).draw(random))
    assert refitted(live, traffic.draw(random)).outcome == "kept"
    assert refitted(live, traffic.draw(random, 1)).outcome == "promoted"


def test_the_reason_says_what_changed(live):
    result = refitted(live, rows(30_000, shift=0.6, slope=0.6))
    assert "The mean probability rises from 31" in result.reason
    assert "probabilities move closer together (a slope of 0.6" in result.reason
    assert served(result, 0.5) == pytest.approx(expit(0.2), abs=0.015)


@pytest.mark.parametrize("span", [1, HOUR, 10 * DAY])
def test_400_labels_mend_eight_sites_whose_odds_have_doubled(span):
    def sites(count, shift, seed):
        codes = np.random.default_rng([seed, 1]).integers(8, size=count)
        offsets = np.linspace(-1, 1, 8)[codes] + shift
        sample = replace(rows(count, offsets, seed=seed), groups={"site": Attribute(tuple("abcdefgh"), codes)})
        return sample, expit(logit(sample.scores) + offsets)

    live, (test, truth) = fitted(sites(16_000, 0, 0)[0]), sites(5_000, DOUBLED, 1)
    excess = []
    for seed in range(2, 12):
        answer = refitted(live, sites(400, DOUBLED, seed)[0], span).calibrator.apply(test.scores, test.groups)
        excess.append(np.mean(rel_entr(truth, answer.probabilities) + rel_entr(1 - truth, 1 - answer.probabilities)))
    assert np.mean(excess) < 0.008


def test_a_group_that_drifts_alone_is_mended_alone_and_named():
    def sites(count, shift):
        codes = np.arange(count) % 6
        return replace(
            rows(count, shift * (codes == 2), seed=count), groups={"site": Attribute(tuple("abcdef"), codes)}
        )

    result = refitted(fitted(sites(20_000, 0)), sites(30_000, 1))
    answer = result.calibrator.predict([0.3] * 6, groups={"site": list("abcdef")})
    assert logit(answer) - logit(0.3) == pytest.approx([0, 0, 1, 0, 0, 0], abs=0.15)
    assert "site=c" in result.reason


@pytest.mark.parametrize("method", ["auto", "identity"])
def test_classes_are_reweighted_and_softened(method):
    drift = {"offsets": (1, 0, 0, -0.5), "temperature": 1.6}
    result = refitted(fitted(classes(5_000)[0], method), classes(10_000, **drift, seed=1)[0])
    test, truth = classes(2_000, **drift, seed=2)
    assert rel_entr(truth, result.calibrator.predict(test.scores)).sum(axis=1).mean() < 0.003
    assert "the share of class 0 rises" in result.reason.lower()


def test_a_method_that_keeps_the_predicted_class_goes_on_keeping_it():
    sample, _ = classes(5_000, (1, 0, 0, 0), temperature=2, seed=1)
    answer = refitted(fitted(classes(5_000)[0], "temperature"), sample).calibrator.apply(sample.scores, {})
    np.testing.assert_array_equal(answer.probabilities.argmax(axis=1), sample.scores.argmax(axis=1))
    assert answer.confidence.mean() == pytest.approx((answer.predicted == sample.labels).mean(), abs=0.025)


def test_the_confidence_falls_when_unknown_classes_appear():
    sample, _ = classes(10_000, seed=1)
    sample.labels[::4] = UNKNOWN_CLASS
    answer = refitted(fitted(classes(5_000)[0]), sample).calibrator.apply(sample.scores, {})
    assert answer.confidence.mean() == pytest.approx((answer.predicted == sample.labels).mean(), abs=0.015)


@pytest.mark.parametrize("overconfidence", [2, 30])
def test_identity_learns_even_from_scores_of_exactly_one(overconfidence):
    sample = rows(10_000, centre=0)
    sure = replace(sample, scores=expit(overconfidence * logit(sample.scores)))
    answer = refitted(fitted(sure, "identity"), sure).calibrator.predict(sure.scores)
    assert np.abs(answer - sample.scores).mean() < 0.025


@pytest.mark.parametrize("scores", [[0.3], [0.0, 1.0], [0.1, 0.2, 0.7]])
def test_scores_of_few_values_are_followed(scores):
    def draw(shift, seed):
        random = np.random.default_rng(seed)
        drawn = random.choice(scores, 8_000)
        return Sample(drawn, (random.random(8_000) < expit(2 * drawn - 1 + shift)).astype(np.int8), "probability")

    answer = refitted(fitted(draw(0, 0), "identity"), draw(1, 1)).calibrator.predict(scores)
    assert answer == pytest.approx(expit(2 * np.array(scores)), abs=0.025)


def test_very_rare_events_are_followed():
    result = refitted(fitted(rows(300_000, centre=-9), "identity"), rows(600_000, shift=1.2, centre=-9, seed=1))
    assert served(result, 1e-4) == pytest.approx(3.3e-4, rel=0.2)


def test_a_jump_in_the_last_hours_is_served_in_full(live):
    result = refitted(live, rows(100_000, shift=1.0 * (np.arange(100_000) > 98_000)))
    assert logit(served(result, 0.3)) - logit(0.3) == pytest.approx(1, abs=0.2)


def test_a_gain_that_nobody_would_notice_promotes_nothing():
    sample = rows(2_000_000, shift=0.008)
    assert refitted(fitted(rows(100), "identity"), sample).outcome == "kept"


def test_versions_stay_one_rising_table_and_do_not_grow(live):
    sizes, version = [], live
    for seed in range(4):
        sample = replace(rows(3_000, shift=(-1) ** seed, seed=seed), times=np.full(3_000, FITTED_AT + (seed + 1) * DAY))
        version = Calibrator.from_bytes(refitted(version, sample).calibrator.to_bytes())
        sizes.append(len(version.params))
    knots, values = interpolation_table(version.params)
    assert (np.diff(values) > 0).all()
    assert len(set(sizes)) == 1
    np.testing.assert_array_equal(knots, live.params["knots"])


def test_what_was_learnt_outlives_a_short_window(live):
    mended = refitted(live, rows(20_000, shift=1)).calibrator
    few = replace(rows(40, shift=1, seed=1), times=np.full(40, FITTED_AT + 50 * DAY))
    result = refitted(mended, few, window=DAY)
    assert (result.calibrator or mended).predict([0.3])[0] == pytest.approx(expit(logit(0.3) + 1), abs=0.03)


def test_the_scale_of_weights_changes_nothing(live):
    sample, weights = rows(5_000, shift=DOUBLED), 1 + np.arange(5_000.0) % 4
    small, large = (served(refitted(live, replace(sample, weights=weights * scale)), 0.3) for scale in (1e-9, 1e9))
    assert small == pytest.approx(large, rel=1e-9)


def test_a_cluster_counts_for_less_than_its_rows(live):
    def outcomes(is_named):
        for seed in range(10):
            copies = rows(60, seed=seed).take(np.arange(3_000) // 50)
            clustered = replace(copies, clusters=np.arange(3_000) // 50 if is_named else None)
            yield refitted(live, clustered, span=1).outcome

    assert list(outcomes(True)).count("promoted") <= 1
    assert list(outcomes(False)).count("promoted") >= 5


@pytest.mark.parametrize("timezone", ["UTC", "Asia/Kolkata"])
def test_seasons_are_learnt_in_their_time_zone_and_dropped_with_the_setting(live, timezone):
    times = FITTED_AT + np.arange(150_000) * (35 * DAY // 150_000)
    hours = hour_of_week(times, timezone)
    offsets = 0.5 * (hours >= 120) - 0.6 * (hours % 24 < 6)
    sample = replace(rows(len(times), offsets), times=times)
    result = refitted(live, sample, seasonal=timezone)
    answer = result.calibrator.predict(np.full(len(times), 0.3), timestamps=times)
    assert np.abs(logit(answer) - logit(0.3) - offsets).mean() < 0.05
    assert "times as high on S" in result.reason
    adjusted = calibrd.adjust(result.calibrator, odds_ratio=3)
    adjusted = adjusted.derive(adjusted.params, adjusted_at=None, fitted_through=None)
    mended = refitted(adjusted, sample.take(slice(2_000)), span=1, seasonal=timezone).calibrator
    answer = mended.predict(np.full(len(times), 0.3), timestamps=times)
    assert np.std(logit(answer) - offsets) < 0.05
    assert np.mean(logit(answer) - offsets) == pytest.approx(logit(0.3), abs=0.2)
    plain = refitted(result.calibrator, sample).calibrator
    assert np.ptp(plain.predict(np.full(len(times), 0.3), timestamps=times)) == 0


def test_no_seasons_are_learnt_where_the_rows_show_none(live):
    result = refitted(live, rows(50_000, shift=1), span=35 * DAY, seasonal="UTC")
    assert interpolation_table(result.calibrator.params) is not None


def test_a_class_can_have_its_season():
    times = FITTED_AT + np.arange(30_000) * (28 * DAY // 30_000)
    sample, truth = classes(len(times), np.outer(hour_of_week(times, "UTC") >= 120, [1, 0, 0, 0]), seed=1)
    result = refitted(fitted(classes(5_000)[0]), replace(sample, times=times), seasonal="UTC")
    assert rel_entr(truth, result.calibrator.predict(sample.scores, timestamps=times)).sum(axis=1).mean() < 0.003


class TestWhichRowsCount:
    def after(self, live, sample, known_at, **policy):
        history = History(sample, np.broadcast_to(known_at, len(sample)))
        return refit(
            live, history, Policy(**policy), created_at=FITTED_AT, serves=range(FITTED_AT + DAY, FITTED_AT + 2 * DAY)
        )

    def older(self, count, shift, days=10):
        return replace(rows(count, shift), times=FITTED_AT - days * DAY + np.arange(count) * (days * DAY // count))

    def test_labels_that_came_after_the_fit_are_unseen_by_it(self, live):
        assert "has seen all" in self.after(live, self.older(5_000, 1), FITTED_AT - 1).reason
        assert self.after(live, self.older(5_000, 1), FITTED_AT + 1).outcome == "promoted"

    def test_earlier_rows_do_not_overrule_a_fit_that_was_made_on_others(self, live):
        sample = self.older(10_000, np.arange(10_000) < 9_900)
        known_at = np.where(np.arange(10_000) < 9_900, FITTED_AT - 1, FITTED_AT + 1)
        assert self.after(live, sample, known_at).outcome == "kept"

    @pytest.mark.parametrize("promote", ["if_better", "always"])
    def test_rows_from_before_an_adjustment_do_not_undo_it(self, live, promote):
        adjusted = calibrd.adjust(live, odds_ratio=3)
        adjusted = adjusted.derive(adjusted.params, adjusted_at=FITTED_AT)
        assert (
            "since the adjustment" in self.after(adjusted, self.older(5_000, 0), FITTED_AT + 1, promote=promote).reason
        )
        sample = rows(10_000, np.where(np.arange(10_000) < 5_000, 0, 2))
        sample = replace(sample, times=FITTED_AT + np.arange(-5_000, 5_000) * 1000)
        later = self.after(adjusted, sample, FITTED_AT + 1, promote=promote).calibrator
        assert later.predict([0.2])[0] == pytest.approx(expit(logit(0.2) + 2), abs=0.03)
        assert (later.rows, later.findings.adjusted_at) == (5_000, FITTED_AT)

    def test_a_fits_own_rows_do_not_undo_its_prevalence(self):
        own = self.older(5_000, 0)
        live = fitted(replace(own, times=None), prevalence=np.array([0.98, 0.02]))
        assert self.after(live, own, FITTED_AT + 1).outcome == "skipped"

    def test_a_fits_own_rows_sent_again_do_not_pass_for_the_newest(self):
        own, drifted = rows(5_000, seed=1), rows(5_000, shift=1)
        times = FITTED_AT + np.append(np.arange(5_000) * 10_000, np.full(5_000, DAY - 1))
        both = Sample(
            np.append(drifted.scores, own.scores), np.append(drifted.labels, own.labels), "probability", times=times
        )
        result = self.after(fitted(own), both, times)
        assert served(result, 0.3) == pytest.approx(expit(logit(0.3) + 1), abs=0.03)

    def test_a_fits_own_rows_cannot_test_another_method_against_it(self):
        own = self.older(2_000, 0)
        assert "has seen all" in self.after(fitted(own, "isotonic"), own, FITTED_AT + 1, method="auto").reason


class TestDecisions:
    def budgeted(self):
        return fitted(rows(20_000, seed=9), rule=parse_rule({"top_share": 0.05}, "binary"))

    def share(self, version, sample):
        return version.apply(sample.scores, {}).decisions.mean()

    def test_a_budget_is_renewed_when_only_the_scores_have_moved(self):
        sample = rows(10_000, centre=-0.5)
        result = refitted(self.budgeted(), sample)
        assert self.share(result.calibrator, sample) == pytest.approx(0.05, abs=0.005)
        assert "The decision flips for" in result.reason

    def test_a_budget_does_not_creep_when_the_selected_rows_are_blocked(self):
        live, sample = self.budgeted(), rows(20_000, shift=0.5)
        sample.labels[live.apply(sample.scores, {}).decisions == 1] = EXCLUDED
        assert self.share(refitted(live, sample).calibrator, sample) == pytest.approx(0.05, abs=0.005)

    def test_a_target_that_was_out_of_reach_is_renewed_once_the_rows_support_it(self):
        live = fitted(rows(100), "identity", rule=parse_rule({"precision": 0.8}, "binary"))
        assert live.decision.threshold is None
        assert refitted(live, rows(50_000)).calibrator.decision.threshold > 0.6


class TestBrokenFeeds:
    @pytest.mark.parametrize("kind", ["plain", "undersampled", "multiclass"])
    def test_are_never_promoted_even_on_top_of_a_real_shift(self, kind):
        random, traffic = np.random.default_rng(0), Traffic(20_000, 0.2, kind)
        live = fitted(replace(traffic, rows=3_000).draw(random))
        for fault in ("swapped", "shuffled", "stuck"):
            for share in (1, 0.6, 0.2, 0.03):
                result = refitted(live, break_feed(traffic.draw(random, 1), fault, share, random))
                assert (result.outcome, "looks broken" in result.reason) == ("skipped", True), (fault, share)

    @pytest.mark.parametrize("fault", ["swapped", "shuffled", "stuck"])
    def test_are_left_out_once_they_are_mended(self, live, fault):
        sample = rows(30_000, shift=1)
        sample.labels[:27_000] = break_feed(sample.take(slice(27_000)), fault, 0.3, np.random.default_rng(0)).labels
        result = refitted(live, sample)
        assert served(result, 0.6) == pytest.approx(expit(logit(0.6) + 1), abs=0.02)
        assert "doubtful labels" in result.reason

    @pytest.mark.parametrize("slope", [0.25, 2])
    def test_a_change_of_slope_is_no_fault(self, live, slope):
        assert refitted(live, rows(20_000, slope=np.where(np.arange(20_000) < 10_000, 1, slope))).outcome == "promoted"

    def test_a_weak_and_overconfident_model_is_mended(self, live):
        assert refitted(live, rows(20_000, slope=0.15)).outcome == "promoted"

    def test_an_upload_that_is_sorted_by_label_is_no_run(self, live):
        sample = rows(5_000, shift=DOUBLED)
        assert refitted(live, sample.take(np.argsort(sample.labels)), span=1).outcome == "promoted"

    def test_labels_that_come_in_runs_by_nature_are_no_fault(self, live):
        from scipy.signal import lfilter

        moods = lfilter([0.45], [1, -0.98], np.random.default_rng(0).normal(size=8_000))
        sample = replace(rows(8_000, moods), times=FITTED_AT + np.arange(8_000) * (DAY // 50))
        results = [refitted(live, sample.take(slice(end))) for end in range(2_000, 8_000, 200)]
        assert sum("looks broken" in result.reason for result in results) <= 1

    @pytest.mark.parametrize("kind", ["varied weights", "undersampled", "multiclass"])
    def test_a_class_that_loses_its_labels_is_no_drift(self, kind):
        random, traffic = np.random.default_rng(0), Traffic(10_000, 0.1, kind)
        result = refitted(
            fitted(traffic.draw(random)), break_feed(traffic.draw(random), "lost", 1, random), min_coverage=0.7
        )
        assert "looks biased" in result.reason

    @pytest.mark.parametrize("blocked_share", [1, 0.3, 0.05])
    @pytest.mark.parametrize("shift", [0, 0.7])
    def test_silence_about_blocked_rows_is_not_learnt(self, blocked_share, shift):
        live, sample = fitted(rows(50_000, centre=-4, seed=9), "identity"), rows(100_000, shift, centre=-4)
        is_blocked = (sample.scores > 0.15) & (np.arange(100_000) >= 100_000 * (1 - blocked_share))
        sample.labels[(sample.labels == 0) | is_blocked] = UNLABELLED
        result = refitted(live, sample, silence=True)
        assert (result.calibrator or live).predict([0.5])[0] == pytest.approx(expit(shift), abs=0.07)
        assert "no label came" in result.reason

    def test_silence_at_every_score_is_learnt_as_a_lower_rate(self, live):
        sample = rows(30_000, shift=-1.5)
        sample.labels[sample.labels == 0] = UNLABELLED
        result = refitted(live, sample, silence=True)
        assert served(result, 0.5) == pytest.approx(expit(-1.5), abs=0.02)
