"""The report on a posted batch."""

from calibrd.data.batch import Upload
from calibrd.data.forms import EvaluateForm
from calibrd.evaluation import evaluate_batch
from calibrd.metrics.figures import Figures
from calibrd.server.services.context import Context


def evaluate_upload(context: Context, upload: Upload) -> Figures:
    form, batch = context.decode(upload, EvaluateForm)
    if form.name is None:
        return evaluate_batch(form, batch)
    version = context.versions.find(form.name, form.version, form.model)
    version.check(form)
    return {"name": form.name, "version": version.number, **evaluate_batch(form, batch, version.calibrator)}
