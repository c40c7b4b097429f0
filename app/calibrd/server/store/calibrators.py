"""A calibrator's row: finding it, and locking it for a change."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, Self, TypedDict

import sqlalchemy as sa

from calibrd.clock import duration_ms, iso
from calibrd.data.signature import Signature
from calibrd.errors import NotFound
from calibrd.server.db.dialects import insert
from calibrd.server.db.tables.calibrators import calibrators
from calibrd.server.schemas.calibrators import CalibratorDetail, CalibratorSettings


class LiveModel(TypedDict):
    """An upstream model that is in service."""

    version: int
    held: bool


@dataclass(frozen=True, slots=True)
class StoredCalibrator:
    """If the live version has a model, `live_version` and `held` repeat that model's entry in `models`."""

    id: int
    name: str
    signature: Signature
    created_at: int
    live_version: int | None
    live_model: str | None
    held: bool
    models: dict[str, LiveModel]
    label_delay: str
    missing_label: Literal["ignore", "negative"]
    min_coverage: float
    retention: str | None
    alarm_tolerance: float
    seasonal: str | None
    data_revision: int
    next_row: int
    tallied_rows: int
    untallied_work: int
    erasures: int
    delivery_minute: int

    @classmethod
    def from_row(cls, row: sa.Row[Any]) -> Self:
        return cls(**{**row._mapping, "signature": Signature(**row.signature)})

    @property
    def label_delay_ms(self) -> int:
        return duration_ms(self.label_delay)

    def in_service(self) -> dict[str | None, int]:
        """Each model's live version, starting with the one that serves requests which name no model."""
        default = {} if self.live_version is None else {self.live_model: self.live_version}
        return default | {model: live["version"] for model, live in self.models.items()}

    def version_for(self, model: str | None) -> int | None:
        """The model's own live version, if it has one; without a model, `live_version`."""
        return self.live_version if model is None else self.in_service().get(model)

    def is_held(self, model: str | None) -> bool:
        return self.held if model is None else model in self.models and self.models[model]["held"]

    def check_in_service(self, model: str | None) -> None:
        if model is not None and model not in self.models:
            known = ", ".join(map(repr, self.models)) or "none"
            detail = f"{self.name!r} has no live version for model {model!r}. The models in service: {known}."
            raise NotFound("unknown_model", detail, "model")


def unknown_calibrator(name: str) -> NotFound:
    return NotFound("unknown_calibrator", f"There is no calibrator named {name!r}. A first fit creates it.", "name")


def find_calibrator(connection: sa.Connection, key: str | int, *, lock: bool = False) -> StoredCalibrator | None:
    """By name or by id. Every change to a calibrator or to its rows holds its lock, so they happen one at a time."""
    query = sa.select(calibrators).where((calibrators.c.name if isinstance(key, str) else calibrators.c.id) == key)
    row = connection.execute(query.with_for_update(key_share=True) if lock else query).first()
    return None if row is None else StoredCalibrator.from_row(row)


def get_calibrator(connection: sa.Connection, name: str, *, lock: bool = False) -> StoredCalibrator:
    calibrator = find_calibrator(connection, name, lock=lock)
    if calibrator is None:
        raise unknown_calibrator(name)
    return calibrator


def lock_same_calibrator(connection: sa.Connection, name: str, calibrator_id: int) -> StoredCalibrator:
    """For work prepared outside the transaction: meanwhile the name may have been deleted and fitted anew."""
    calibrator = find_calibrator(connection, calibrator_id, lock=True)
    if calibrator is None:
        raise unknown_calibrator(name)
    return calibrator


def lock_or_create_calibrator(connection: sa.Connection, name: str, signature: Signature, now: int) -> StoredCalibrator:
    while (calibrator := find_calibrator(connection, name, lock=True)) is None:
        new = {"name": name, "signature": asdict(signature), "created_at": now, "data_revision": 0}
        new |= {"held": False, "models": {}, **CalibratorSettings().model_dump(exclude={"reason"})}
        connection.execute(insert(connection, calibrators).values(new).on_conflict_do_nothing())
    return calibrator


def list_calibrators(connection: sa.Connection, *, after: str = "", limit: int | None = None) -> list[StoredCalibrator]:
    query = sa.select(calibrators).where(calibrators.c.name > after).order_by(calibrators.c.name).limit(limit)
    return [StoredCalibrator.from_row(row) for row in connection.execute(query)]


def update_calibrator(connection: sa.Connection, calibrator: StoredCalibrator, **values: Any) -> StoredCalibrator:
    change = calibrators.update().where(calibrators.c.id == calibrator.id).values(values).returning(calibrators)
    return StoredCalibrator.from_row(connection.execute(change).one())


def describe_calibrator(calibrator: StoredCalibrator) -> CalibratorDetail:
    signature = calibrator.signature
    models = [
        {
            "model": model,
            "live_version": live["version"],
            "held": live["held"],
            "default": model == calibrator.live_model,
        }
        for model, live in calibrator.models.items()
    ]
    stored = {field: getattr(calibrator, field) for field in StoredCalibrator.__slots__}
    as_sent = {"score_type": signature.sent_score_type, "class_count": signature.sent_columns}
    return CalibratorDetail.model_validate(
        {**stored, **asdict(signature), **as_sent, "created_at": iso(calibrator.created_at), "models": models}
    )
