"""The report on a posted batch."""

from typing import Any

from calibrd.data.batch import Upload
from calibrd.data.conform import infer_signature, to_sample
from calibrd.data.forms import EvaluateForm
from calibrd.formats.decode import decode
from calibrd.metrics.report import evaluate
from calibrd.metrics.summary import uncalibrated
from calibrd.server.services.context import Context


def evaluate_upload(context: Context, upload: Upload) -> dict[str, Any]:
    form, batch = decode(upload, EvaluateForm, context.settings)
    if form.name is None:
        sample = to_sample(form, batch, infer_signature(form, batch, None))
        calibrated = uncalibrated(sample.scores, "probability")
        assert calibrated is not None
        return evaluate(sample, calibrated, bins=form.bins, strategy=form.strategy, with_raw=False)
    version = context.versions.find(form.name, form.version)
    version.check(form, batch)
    sample = to_sample(form, batch, version.signature)
    calibrated = version.map(sample.scores, sample.groups)
    report = evaluate(sample, calibrated, bins=form.bins, strategy=form.strategy, with_raw=True)
    return {"name": form.name, "version": version.number, **report}
