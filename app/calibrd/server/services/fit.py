"""A fit, from the upload to the durable version."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from calibrd.calibrator import Calibrator
from calibrd.clock import now_ms
from calibrd.data.batch import Upload
from calibrd.data.forms import FitForm, Promote
from calibrd.data.validate import check_not_ahead
from calibrd.drift.challenger import Challenge, challenge
from calibrd.errors import BadData, Conflict
from calibrd.fits import fit_batch
from calibrd.fitting.pipeline import parse_options
from calibrd.methods.table import METHODS
from calibrd.server.db.dialects import database_time
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.calibrators import versions
from calibrd.server.schemas.calibrators import FitAnswer
from calibrd.server.schemas.events import NOBODY, Author
from calibrd.server.services.context import Context
from calibrd.server.services.idempotency import Idempotency
from calibrd.server.services.runtime import Services
from calibrd.server.store import promotion
from calibrd.server.store.calibrators import StoredCalibrator, find_calibrator, lock_or_create_calibrator
from calibrd.server.store.events import add_event
from calibrd.server.store.versions import NewVersion, describe_version, get_version, insert_version


class Comparison(NamedTuple):
    """What `promote: if_better` found."""

    version: int | None  # that the fit was compared with; None if no live version takes its model's scores
    challenge: Challenge | None


@dataclass(frozen=True)
class PreparedFit:
    """A fit that has yet to be stored."""

    version: NewVersion
    promote: Promote | None
    reason: str | None = None
    comparison: Comparison | None = None


async def fit_and_store(
    services: Services, upload: Upload, name: str, by: Author, idempotency_key: str | None
) -> FitAnswer:
    in_thread, database = partial(services.in_database_thread, name), services.database
    idempotency = await services.in_thread(Idempotency.of, idempotency_key, upload) if idempotency_key else None
    existing, answer = await in_thread(_look_up, database, name, idempotency)
    while answer is None:
        prepared = await services.in_child(fit_upload, upload, name, existing)
        try:
            answer = await in_thread(store_fit, database, name, prepared, None, by, idempotency)
        except Conflict as conflict:
            if existing or conflict.code != "signature_mismatch":
                raise
            # Another fit has meanwhile created the calibrator, so this one begins again and inherits its signature.
            existing, answer = await in_thread(_look_up, database, name, idempotency)
    await in_thread(services.versions.refresh)
    return answer


def _look_up(
    database: Database, name: str, idempotency: Idempotency | None
) -> tuple[StoredCalibrator | None, FitAnswer | None]:
    """The calibrator, if it exists, and the answer that this very request has had before, if any."""
    with database.read() as connection:
        existing = find_calibrator(connection, name)
        return existing, _earlier_answer(connection, existing, idempotency) if existing else None


def _earlier_answer(
    connection: sa.Connection, calibrator: StoredCalibrator, idempotency: Idempotency | None
) -> FitAnswer | None:
    if idempotency is None:
        return None
    same_key = (versions.c.calibrator_id == calibrator.id) & (versions.c.idempotency_key == idempotency.key)
    earlier = connection.execute(sa.select(versions.c.number, versions.c.request_digest).where(same_key)).first()
    if earlier is None:
        return None
    idempotency.check_same_request(earlier.request_digest, f"version {earlier.number}")
    return describe_version(connection, calibrator, earlier.number)


def fit_upload(context: Context, upload: Upload, name: str, existing: StoredCalibrator | None) -> PreparedFit:
    """Runs in a child process, and stores nothing."""
    form, batch = context.decode(upload, FitForm)
    check_not_ahead(batch, now_ms())
    _check_model(existing, form.model, form.promote)
    source = transfer_source(context, name, form.method, form.options or {})
    fit = fit_batch(form, batch, existing.signature if existing else None, source)
    comparison = None
    if form.promote == "if_better":
        comparison = Comparison(None, None)
        if existing and (rival := _rival(existing, form.model)):
            comparison = Comparison(rival, challenge(context.versions.find(name, rival).calibrator, fit))
    return PreparedFit(
        NewVersion.of(fit.calibrator, fit.sample, batch.columns),
        form.promote,
        form.reason,
        comparison,
    )


def transfer_source(context: Context, name: str, method_name: str, options: dict[str, Any]) -> Calibrator | None:
    """The earlier version that a method starts from, if it is such a method."""
    for method in METHODS:
        if method.name == method_name and method.transfer:
            parsed = parse_options(method, options).model_dump()
            return context.versions.find(parsed["from_name"] or name, parsed["from_version"]).calibrator
    return None


def store_fit(
    database: Database,
    name: str,
    fit: PreparedFit,
    now: int | None,
    by: Author = NOBODY,
    idempotency: Idempotency | None = None,
) -> FitAnswer:
    origin = f"fitted by {fit.version.values['method']} on {fit.version.values['rows']:,} rows"
    by = by.because(fit.reason)
    return store_version(database, name, fit.version, fit.promote, now, by, origin, fit.comparison, idempotency)


def store_version(
    database: Database,
    name: str,
    new: NewVersion,
    promote: Promote | None,
    now: int | None,
    by: Author,
    origin: str,
    comparison: Comparison | None = None,
    idempotency: Idempotency | None = None,
) -> FitAnswer:
    """Stores a version and promotes it as asked, creating the calibrator if need be.

    `origin` ends the sentence "Version 3 was …". `promote: if_better` needs a `comparison`. Without `now`, the
    time is the database's.
    """
    with database.write() as connection:
        calibrator = lock_or_create_calibrator(connection, name, new.signature, now or database_time(connection))
        now = now or database_time(connection)  # read under the lock, so that a calibrator's history is in order
        if earlier := _earlier_answer(connection, calibrator, idempotency):
            return earlier
        if calibrator.signature != new.signature:
            detail = f"The version takes other scores or labels than {name!r} does. Store it under another name."
            raise Conflict("signature_mismatch", detail)
        _check_model(calibrator, new.model, promote)
        obstacle = None
        if promote is None:
            obstacle = _obstacle_by_default(connection, calibrator, new)
        elif promote == "if_better":
            obstacle = _obstacle_if_better(calibrator, new.model, comparison)
        if obstacle:
            new = new.with_warning("not_promoted", f"It is not live, as {obstacle}. Promote it if you want it to be.")
        if idempotency:
            new = new.with_values(idempotency_key=idempotency.key, request_digest=idempotency.digest)
        number = insert_version(connection, calibrator, new, now, by)
        text = f"Version {number} was {origin}." + (f" It is not live, as {obstacle}." if obstacle else "")
        add_event(connection, calibrator, "fit", number, text, now, by, model=new.model)
        if promote != "never" and not obstacle:
            # Beating its own model's version gives a canary no claim to the requests of other models.
            model_alone = promote == "model" or (promote == "if_better" and new.model in calibrator.models)
            calibrator = promotion.promote(connection, calibrator, number, new.model, now, by, model_alone=model_alone)
        return describe_version(connection, calibrator, number)


def _check_model(calibrator: StoredCalibrator | None, model: str | None, promote: Promote | None) -> None:
    if model is None and calibrator and calibrator.live_model:
        detail = (
            f"The live version of {calibrator.name!r} is for model {calibrator.live_model!r}, so a new version must "
            "name its `model` too. Without one it would take every model's scores."
        )
        raise Conflict("model_required", detail, "model")
    if promote == "model":
        promotion.check_has_model(model)


def _rival(calibrator: StoredCalibrator, model: str | None) -> int | None:
    """The live version that takes this model's scores, if any does."""
    return calibrator.version_for(model) or (None if calibrator.live_model else calibrator.live_version)


def _obstacle_by_default(connection: sa.Connection, calibrator: StoredCalibrator, new: NewVersion) -> str | None:
    if calibrator.held or calibrator.is_held(new.model):
        return "a rollback holds the calibrator"
    live = calibrator.version_for(new.model) or calibrator.live_version
    if (
        live
        and _ranks_nothing(new.values["findings"])
        and not _ranks_nothing(get_version(connection, calibrator, live).findings)
    ):
        return f"its scores show no ranking, although those of version {live} did"
    return None


def _ranks_nothing(findings: dict[str, Any]) -> bool:
    return any(warning["code"] == "no_signal" for warning in findings["warnings"])


def _obstacle_if_better(calibrator: StoredCalibrator, model: str | None, comparison: Comparison | None) -> str | None:
    if comparison is None:
        detail = "`promote` if_better needs labelled rows to compare on, so only a fit takes it."
        raise BadData("bad_field", detail, "promote")
    if comparison.challenge and not comparison.challenge.won:
        return comparison.challenge.finding
    if calibrator.is_held(model if model in calibrator.models else None):
        return "a rollback holds the calibrator"
    if _rival(calibrator, model) != comparison.version:
        return "the live version changed meanwhile"
    return None
