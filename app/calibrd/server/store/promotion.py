"""Which versions are live. Callers hold the calibrator's lock.

Each upstream model in service has a live version of its own. One of those, or a version without a model, is the
calibrator's `live_version`, which serves requests that name no model.
"""

from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from calibrd.errors import BadData, Conflict
from calibrd.server.db.tables.calibrators import live_periods, promotions, versions
from calibrd.server.schemas.events import Author
from calibrd.server.store.calibrators import StoredCalibrator, update_calibrator
from calibrd.server.store.events import add_event


def promote(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    version: int,
    model: str | None,
    now: int,
    by: Author,
    *,
    model_alone: bool = False,
) -> StoredCalibrator:
    """Makes a stored version of `model` live, and lifts a rollback's hold."""
    if model_alone:
        check_has_model(model)
    as_default = not model_alone or model == calibrator.live_model
    promoted = _with_live(calibrator, version, model, held=False, as_default=as_default)
    if promoted == calibrator:
        return calibrator
    own_before = None if model is None else calibrator.version_for(model)
    default_before = calibrator.live_version if as_default else None
    displaced = {
        "model_version": None if own_before == version else own_before,
        "live_version": None if default_before in (version, own_before) else default_before,
    }
    if any(displaced.values()):
        connection.execute(promotions.insert(), {"calibrator_id": calibrator.id, "model": model, **displaced})
    before = default_before if as_default else own_before
    text = f"Version {version} is live" if as_default else f"Version {version} is live for model {model!r} alone"
    text += "." if before in (None, version) else f", in place of version {before}."
    text += _still_serving(calibrator, promoted)
    if calibrator.is_held(None if as_default else model):
        text += " Refits may promote again."
    _save(connection, calibrator, promoted, now)
    add_event(connection, calibrator, "promotion", version, text, now, by, model=model)
    return promoted


def check_has_model(model: str | None) -> None:
    if model is None:
        detail = "`promote` is model, but the version has no `model`. Name the upstream model when you fit it."
        raise BadData("model_required", detail, "model")


def roll_back(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    model: str | None,
    from_version: int | None,
    now: int,
    by: Author,
) -> StoredCalibrator:
    """Undoes the last change of the model's live version or, without a model, of `live_version`."""
    calibrator.check_in_service(model)
    live = calibrator.version_for(model)
    if from_version is not None and from_version != live:
        detail = f"Version {from_version} is not live (the live version is {live}), so nothing was rolled back."
        raise Conflict("not_live", detail, "from_version")
    own_model = model or calibrator.live_model
    step = _last_promotion(connection, calibrator, own_model, across_models=model is None)
    restored = calibrator
    if step.model == own_model and step.model_version:
        as_default = own_model == calibrator.live_model
        restored = _with_live(restored, step.model_version, own_model, held=True, as_default=as_default)
    if model is None and step.live_version:
        # The earlier model may have been refitted since it served the requests that name none.
        earlier = (step.live_model and calibrator.version_for(step.live_model)) or step.live_version
        restored = _with_live(restored, earlier, step.live_model, held=True, as_default=True)
    if model is not None and step.live_version:  # a later rollback can still go back to the earlier model
        connection.execute(promotions.update().where(promotions.c.id == step.id).values(model_version=None))
    else:
        connection.execute(promotions.delete().where(promotions.c.id == step.id))
    version = restored.version_for(model)
    text = f"Rolled back from version {live} to version {version}" + (f" for model {model!r}." if model else ".")
    text += f"{_still_serving(calibrator, restored)} Refits and fits are held back until a version is promoted."
    _save(connection, calibrator, restored, now)
    add_event(connection, calibrator, "rollback", version, text, now, by, model=model or restored.live_model)
    return restored


def _last_promotion(
    connection: sa.Connection, calibrator: StoredCalibrator, model: str | None, *, across_models: bool
) -> sa.Row[Any]:
    """The newest that displaced a version of `model` or, `across_models`, another model's as the live version."""
    undoable = (promotions.c.model == model) & promotions.c.model_version.is_not(None)
    if across_models:
        another_model = versions.c.model.is_(None) | versions.c.model.is_distinct_from(model)
        undoable |= (promotions.c.live_version != calibrator.live_version) & another_model
    displaced = (versions.c.calibrator_id == calibrator.id) & (versions.c.number == promotions.c.live_version)
    query = sa.select(promotions, versions.c.model.label("live_model")).outerjoin(versions, displaced)
    query = query.where(promotions.c.calibrator_id == calibrator.id, undoable)
    step = connection.execute(query.order_by(promotions.c.id.desc()).limit(1)).first()
    if step is None:
        detail = f"No version of {calibrator.name!r} was live before the present one."
        if not across_models:
            detail = f"No version was live for model {model!r} before the present one. To stop serving it, drop it."
        raise Conflict("no_earlier_version", detail)
    return step


def drop_model(connection: sa.Connection, calibrator: StoredCalibrator, model: str, now: int, by: Author) -> None:
    """Takes a model out of service, so that no rollback brings it back either. Its versions and rows stay."""
    calibrator.check_in_service(model)
    if model == calibrator.live_model:
        detail = f"Model {model!r} serves the requests that name no model. Promote another model's version first."
        raise Conflict("model_is_live", detail, "model")
    steps = promotions.update().where(promotions.c.calibrator_id == calibrator.id)
    its_versions = sa.select(versions.c.number).where(
        versions.c.calibrator_id == calibrator.id, versions.c.model == model
    )
    connection.execute(steps.where(promotions.c.model == model).values(model_version=None))
    connection.execute(steps.where(promotions.c.live_version.in_(its_versions)).values(live_version=None))
    others = {other: live for other, live in calibrator.models.items() if other != model}
    _save(connection, calibrator, replace(calibrator, models=others), now)
    version = calibrator.version_for(model)
    text = f"Model {model!r} was dropped, so version {version} is no longer live."
    add_event(connection, calibrator, "model_dropped", version, text, now, by, model=model)


def _with_live(
    calibrator: StoredCalibrator, version: int, model: str | None, *, held: bool, as_default: bool
) -> StoredCalibrator:
    if model is not None:
        calibrator = replace(calibrator, models={**calibrator.models, model: {"version": version, "held": held}})
    return replace(calibrator, live_version=version, live_model=model, held=held) if as_default else calibrator


def _still_serving(before: StoredCalibrator, after: StoredCalibrator) -> str:
    model = before.live_model
    if model is None or model == after.live_model:
        return ""
    return f" Version {after.version_for(model)} serves requests that name model {model!r}."


def _save(connection: sa.Connection, before: StoredCalibrator, after: StoredCalibrator, now: int) -> None:
    """Stores what is live, and notes which versions began or ceased to be."""
    was_live, is_live = set(before.in_service().values()), set(after.in_service().values())
    open_periods = live_periods.update().where(live_periods.c.calibrator_id == after.id, live_periods.c.end.is_(None))
    for version in was_live - is_live:
        connection.execute(open_periods.where(live_periods.c.version == version).values(end=now))
    for version in is_live - was_live:
        connection.execute(live_periods.insert(), {"calibrator_id": after.id, "version": version, "start": now})
    live = {"live_version": after.live_version, "live_model": after.live_model, "held": after.held}
    update_calibrator(connection, after, models=after.models, **live)
