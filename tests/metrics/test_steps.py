import numpy as np
import pytest

from calibrd.data.sample import Calibrated, Sample
from calibrd.metrics.cells import cells_of
from calibrd.metrics.report import evaluate
from calibrd.metrics.steps import figures_by_step


@pytest.mark.parametrize("negatives_weight", [None, 10.0])
def test_steps_taken_together_give_each_ones_own_report(negatives_weight):
    random = np.random.default_rng(0)
    steps, reports = [], []
    for rows, decimals in [(100, 9), (30, 9), (1000, 1), (333, 2), (50, 0)]:
        p = (0.05 + 0.9 * random.random(rows).round(decimals)).round(9)
        y = random.random(rows) < p
        w = negatives_weight and np.where(y, 1, negatives_weight)
        steps.append(cells_of(p, y, w, "sampling"))
        reports.append(evaluate(Sample(p, y.astype(int), "probability", w), Calibrated(p)))
    for figures, report in zip(figures_by_step(steps), reports, strict=True):
        assert figures == pytest.approx({name: report[name] for name in figures})
