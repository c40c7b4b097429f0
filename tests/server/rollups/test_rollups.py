import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibrd.data.sample import Attribute, Calibrated, Sample
from calibrd.data.stored import StoredRows
from calibrd.drift.alarm import History, Timeline, examine
from calibrd.metrics.binned import DEFAULT_BINNING
from calibrd.metrics.design_effect import class_weight_ratio
from calibrd.metrics.report import evaluate
from calibrd.server.services.reports import report_on_tally
from calibrd.server.store.rollups.packing import pack, unpack
from calibrd.server.store.rollups.reading import pools_of
from calibrd.server.store.rollups.tally import View, distinct
from calibrd.server.store.rollups.tallying import Scheme, tally_rows

PROBABILITIES = st.sampled_from([0, 5e-324, 1e-17, 0.3, 0.5, 1 - 2**-53, 1]) | st.floats(0, 1)
WEIGHTS = st.sampled_from([5e-324, 1e-150, 1e-20, 1, 1, 3, 1e20, 1e100])
ROWS = st.tuples(PROBABILITIES, PROBABILITIES, st.integers(0, 1), WEIGHTS, st.integers(-1, 1))


@pytest.mark.parametrize("values", [[5, 5], [3, 1, 2, 1], [7, 4, 4, 9], [2**60, -4, 2**60, 0], []])
def test_distinct_equals_numpys_unique(values):
    values = np.array(values, np.int64)
    for ours, theirs in zip(distinct(values), np.unique(values, return_inverse=True), strict=True):
        assert ours.tolist() == theirs.tolist()


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.lists(ROWS, min_size=1, max_size=30))
def test_extreme_rows_keep_their_losses_through_a_blob_and_give_finite_figures(rows):
    scores, served, labels, weights, codes = (np.array(column, float) for column in zip(*rows, strict=True))
    labels, zeros = labels.astype(int), np.zeros(len(rows), int)
    groups = {"a": Attribute(("x", "y"), codes.astype(int))}
    stored = StoredRows(zeros, zeros, scores, Calibrated(served), labels, weights, groups)
    tally = tally_rows(stored, zeros, Scheme("probability", {}, {"a=x": 0, "a=y": 1})).pooled()
    tally = unpack([(slot, blob) for slot, _, blob in pack(tally, [len(rows)])])
    report = report_on_tally(tally, DEFAULT_BINNING, {0: "a=x", 1: "a=y"})
    exact = evaluate(Sample(scores, labels, "probability", weights), Calibrated(served), with_raw=True)
    for name in ("brier", "log_loss", "calibration_gain"):
        assert report[name] == pytest.approx(exact[name])
    assert orjson.loads(orjson.dumps(report)) == report
    cells, hour = pools_of(tally.of_view(View.ALARM)).cells, Timeline(np.array([0]), np.array([1]))
    history = History.of_ranges(hour, cells, cells.subsets, class_weight_ratio(cells))
    assert np.isfinite(examine(history, 0.1, least_strengths=-1)).all()
