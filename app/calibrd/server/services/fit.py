"""A fit, from the upload to the durable version."""

from dataclasses import asdict, dataclass
from typing import Any

from calibrd.data.batch import Upload
from calibrd.data.conform import infer_signature, to_sample
from calibrd.data.forms import FitForm
from calibrd.data.signature import Signature
from calibrd.errors import Conflict
from calibrd.fitting.pipeline import parse_options
from calibrd.formats.decode import decode
from calibrd.methods.method import Params
from calibrd.methods.table import find_method
from calibrd.server.db.dialects import insert
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.calibrators import calibrators
from calibrd.server.schemas.calibrators import CalibratorSettings, FitAnswer
from calibrd.server.services.context import Context
from calibrd.server.store.calibrators import find_calibrator
from calibrd.server.store.events import add_event
from calibrd.server.store.promotion import promote
from calibrd.server.store.versions import NewVersion, get_version, insert_version


@dataclass(frozen=True)
class Fit:
    signature: Signature
    version: NewVersion
    promote: bool


def known_signature(database: Database, name: str) -> Signature | None:
    with database.read() as connection:
        calibrator = find_calibrator(connection, name)
    return calibrator.signature if calibrator else None


def fit_upload(context: Context, upload: Upload, name: str, existing: Signature | None) -> Fit:
    """Runs in a child process, and stores nothing."""
    form, batch = decode(upload, FitForm, context.settings)
    assert batch.scores is not None
    # A method that cannot take these scores is the request's own fault, whatever the calibrator has fixed.
    find_method(form.method, "binary" if batch.scores.ndim == 1 else "multiclass")
    signature = infer_signature(form, batch, existing)
    options = form.options or {}
    source = transfer_source(context, name, signature, form.method, options)
    version = NewVersion.fit(to_sample(form, batch, signature), form.method, options, source, form.model)
    return Fit(signature, version, form.promote == "always")


def transfer_source(
    context: Context, name: str, signature: Signature, method_name: str, options: dict[str, Any]
) -> Params | None:
    """The earlier version that a method starts from, if it is such a method."""
    method = find_method(method_name, signature.kind)
    parsed = parse_options(method, options).model_dump()
    if method.transfer is None:
        return None
    source = context.versions.find(parsed["from_name"] or name, parsed["from_version"])
    if (source.signature.class_count, source.signature.classes) != (signature.class_count, signature.classes):
        detail = f"Version {source.number} of {source.stored.name!r} was fitted on other classes than these."
        raise Conflict("signature_mismatch", detail, "options.from_name")
    return source.stored.params()


def store_fit(database: Database, name: str, fit: Fit, now: int) -> FitAnswer | None:
    """None if another fit has meanwhile created the calibrator, with another signature."""
    with database.write() as connection:
        while (calibrator := find_calibrator(connection, name, lock=True)) is None:
            new = {"name": name, "signature": asdict(fit.signature), "created_at": now, "data_revision": 0}
            new |= {"earlier_live_versions": [], "held": False, **CalibratorSettings().model_dump()}
            connection.execute(insert(connection, calibrators).values(new).on_conflict_do_nothing())
        if calibrator.signature != fit.signature:
            return None
        number = insert_version(connection, calibrator, fit.version, now)
        text = f"Version {number} was fitted by {fit.version.method} on {fit.version.rows:,} rows."
        add_event(connection, calibrator, "fit", number, text, now)
        if fit.promote:
            calibrator = promote(connection, calibrator, number, now)
        return FitAnswer.of(calibrator, get_version(connection, calibrator, number))
