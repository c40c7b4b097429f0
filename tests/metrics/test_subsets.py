"""Thousands of groups or steps are computed at once, and must each get their own report's figures."""

from unittest.mock import Mock

import numpy as np
import pytest
from scipy.special import expit

from calibrd.data.sample import Attribute, Calibrated, Sample
from calibrd.metrics import cells, significance
from calibrd.metrics.report import evaluate


def grouped(sizes, mean, negatives_weight=None, decimals=9):
    random = np.random.default_rng(0)
    codes = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    p = expit(random.normal(mean, 1.5, len(codes))).round(decimals)
    y = random.random(len(p)) < p**0.8
    weights = negatives_weight and np.where(y, 1, negatives_weight)
    groups = {"g": Attribute(tuple(f"{code:05}" for code in range(len(sizes))), codes)}
    return Sample(p, y.astype(int), "probability", weights, groups=groups)


def alone(sample, code, **options):
    rows = sample.take(sample.groups["g"].codes == code)
    return evaluate(Sample(rows.scores, rows.labels, "probability", rows.weights), Calibrated(rows.scores), **options)


@pytest.mark.parametrize("strategy", ["quantile", "uniform", "scott"])
@pytest.mark.parametrize("decimals", [9, 1])
@pytest.mark.parametrize("negatives_weight", [None, 10.0])
def test_groups_taken_together_give_each_ones_own_report(negatives_weight, decimals, strategy):
    sample = grouped([100, 30, 1000, 333, 50], 0, negatives_weight, decimals)
    for code, row in enumerate(evaluate(sample, Calibrated(sample.scores), strategy=strategy)["groups"]):
        report = alone(sample, code, strategy=strategy)
        shared = row.keys() & report.keys()
        assert {name: row[name] for name in shared} == pytest.approx({name: report[name] for name in shared}, rel=1e-5)


@pytest.mark.parametrize("mean", [0, -6])
def test_thousands_of_groups_on_coarse_grids_keep_their_smooth_ece(mean):
    sample = grouped([1, 2, 5000, *[20] * 3000], mean)
    rows = evaluate(sample, Calibrated(sample.scores))["groups"]
    for code in range(40):
        report = alone(sample, code)
        assert rows[code]["smece"] == pytest.approx(report["smece"], rel=0.01)
        assert (rows[code]["ece"], rows[code]["p_value"]) == pytest.approx((report["ece"], report["p_value"]))


@pytest.mark.parametrize("negatives_weight", [None, 10.0])
def test_many_groups_are_tested_a_block_at_a_time_with_the_same_results(monkeypatch, negatives_weight):
    sample = grouped([1, 300, *[20] * 1000], 0, negatives_weight)
    monkeypatch.setattr(significance, "_p_values", spy := Mock(wraps=significance._p_values))
    in_blocks = evaluate(sample, Calibrated(sample.scores))["groups"]
    assert spy.call_count == 1 + 3
    monkeypatch.setattr(cells, "BLOCK_CELLS", 10**6)
    at_once = evaluate(sample, Calibrated(sample.scores))["groups"]
    assert [row["p_value"] for row in in_blocks] == pytest.approx([row["p_value"] for row in at_once])
