"""The report on a batch: the one implementation behind `POST /evaluate`, `calibrd.evaluate` and the command."""

from calibrd.calibrator import Calibrator
from calibrd.data.batch import Batch
from calibrd.data.conform import infer_signature, to_sample
from calibrd.data.forms import EvaluateForm
from calibrd.metrics.figures import Figures
from calibrd.metrics.forecasts import uncalibrated
from calibrd.metrics.report import evaluate


def evaluate_batch(form: EvaluateForm, batch: Batch, calibrator: Calibrator | None = None) -> Figures:
    """Judges the calibrator's answers for the batch's scores or, without one, the batch's own probabilities."""
    signature = infer_signature(form, batch, None if calibrator is None else calibrator.signature)
    sample = to_sample(form, batch, signature)
    if calibrator is None:
        calibrated = uncalibrated(sample.scores, sample.score_type)
        assert calibrated is not None
    else:
        calibrated = calibrator.apply(sample.scores, sample.groups, sample.times)
    report = evaluate(sample, calibrated, bins=form.bins, strategy=form.strategy, with_raw=calibrator is not None)
    return report if batch.columns is None else report | {"columns": batch.columns}
