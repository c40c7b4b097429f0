import numpy as np
import pytest

from benchmarks.significance import CLUSTERED, clustered_rates
from calibrd.data.sample import Attribute, Calibrated, Sample
from calibrd.metrics.report import evaluate


@pytest.mark.parametrize("mean", [0, -3])
@pytest.mark.parametrize("dependence", CLUSTERED)
def test_a_right_map_is_seldom_rejected_and_intervals_cover(dependence, mean):
    rejected, covered = clustered_rates(dependence, 40, mean, draws=100)
    assert rejected <= 0.07
    assert covered >= 0.9


def test_without_its_clusters_the_same_map_is_mostly_rejected():
    assert clustered_rates("copies", 40, 0, draws=20, named=False)[0] > 0.5


def test_copies_in_a_cluster_count_as_one_row():
    random = np.random.default_rng(0)
    p = random.uniform(0.05, 0.95, 2000)
    once = Sample(
        p,
        (random.random(2000) < p).astype(int),
        "probability",
        groups={"g": Attribute(("a", "b"), np.arange(2000) % 2)},
    )
    rows = np.repeat(np.arange(2000), 7)
    copies = Sample(p[rows], once.labels[rows], "probability", groups=once.take(rows).groups, clusters=rows)
    single, copied = (evaluate(each, Calibrated(each.scores**1.1), with_raw=True) for each in (once, copies))
    for ours, theirs in [(copied, single), (copied["groups"][0], single["groups"][0])]:
        for name in ("p_value", "ece_noise_floor", "observed_expected_low", "observed_expected_high"):
            assert ours[name] == pytest.approx(theirs[name], rel=1e-3), name
    assert copied["calibration_gain_se"] == pytest.approx(single["calibration_gain_se"])
    assert copied["bins"][3]["observed_low"] == pytest.approx(single["bins"][3]["observed_low"])


def test_an_error_that_all_clusters_share_is_still_found():
    random = np.random.default_rng(0)
    p = random.uniform(0.05, 0.6, 4000)
    sample = Sample(p, (random.random(4000) < 1.3 * p).astype(int), "probability", clusters=np.arange(4000) // 50)
    assert evaluate(sample, Calibrated(p))["p_value"] < 1e-10
